//! The one integer expression type, for extents, strides, offsets and loop bounds.

use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use super::{Id, IdVec, SymbolId};

/// Inclusive bounds. Arithmetic saturates, so the ends of `i64` stand for "unbounded".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i64,
    pub high: i64,
}

pub type SymbolRanges = IdVec<SymbolId, Interval>;

impl Interval {
    pub fn point(value: i64) -> Self {
        Self { low: value, high: value }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { low: self.low.saturating_add(other.low), high: self.high.saturating_add(other.high) }
    }

    pub fn times(self, other: Self) -> Self {
        let mut corners = [
            self.low.saturating_mul(other.low),
            self.low.saturating_mul(other.high),
            self.high.saturating_mul(other.low),
            self.high.saturating_mul(other.high),
        ];
        corners.sort_unstable();
        Self { low: corners[0], high: corners[3] }
    }
}

/// A term that is not a sum. Minimum and maximum express NumPy's slice clamping, and the
/// quotient the length of a stepped slice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    Symbol(SymbolId),
    Product(Expr, Expr),
    Minimum(Expr, Expr),
    Maximum(Expr, Expr),
    /// Rounds down. The divisor is positive.
    Quotient(Expr, i64),
}

impl Atom {
    pub fn bounds(&self, ranges: &SymbolRanges) -> Interval {
        let each_end = |a: &Expr, b: &Expr, pick: fn(i64, i64) -> i64| {
            let (a, b) = (a.bounds(ranges), b.bounds(ranges));
            Interval { low: pick(a.low, b.low), high: pick(a.high, b.high) }
        };
        match self {
            Self::Symbol(symbol) => ranges[*symbol],
            Self::Product(a, b) => a.bounds(ranges).times(b.bounds(ranges)),
            Self::Minimum(a, b) => each_end(a, b, i64::min),
            Self::Maximum(a, b) => each_end(a, b, i64::max),
            Self::Quotient(a, divisor) => each_end(a, &Expr::from(*divisor), i64::div_euclid),
        }
    }

    fn evaluate(&self, symbols: &[i64]) -> i64 {
        match self {
            Self::Symbol(symbol) => symbols[symbol.index()],
            Self::Product(a, b) => a.evaluate(symbols) * b.evaluate(symbols),
            Self::Minimum(a, b) => a.evaluate(symbols).min(b.evaluate(symbols)),
            Self::Maximum(a, b) => a.evaluate(symbols).max(b.evaluate(symbols)),
            Self::Quotient(a, divisor) => a.evaluate(symbols).div_euclid(*divisor),
        }
    }
}

/// `constant + Σ coefficient · atom`, with sorted atoms and no zero coefficient. Equal sums are
/// therefore `==`, and a difference cancels whatever its two sides share.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expr {
    constant: i64,
    terms: Option<Arc<Vec<(Atom, i64)>>>,
}

impl From<i64> for Expr {
    fn from(constant: i64) -> Self {
        Self { constant, terms: None }
    }
}

impl From<Atom> for Expr {
    fn from(atom: Atom) -> Self {
        Self { constant: 0, terms: Some(Arc::new(vec![(atom, 1)])) }
    }
}

impl Expr {
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    pub fn constant_term(&self) -> i64 {
        self.constant
    }

    pub fn terms(&self) -> &[(Atom, i64)] {
        self.terms.as_deref().map_or(&[], Vec::as_slice)
    }

    #[inline]
    pub fn evaluate(&self, symbols: &[i64]) -> i64 {
        match &self.terms {
            None => self.constant,
            Some(terms) => {
                terms.iter().fold(self.constant, |sum, (atom, k)| sum + k * atom.evaluate(symbols))
            }
        }
    }

    pub fn bounds(&self, ranges: &SymbolRanges) -> Interval {
        self.terms().iter().fold(Interval::point(self.constant), |sum, (atom, k)| {
            sum.plus(atom.bounds(ranges).times(Interval::point(*k)))
        })
    }

    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(SymbolId)) {
        for (atom, _) in self.terms() {
            match atom {
                Atom::Symbol(symbol) => visit(*symbol),
                Atom::Quotient(a, _) => a.for_each_symbol(visit),
                Atom::Product(a, b) | Atom::Minimum(a, b) | Atom::Maximum(a, b) => {
                    a.for_each_symbol(visit);
                    b.for_each_symbol(visit);
                }
            }
        }
    }

    /// The expression with each symbol replaced.
    pub fn substitute(&self, value: &mut dyn FnMut(SymbolId) -> Self) -> Self {
        self.terms().iter().fold(self.constant.into(), |sum: Self, (atom, k)| {
            let term = match atom {
                Atom::Symbol(symbol) => value(*symbol),
                Atom::Product(a, b) => &a.substitute(value) * &b.substitute(value),
                Atom::Minimum(a, b) => {
                    Atom::Minimum(a.substitute(value), b.substitute(value)).into()
                }
                Atom::Maximum(a, b) => {
                    Atom::Maximum(a.substitute(value), b.substitute(value)).into()
                }
                Atom::Quotient(a, divisor) => Atom::Quotient(a.substitute(value), *divisor).into(),
            };
            sum.plus_multiple(&term, *k)
        })
    }

    fn plus_multiple(&self, other: &Self, factor: i64) -> Self {
        let constant = self.constant + other.constant * factor;
        if other.terms.is_none() {
            return Self { constant, terms: self.terms.clone() };
        }
        let mut terms = self.terms().to_vec();
        for (atom, k) in other.terms() {
            match terms.binary_search_by(|(present, _)| present.cmp(atom)) {
                Ok(at) => terms[at].1 += k * factor,
                Err(at) => terms.insert(at, (atom.clone(), k * factor)),
            }
        }
        terms.retain(|(_, k)| *k != 0);
        Self { constant, terms: (!terms.is_empty()).then(|| Arc::new(terms)) }
    }
}

impl Add for &Expr {
    type Output = Expr;

    fn add(self, other: Self) -> Expr {
        self.plus_multiple(other, 1)
    }
}

impl Sub for &Expr {
    type Output = Expr;

    fn sub(self, other: Self) -> Expr {
        self.plus_multiple(other, -1)
    }
}

impl Mul for &Expr {
    type Output = Expr;

    fn mul(self, other: Self) -> Expr {
        match (self.as_constant(), other.as_constant()) {
            (_, Some(factor)) => Expr::default().plus_multiple(self, factor),
            (Some(factor), _) => Expr::default().plus_multiple(other, factor),
            _ => Atom::Product(self.min(other).clone(), self.max(other).clone()).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_cancels_shared_terms() {
        let [i, n] = [0, 1].map(|id| Expr::from(Atom::Symbol(SymbolId(id))));
        let next = &(&n * &i) + &Expr::from(8);
        assert_eq!((&next - &(&i * &n)).as_constant(), Some(8));
    }

    #[test]
    fn bounds_hold_every_value() {
        let mut ranges = SymbolRanges::default();
        let i = Expr::from(Atom::Symbol(ranges.push(Interval { low: -5, high: 9 })));
        let clamped = Atom::Minimum(Atom::Maximum(i.clone(), 0.into()).into(), 7.into()).into();
        let expr = &Expr::from(Atom::Quotient(&i - &clamped, 2)) - &(&i * &clamped);
        let bounds = expr.bounds(&ranges);
        for i in -5..=9_i64 {
            let expected = (i - i.clamp(0, 7)).div_euclid(2) - i * i.clamp(0, 7);
            assert_eq!(expr.evaluate(&[i]), expected);
            assert!((bounds.low..=bounds.high).contains(&expected));
        }
    }
}
