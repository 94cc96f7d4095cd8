//! Whether two views can share a byte. Every pass that needs to know asks here.
//!
//! Two views meet when a linear equation in their indices has a solution within bounds. That is
//! a knapsack problem, but strides of real arrays nest, so a search from the largest stride down
//! almost never branches. Whatever cannot be decided is assumed to overlap.

mod iterations;

use smallvec::SmallVec;

use crate::ir::{SymbolRanges, View, gcd};
pub use iterations::has_independent_iterations;

/// Search steps before overlap is assumed.
const BUDGET: u32 = 256;

/// `(coefficient, limit)`: any multiple of the coefficient from 0 to `limit` times.
type Term = (i128, i128);

pub fn may_overlap(a: &View, b: &View, ranges: &SymbolRanges) -> bool {
    if a.buffer != b.buffer || a.is_empty() || b.is_empty() {
        return false;
    }
    if a == b {
        return true;
    }
    !(ends_before(a, b, ranges) || ends_before(b, a, ranges) || interleave(a, b, ranges))
}

/// Compares the ends symbolically, which separates `x[:i]` from `x[i]` whatever `i` is.
fn ends_before(a: &View, b: &View, ranges: &SymbolRanges) -> bool {
    match (a.ends(ranges), b.ends(ranges)) {
        (Some([_, last]), Some([first, _])) => {
            (&first - &last).bounds(ranges).low >= a.dtype.size()
        }
        _ => false,
    }
}

/// Whether the views provably miss each other, although their spans cross.
fn interleave(a: &View, b: &View, ranges: &SymbolRanges) -> bool {
    // The equation is `address in a - address in b = 0`, with each unknown shifted to start at 0.
    let difference = &a.offset - &b.offset;
    let mut target = -i128::from(difference.constant_term());
    let mut terms: SmallVec<[Term; 8]> = SmallVec::new();
    let mut add = |coefficient: i64, low: i64, high: i64| {
        let (coefficient, low, high) = (i128::from(coefficient), i128::from(low), i128::from(high));
        target -= coefficient * if coefficient > 0 { low } else { high };
        match terms.iter_mut().find(|term| term.0 == coefficient.abs()) {
            Some(term) => term.1 += high - low,
            None => terms.push((coefficient.abs(), high - low)),
        }
    };
    for (atom, coefficient) in difference.terms() {
        let bounds = atom.bounds(ranges);
        add(*coefficient, bounds.low, bounds.high);
    }
    for (view, sign) in [(a, 1), (b, -1)] {
        add(sign, 0, view.dtype.size() - 1);
        for axis in view.axes.iter() {
            let Some(stride) = axis.stride.as_constant() else { return false };
            add(sign * stride, 0, axis.extent.bounds(ranges).high.max(1) - 1);
        }
    }
    terms.retain(|&mut (coefficient, limit)| coefficient != 0 && limit != 0);
    terms.sort_unstable_by(|x, y| y.cmp(x));
    !may_sum_to(&terms, target, &mut { BUDGET })
}

fn may_sum_to(terms: &[Term], target: i128, budget: &mut u32) -> bool {
    let Some((&(coefficient, limit), rest)) = terms.split_first() else { return target == 0 };
    // Strides that share a divisor can only leave remainders that the last, smallest term makes up.
    if let Some((&(1, slack), coarse)) = terms.split_last() {
        let divisor = coarse.iter().fold(0, |divisor, term| gcd(divisor, term.0));
        if divisor > 0 && target.rem_euclid(divisor) > slack {
            return false;
        }
    }
    let reach: i128 = rest.iter().map(|(coefficient, limit)| coefficient * limit).sum();
    let fewest = (target - reach + coefficient - 1).div_euclid(coefficient).max(0);
    let most = target.div_euclid(coefficient).min(limit);
    (fewest..=most).any(|count| {
        *budget = budget.saturating_sub(1);
        *budget == 0 || may_sum_to(rest, target - count * coefficient, budget)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::ir::{Atom, BufferId, DType, Expr, Interval};
    use crate::testing::Random;

    fn view(offset: impl Into<Expr>, shape: &[i64], strides: &[i64]) -> View {
        View::new(BufferId(0), DType::Float64, offset.into(), shape, strides)
    }

    fn bytes(view: &View) -> BTreeSet<i64> {
        let mut starts = vec![view.offset.constant_term()];
        for (extent, stride) in view.shape().into_iter().zip(view.strides()) {
            starts =
                starts.iter().flat_map(|at| (0..extent).map(move |i| at + i * stride)).collect();
        }
        starts.iter().flat_map(|&at| at..at + view.dtype.size()).collect()
    }

    #[test]
    fn agrees_with_enumeration() {
        let mut random = Random::new(1);
        let mut any_view = || {
            let rank = random.below(4);
            let shape: Vec<i64> = (0..rank).map(|_| random.below(4) as i64).collect();
            let strides: Vec<i64> = (0..rank).map(|_| (random.below(41) as i64 - 20) * 2).collect();
            let dtype = [DType::Int8, DType::Int16, DType::Float64][random.below(3)];
            View { dtype, ..view(random.below(60) as i64, &shape, &strides) }
        };
        for _ in 0..20_000 {
            let (a, b) = (any_view(), any_view());
            let expected = !bytes(&a).is_disjoint(&bytes(&b));
            assert_eq!(may_overlap(&a, &b, &SymbolRanges::default()), expected, "{a:?} {b:?}");
        }
    }

    #[test]
    fn separates_large_interleaved_views() {
        let ranges = SymbolRanges::default();
        let apart = |a: &View, b: &View| !may_overlap(a, b, &ranges);
        assert!(apart(&view(0, &[1 << 20], &[16]), &view(8, &[1 << 19], &[32])));
        assert!(apart(&view(0, &[4000], &[32000]), &view(32008, &[3998, 3998], &[32000, 8])));
    }

    #[test]
    fn decides_symbolic_views() {
        let mut ranges = SymbolRanges::default();
        let [i, j] =
            [(); 2].map(|()| Expr::from(Atom::Symbol(ranges.push(Interval { low: 0, high: 99 }))));
        let eight = Expr::from(8);
        let mut prefix = view(0, &[0], &[8]);
        prefix.axes.edit(|axes| axes[0].extent = i.clone());
        assert!(!may_overlap(&prefix, &view(&i * &eight, &[], &[]), &ranges));
        assert!(may_overlap(&prefix, &view(&j * &eight, &[], &[]), &ranges));
        let column = |index: &Expr| view(index * &eight, &[50], &[808]);
        assert!(!may_overlap(&column(&i), &column(&(&i + &Expr::from(1))), &ranges));
        assert!(!may_overlap(&column(&i), &column(&Expr::from(100)), &ranges));
        assert!(may_overlap(&column(&i), &column(&j), &ranges));
    }
}
