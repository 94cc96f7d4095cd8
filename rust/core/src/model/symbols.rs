//! Named dimensions, and types written with them.
//!
//! How a dimension is written depends on the names alone, never on the ids of their symbols. So
//! the written form is what compares and copies dimensions between two models.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::text::cursor::{Cursor, IDENTIFIER, write_name};
use super::{Dimension, Error, Result, TensorType, check_rank};
use crate::ir::{Atom, DType, Expr, IdVec, SymbolId};
use crate::limits::MOST_DIMENSION_NESTING;
use crate::ops::Arithmetic;

#[derive(Clone, Debug, Default)]
pub struct Symbols {
    names: IdVec<SymbolId, String>,
    ids: FxHashMap<String, SymbolId>,
}

impl Symbols {
    pub fn intern(&mut self, name: &str) -> SymbolId {
        *self.ids.entry(name.into()).or_insert_with(|| self.names.push(name.into()))
    }

    /// As Python would write it, such as `2*n + 1`.
    pub fn show(&self, expr: &Expr) -> String {
        let mut terms: Vec<_> =
            expr.terms().iter().map(|(atom, k)| (*k < 0, self.show_term(atom, *k), *k)).collect();
        terms.sort_unstable();
        let mut text = String::new();
        for (is_negative, term, coefficient) in terms {
            text += match (text.is_empty(), is_negative) {
                (true, true) => "-",
                (true, false) => "",
                (false, true) => " - ",
                (false, false) => " + ",
            };
            if coefficient.unsigned_abs() != 1 {
                let _ = write!(text, "{}*", coefficient.unsigned_abs());
            }
            text += &term;
        }
        match expr.constant_term() {
            constant if text.is_empty() => constant.to_string(),
            0 => text,
            constant @ 1.. => format!("{text} + {constant}"),
            constant => format!("{text} - {}", constant.unsigned_abs()),
        }
    }

    /// Such as `float32[batch, ?, 3]`, or `float32` if the rank is unknown.
    pub fn show_type(&self, tensor: &TensorType) -> String {
        let dtype = tensor.dtype.map_or("?", DType::name);
        let Some(shape) = &tensor.shape else { return dtype.into() };
        let show = |it: &Dimension| it.as_ref().map_or("?".into(), |expr| self.show(expr));
        format!("{dtype}[{}]", shape.iter().map(show).collect::<Vec<_>>().join(", "))
    }

    pub fn parse(&mut self, text: &str) -> Result<Expr> {
        let mut cursor = Cursor::new(text);
        let parsed = self.dimension(&mut cursor).and_then(|expr| cursor.finish().map(|()| expr));
        parsed.map_err(|it| Error::new(it.kind, format!("in the dimension '{text}', {it}")))
    }

    /// The same type in terms of this table.
    pub fn adopt(&mut self, tensor: &TensorType, source: &Self) -> Result<TensorType> {
        self.read_type(&mut Cursor::new(&source.show_type(tensor)))
    }

    pub(super) fn read_type(&mut self, cursor: &mut Cursor) -> Result<TensorType> {
        let start = cursor.place();
        let mut tensor = TensorType::default();
        if !cursor.eat("?") {
            let dtype = DType::from_name(cursor.word(IDENTIFIER)).ok_or("expected a dtype or '?'");
            tensor.dtype = Some(cursor.locate(start, dtype)?);
        }
        if cursor.rest().starts_with('[') {
            let entry =
                |it: &mut Cursor| if it.eat("?") { Ok(None) } else { self.dimension(it).map(Some) };
            let shape = cursor.list(["[", "]"], entry)?;
            cursor.locate(start, check_rank(shape.len()))?;
            tensor.shape = Some(shape);
        }
        Ok(tensor)
    }

    fn show_term(&self, atom: &Atom, coefficient: i64) -> String {
        let factor = |expr: &Expr| match expr.terms() {
            [(Atom::Symbol(_) | Atom::Minimum(..) | Atom::Maximum(..), 1)]
                if expr.constant_term() == 0 =>
            {
                self.show(expr)
            }
            _ => format!("({})", self.show(expr)),
        };
        let text = match atom {
            Atom::Symbol(symbol) => {
                let mut name = String::new();
                write_name(&mut name, &self.names[*symbol], IDENTIFIER);
                return name;
            }
            Atom::Minimum(a, b) => return format!("min({}, {})", self.show(a), self.show(b)),
            Atom::Maximum(a, b) => return format!("max({}, {})", self.show(a), self.show(b)),
            Atom::Quotient(a, divisor) => format!("{}//{divisor}", factor(a)),
            Atom::Product(a, b) => {
                let mut factors = [factor(a), factor(b)];
                factors.sort_unstable();
                factors.join("*")
            }
        };
        if coefficient == 1 { text } else { format!("({text})") }
    }

    fn dimension(&mut self, cursor: &mut Cursor) -> Result<Expr> {
        let start = cursor.place();
        let expr = self.sum(cursor, 0)?;
        if expr.as_constant().is_some_and(|it| it < 0) {
            return cursor.fail(start, "a dimension cannot be negative");
        }
        Ok(expr)
    }

    fn sum(&mut self, cursor: &mut Cursor, depth: usize) -> Result<Expr> {
        let mut sum = self.product(cursor, depth)?;
        while let Some(op) = operator(cursor, [("+", Arithmetic::Add), ("-", Arithmetic::Subtract)])
        {
            let term = self.product(cursor, depth)?;
            sum = apply(cursor, op, sum, term)?;
        }
        Ok(sum)
    }

    fn product(&mut self, cursor: &mut Cursor, depth: usize) -> Result<Expr> {
        let mut product = self.factor(cursor, depth)?;
        while let Some(op) =
            operator(cursor, [("*", Arithmetic::Multiply), ("//", Arithmetic::Divide)])
        {
            let factor = self.factor(cursor, depth)?;
            product = apply(cursor, op, product, factor)?;
        }
        Ok(product)
    }

    fn factor(&mut self, cursor: &mut Cursor, depth: usize) -> Result<Expr> {
        let start = cursor.place();
        if depth > MOST_DIMENSION_NESTING {
            return cursor.fail(
                start,
                &format!("a dimension may nest at most {MOST_DIMENSION_NESTING} deep"),
            );
        }
        if cursor.rest().starts_with(|it: char| it.is_ascii_digit()) {
            return cursor.natural(i64::MAX).map(Expr::from);
        }
        if cursor.eat("-") {
            let negated = self.factor(cursor, depth + 1)?;
            return apply(cursor, Arithmetic::Subtract, 0.into(), negated);
        }
        if cursor.eat("(") {
            let inner = self.sum(cursor, depth + 1)?;
            return cursor.expect(")").map(|()| inner);
        }
        let op = match cursor.name(IDENTIFIER)?.as_str() {
            "min" if cursor.eat("(") => Arithmetic::Minimum,
            "max" if cursor.eat("(") => Arithmetic::Maximum,
            name => return Ok(Atom::Symbol(self.intern(name)).into()),
        };
        let first = self.sum(cursor, depth + 1)?;
        cursor.expect(",")?;
        let second = self.sum(cursor, depth + 1)?;
        cursor.expect(")")?;
        apply(cursor, op, first, second)
    }
}

fn operator(cursor: &mut Cursor, signs: [(&str, Arithmetic); 2]) -> Option<Arithmetic> {
    signs.into_iter().find(|(sign, _)| cursor.eat(sign)).map(|(_, op)| op)
}

fn apply(cursor: &mut Cursor, op: Arithmetic, a: Expr, b: Expr) -> Result<Expr> {
    let unknown = "this dimension has too many terms, or a divisor that is not a positive number";
    let result = op.apply(&Some(a), &Some(b)).and_then(|it| it.ok_or_else(|| unknown.into()));
    let place = cursor.place();
    cursor.locate(place, result)
}
