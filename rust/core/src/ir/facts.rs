//! What is known of symbols relative to each other, such as `j < i` in a triangular loop.
//!
//! Bounds come from Fourier-Motzkin elimination over the rationals, rounded outwards only at the
//! end. So the bound of a sum is never worse than the sum of the bounds, and what a door proves
//! axis by axis can be verified for the whole view.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Atom, Expr, Interval, SymbolId, SymbolRanges};

/// Limits on the work for one question. What is left out only loosens the answer.
const MOST_SYMBOLS: usize = 24;
const MOST_ROWS: usize = 192;

/// For each symbol, affine expressions in it and earlier symbols that are not negative wherever
/// it is bound.
#[derive(Clone, Debug, Default)]
pub struct Facts(FxHashMap<SymbolId, SmallVec<[Expr; 1]>>);

/// `Σ coefficient · unknown + constant >= 0`: the constant, the value sought, then the symbols.
type Row = Vec<i128>;

impl Facts {
    /// The fact belongs to the latest of its symbols.
    pub fn add(&mut self, not_negative: Expr) {
        let mut latest = None;
        not_negative.for_each_symbol(&mut |symbol| latest = latest.max(Some(symbol)));
        if let Some(symbol) = latest {
            self.0.entry(symbol).or_default().push(not_negative);
        }
    }

    /// The symbol in terms of earlier ones, if two of its facts say that it equals them.
    pub fn value(&self, symbol: SymbolId) -> Option<Expr> {
        let (facts, atom) = (self.0.get(&symbol)?, Atom::Symbol(symbol));
        let is_zero = |fact: &&Expr| facts.iter().any(|other| *fact + other == Expr::default());
        let fact =
            facts.iter().filter(is_zero).find(|it| it.terms().contains(&(atom.clone(), 1)))?;
        Some(&Expr::from(atom) - fact)
    }

    /// Bounds that hold wherever the symbols of `expr` and those in `context` are bound. `None`
    /// if they never all are.
    pub fn bounds(
        &self,
        expr: &Expr,
        context: &[SymbolId],
        ranges: &SymbolRanges,
    ) -> Option<Interval> {
        let mut bounds = expr.bounds(ranges);
        if self.0.is_empty() || expr.as_constant().is_some() {
            return Some(bounds);
        }
        let (symbols, facts) = self.relevant(expr, context);
        let (Some(sought), false) = (row(expr, &symbols), facts.is_empty()) else {
            return Some(bounds);
        };
        let mut rows: Vec<Row> = facts.iter().filter_map(|fact| row(fact, &symbols)).collect();
        for sign in [1, -1] {
            let mut side: Row = sought.iter().map(|it| it * sign).collect();
            side[1] = -sign;
            rows.push(side);
        }
        for (position, &symbol) in symbols.iter().enumerate().rev() {
            let Interval { low, high } = ranges[symbol];
            for (constant, sign) in [(-i128::from(low), 1), (high.into(), -1)] {
                let mut side = vec![0; position + 3];
                (side[0], side[position + 2]) = (constant, sign);
                rows.push(side);
            }
            rows = eliminate_last(rows);
        }
        let narrow = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        for row in rows {
            match (row[0], row[1]) {
                (..0, 0) => return None,
                (_, 0) => {}
                (constant, k @ 1..) => {
                    bounds.low = bounds.low.max(narrow((-constant).div_euclid(k)));
                }
                (constant, k) => bounds.high = bounds.high.min(narrow(-(-constant).div_euclid(-k))),
            }
        }
        (bounds.low <= bounds.high).then_some(bounds)
    }

    /// The symbols that bear on the question, in ascending order, and their facts.
    fn relevant(&self, expr: &Expr, context: &[SymbolId]) -> (Vec<SymbolId>, Vec<&Expr>) {
        let mut pending: BTreeSet<SymbolId> = context.iter().copied().collect();
        expr.for_each_symbol(&mut |symbol| _ = pending.insert(symbol));
        let (mut symbols, mut facts) = (Vec::new(), Vec::new());
        while let Some(symbol) = pending.pop_last() {
            symbols.push(symbol);
            for fact in
                self.0.get(&symbol).filter(|_| symbols.len() <= MOST_SYMBOLS).into_iter().flatten()
            {
                fact.for_each_symbol(&mut |other| {
                    pending.extend((other < symbol).then_some(other))
                });
                facts.push(fact);
            }
        }
        symbols.reverse();
        (symbols, facts)
    }
}

/// `None` unless the expression is affine.
fn row(expr: &Expr, symbols: &[SymbolId]) -> Option<Row> {
    let mut row = vec![0; symbols.len() + 2];
    row[0] = expr.constant_term().into();
    for (atom, coefficient) in expr.terms() {
        let Atom::Symbol(symbol) = atom else { return None };
        row[symbols.binary_search(symbol).ok()? + 2] = (*coefficient).into();
    }
    Some(row)
}

/// What the rows imply about all unknowns but the last.
fn eliminate_last(rows: Vec<Row>) -> Vec<Row> {
    let (mut kept, mut floors, mut ceilings) = (Vec::new(), Vec::new(), Vec::new());
    for mut row in rows {
        match row.pop() {
            Some(k @ 1..) => floors.push((k, row)),
            Some(k @ ..=-1) => ceilings.push((-k, row)),
            _ => kept.push(row),
        }
    }
    for (a, floor) in &floors {
        kept.extend(ceilings.iter().filter_map(|(b, ceiling)| combine(floor, *b, ceiling, *a)));
    }
    // Of rows that differ only in their constant, the smallest says the most.
    kept.sort_unstable_by(|a, b| (&a[1..], a[0]).cmp(&(&b[1..], b[0])));
    kept.dedup_by(|later, earlier| later[1..] == earlier[1..]);
    kept.truncate(MOST_ROWS);
    kept
}

/// `x · first + y · second` in lowest terms, unless that is too large to go on with.
fn combine(first: &Row, x: i128, second: &Row, y: i128) -> Option<Row> {
    let sum = |(a, b): (&i128, &i128)| a.checked_mul(x)?.checked_add(b.checked_mul(y)?);
    let mut row: Row = first.iter().zip(second).map(sum).collect::<Option<_>>()?;
    let divisor = row.iter().try_fold(0, |divisor, it| Some(gcd(divisor, it.checked_abs()?)))?;
    row.iter_mut().for_each(|it| *it /= divisor.max(1));
    Some(row)
}

pub(crate) fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Random;

    fn affine(coefficients: &[i64], constant: i64) -> Expr {
        (0..).zip(coefficients).fold(constant.into(), |sum: Expr, (symbol, &k)| {
            &sum + &(&Expr::from(Atom::Symbol(SymbolId(symbol))) * &k.into())
        })
    }

    fn ranges(count: usize, high: i64) -> SymbolRanges {
        let mut ranges = SymbolRanges::default();
        (0..count).for_each(|_| _ = ranges.push(Interval { low: 0, high }));
        ranges
    }

    #[test]
    fn a_triangle_is_bounded_tightly() {
        // `for i in range(10): for j in range(i + 1, 10)`, where `j` is `i + 1` and the symbol.
        let mut facts = Facts::default();
        facts.add(affine(&[-1, -1], 8));
        let bounds = |expr| facts.bounds(&expr, &[], &ranges(2, 9));
        assert_eq!(bounds(affine(&[1, 1], 1)), Some(Interval { low: 1, high: 9 }));
        assert_eq!(bounds(affine(&[1, 0], 0)), Some(Interval { low: 0, high: 9 }));
        let inside = facts.bounds(&affine(&[1, 0], 0), &[SymbolId(1)], &ranges(2, 9));
        assert_eq!(inside, Some(Interval { low: 0, high: 8 }));
    }

    #[test]
    fn bounds_hold_every_value_that_the_facts_allow() {
        let mut random = Random::new(3);
        let mut any =
            || affine(&[(); 3].map(|()| random.below(7) as i64 - 3), random.below(9) as i64 - 2);
        for _ in 0..2000 {
            let (known, expr, mut facts) = ([any(), any(), any()], any(), Facts::default());
            known.iter().for_each(|fact| facts.add(fact.clone()));
            let bounds = facts.bounds(&expr, &[0, 1, 2].map(SymbolId), &ranges(3, 3));
            for point in (0..64).map(|it| [it & 3, it >> 2 & 3, it >> 4]) {
                if known.iter().all(|fact| fact.evaluate(&point) >= 0) {
                    let value = expr.evaluate(&point);
                    assert!(bounds.is_some_and(|it| it.low <= value && value <= it.high));
                }
            }
        }
    }
}
