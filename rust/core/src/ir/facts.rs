//! What is known of symbols relative to each other, such as `j < i` in a triangular loop.
//!
//! A bound is the optimum of a linear program over the rationals, rounded outwards only at the
//! end. So the bound of a sum is never worse than the sum of the bounds, and what a door proves
//! axis by axis can be verified for the whole view.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Atom, Expr, Interval, SymbolId, SymbolRanges};

/// Limits on the work for one question. What is left out only loosens the answer.
const MOST_SYMBOLS: usize = 48;
const MOST_PIVOTS: usize = 256;

/// For each symbol, affine expressions in it and earlier symbols that are not negative wherever
/// it is bound.
#[derive(Clone, Debug, Default)]
pub struct Facts(FxHashMap<SymbolId, SmallVec<[Expr; 1]>>);

/// An affine function: its constant, then a coefficient per unknown.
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
        self.bounds_if(&[], expr, context, ranges)
    }

    /// The same where the `assumed` expressions, in those symbols, are not negative either.
    pub fn bounds_if(
        &self,
        assumed: &[Expr],
        expr: &Expr,
        context: &[SymbolId],
        ranges: &SymbolRanges,
    ) -> Option<Interval> {
        let bounds = expr.bounds(ranges);
        if (self.0.is_empty() && assumed.is_empty()) || expr.as_constant().is_some() {
            return Some(bounds);
        }
        let (symbols, mut facts) = self.relevant(expr, context);
        facts.extend(assumed);
        let (Some(sought), false) = (row(expr, &symbols), facts.is_empty()) else {
            return Some(bounds);
        };
        let facts: Vec<Row> = facts.iter().filter_map(|fact| row(fact, &symbols)).collect();
        let ranges: Vec<Interval> = symbols.iter().map(|&symbol| ranges[symbol]).collect();
        let narrow = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let low = -maximum(sought.iter().map(|it| -it).collect(), facts.clone(), &ranges)?;
        let high = maximum(sought, facts, &ranges)?;
        let (low, high) = (bounds.low.max(narrow(low)), bounds.high.min(narrow(high)));
        (low <= high).then_some(Interval { low, high })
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
    let mut row = vec![0; symbols.len() + 1];
    row[0] = expr.constant_term().into();
    for (atom, coefficient) in expr.terms() {
        let Atom::Symbol(symbol) = atom else { return None };
        row[symbols.binary_search(symbol).ok()? + 1] = (*coefficient).into();
    }
    Some(row)
}

/// An upper bound on `sought` where no row is negative, or `None` if there is no such place.
///
/// This is the dual simplex method. It starts at the best corner of the ranges, and every step
/// gives a valid bound, so it may stop wherever its numbers get too large.
fn maximum(mut sought: Row, mut rows: Vec<Row>, ranges: &[Interval]) -> Option<i128> {
    // From here on each unknown is a distance from that corner, and the objective only falls.
    for (column, range) in (1..).zip(ranges) {
        let (corner, sign) = if sought[column] > 0 { (range.high, -1) } else { (range.low, 1) };
        for row in rows.iter_mut().chain([&mut sought]) {
            let Some(moved) = row[0].checked_add(row[column] * i128::from(corner)) else {
                return Some(i128::MAX);
            };
            (row[0], row[column]) = (moved, row[column] * sign);
        }
    }
    for (column, range) in (1..).zip(ranges) {
        rows.push(vec![0; sought.len()]);
        let row = rows.last_mut()?;
        (row[0], row[column]) = (i128::from(range.high) - i128::from(range.low), -1);
    }
    // The objective's denominator rides along as one more entry, which no pivot row has.
    sought.push(1);
    // Taking the lowest of these names at each choice keeps the method from cycling.
    let mut columns: Vec<usize> = (0..=ranges.len()).collect();
    let mut names: Vec<usize> = (columns.len()..).take(rows.len()).collect();
    for _ in 0..MOST_PIVOTS {
        let broken = (0..rows.len()).filter(|&at| rows[at][0] < 0);
        let Some(leaving) = broken.min_by_key(|&at| names[at]) else { break };
        let pivot = rows[leaving].clone();
        if sought[1..].iter().chain(&pivot[1..]).any(|it| it.unsigned_abs() >> 63 > 0) {
            break;
        }
        let entering = (1..pivot.len()).filter(|&column| pivot[column] > 0).min_by(|&a, &b| {
            (sought[b] * pivot[a]).cmp(&(sought[a] * pivot[b])).then(columns[a].cmp(&columns[b]))
        })?;
        let Some(next) = substitute(&sought, &pivot, entering) else { break };
        sought = next;
        for row in rows.iter_mut().filter(|row| row[entering] != 0) {
            // A row that overflows is given up, which only loosens the bound.
            *row = substitute(row, &pivot, entering).unwrap_or_else(|| vec![0; pivot.len()]);
        }
        rows[leaving] = pivot.iter().map(|it| it.saturating_neg()).collect();
        rows[leaving][entering] = 1;
        std::mem::swap(&mut names[leaving], &mut columns[entering]);
    }
    let denominator = sought[sought.len() - 1];
    Some(sought[0].div_euclid(denominator) + i128::from(sought[0] % denominator != 0))
}

/// A positive multiple of `row` in lowest terms, with the value of `pivot` as the unknown in
/// `column`.
fn substitute(row: &Row, pivot: &Row, column: usize) -> Option<Row> {
    let entry = |(at, value): (usize, &i128)| match pivot.get(at).unwrap_or(&0) {
        _ if at == column => Some(*value),
        other => value.checked_mul(pivot[column])?.checked_sub(other.checked_mul(row[column])?),
    };
    let mut row: Row = row.iter().enumerate().map(entry).collect::<Option<_>>()?;
    // Wide divisions are slow, and most rows are in lowest terms already.
    let divisor = if row.iter().any(|it| it.unsigned_abs() == 1) && !row.contains(&i128::MIN) {
        1
    } else {
        row.iter().try_fold(0, |divisor, it| Some(gcd(divisor, it.checked_abs()?)))?
    };
    if divisor > 1 {
        row.iter_mut().for_each(|it| *it /= divisor);
    }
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
    fn a_long_chain_of_facts_is_followed_to_its_end() {
        // Twenty lengths, each at most what those before it leave of 100.
        let mut facts = Facts::default();
        (1..=20).for_each(|count| facts.add(affine(&vec![-1; count], 100)));
        let weights: Vec<i64> = (0..20).map(|at| 1 + at * 7 % 20).collect();
        let bounds = facts.bounds(&affine(&weights, 0), &[], &ranges(20, 1 << 53));
        assert_eq!(bounds, Some(Interval { low: 0, high: 2000 }));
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
