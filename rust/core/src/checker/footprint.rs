//! The bytes that an access touches, and whether two accesses share one.

use std::collections::BTreeMap;
use std::ops::Range;

/// The elements at `offset + sum(term) + sum(index * stride)`, in bytes from the buffer's start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub offset: i64,
    /// The bytes in one element.
    pub element: i64,
    /// `(extent, stride)`.
    pub axes: Vec<(i64, i64)>,
    /// The ranges may be loose, so a footprint with terms is trusted to stay in its buffer: the
    /// program checks that when it binds the symbols.
    pub terms: Vec<Term>,
    /// The extents that depend on symbols, for which `axes` has upper bounds. These are trusted
    /// to stay in the buffer too.
    pub varying: Vec<Extent>,
}

/// `constant + sum(term)` positions along an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub axis: usize,
    pub constant: i64,
    pub terms: Vec<Term>,
}

/// `coefficient * symbol`. A symbol has one value throughout, in `low..=high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub symbol: u32,
    pub coefficient: i64,
    pub low: i64,
    pub high: i64,
}

/// The search ran out of steps. The question is NP-complete, but views of arrays take a handful.
pub(super) struct Undecided;

const STEPS: u32 = 1 << 24;

impl Footprint {
    pub fn range(bytes: Range<i64>) -> Self {
        Self {
            offset: bytes.start,
            element: bytes.end.saturating_sub(bytes.start),
            ..Self::default()
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.element == 0 || self.axes.iter().any(|&(extent, _)| extent == 0)
    }

    /// Also makes sure that no sum in this module overflows, and that its recursion is shallow.
    pub(super) fn is_well_formed(&self) -> bool {
        self.element >= 0
            && self.axes.len() + self.terms.len() <= 128
            && self.axes.iter().all(|&(extent, _)| extent >= 0)
            && self.terms.iter().all(|term| term.low <= term.high)
            && self
                .moves()
                .all(|(step, low, high)| step.abs() * low.abs().max(high.abs()) < 1 << 112)
    }

    /// `(step, low, high)`: each adds a multiple of `step` to the address, from `low` to `high`.
    pub(super) fn moves(&self) -> impl Iterator<Item = (i128, i128, i128)> {
        let axes = self.axes.iter().map(|&(extent, stride)| (stride, 0, extent - 1));
        let terms = self.terms.iter().map(|term| (term.coefficient, term.low, term.high));
        axes.chain(terms).map(|(step, low, high)| (step.into(), low.into(), high.into()))
    }

    pub(super) fn hull(&self) -> Range<i128> {
        self.hull_of(|_| true)
    }

    /// A range that holds the remainder of each of its bytes on division by `modulus`.
    pub(super) fn hull_modulo(&self, modulus: i128) -> Range<i128> {
        let hull = self.hull_of(|step| step % modulus != 0);
        let start = hull.start.rem_euclid(modulus);
        let end = start + (hull.end - hull.start);
        if end <= modulus { start..end } else { 0..modulus }
    }

    fn hull_of(&self, counts: impl Fn(i128) -> bool) -> Range<i128> {
        let mut hull = self.offset.into()..i128::from(self.offset) + i128::from(self.element);
        for (step, low, high) in self.moves().filter(|&(step, ..)| counts(step)) {
            hull.start += (step * low).min(step * high);
            hull.end += (step * low).max(step * high);
        }
        hull
    }

    /// With `other` moved up by `shift`, whether the two have the same element at each point of
    /// the loop nest, and no two points have a byte in common.
    pub(super) fn coincides(&self, other: &Self, shift: i64) -> bool {
        let loops = |it: &Self| -> Vec<(i64, i64)> {
            it.axes.iter().copied().filter(|&(extent, _)| extent > 1).collect()
        };
        let mut axes = loops(self);
        let same = other.offset.checked_add(shift) == Some(self.offset)
            && (self.element, &self.terms, &axes) == (other.element, &other.terms, &loops(other));
        let same = same && self.varying == other.varying;
        axes.sort_unstable_by_key(|&(_, stride)| stride.unsigned_abs());
        let nested = axes.iter().try_fold(i128::from(self.element), |inner, &(extent, stride)| {
            let stride = i128::from(stride).abs();
            (stride >= inner).then(|| inner + stride * i128::from(extent - 1))
        });
        same && nested.is_some()
    }

    /// Whether this ends before `other`, moved up by `shift`, starts, whatever the symbols are.
    /// The bounds in `axes` cannot show that of `x[:i]` and `x[i]`.
    fn ends_before(&self, other: &Self, shift: i128) -> bool {
        let mut gap = shift + i128::from(other.offset) - i128::from(self.offset);
        let mut weights: BTreeMap<u32, (i128, [i64; 2])> = BTreeMap::new();
        let mut add = |terms: &[Term], factor: i128| {
            for term in terms {
                let entry = weights.entry(term.symbol).or_insert((0, [term.low, term.high]));
                entry.0 += factor * i128::from(term.coefficient);
            }
        };
        for (side, sign) in [(self, -1), (other, 1)] {
            add(&side.terms, sign);
            for (axis, &(most, stride)) in side.axes.iter().enumerate() {
                let narrowing = (sign * i128::from(stride)).min(0);
                let varying = side.varying.iter().find(|it| it.axis == axis);
                gap += narrowing * (i128::from(varying.map_or(most, |it| it.constant)) - 1);
                add(varying.map_or(&[], |it| &it.terms), narrowing);
            }
        }
        let least = weights.values().map(|&(weight, [low, high])| {
            weight.saturating_mul(if weight > 0 { low } else { high }.into())
        });
        least.fold(gap, i128::saturating_add) >= self.element.into()
    }

    /// With `other` moved up by `shift`, some bytes that the two share. Neither may be empty.
    pub(super) fn shared(&self, other: &Self, shift: i64) -> Result<Option<Range<i64>>, Undecided> {
        let varies = !self.varying.is_empty() || !other.varying.is_empty();
        let moved = i128::from(shift);
        if varies && (self.ends_before(other, moved) || other.ends_before(self, -moved)) {
            return Ok(None);
        }
        // A shared byte is a solution of `address in self - address in other = 0`.
        let mut equation = Equation::default();
        equation.add([1, 0], 0, self.element - 1, false);
        equation.add([0, 1], 0, other.element - 1, false);
        self.axes.iter().for_each(|&(extent, step)| equation.add([step, 0], 0, extent - 1, true));
        other.axes.iter().for_each(|&(extent, step)| equation.add([0, step], 0, extent - 1, true));

        let mine = self.terms.iter().map(|term| (term, [term.coefficient, 0]));
        let theirs = other.terms.iter().map(|term| (term, [0, term.coefficient]));
        let mut terms: Vec<_> = mine.chain(theirs).collect();
        terms.sort_by_key(|(term, _)| term.symbol);
        for mentions in terms.chunk_by(|a, b| a.0.symbol == b.0.symbol) {
            let (mut steps, mut low, mut high) = ([0_i64; 2], i64::MIN, i64::MAX);
            for (term, step) in mentions {
                steps = [0, 1].map(|side| steps[side].saturating_add(step[side]));
                (low, high) = (low.max(term.low), high.min(term.high));
            }
            if low > high {
                return Ok(None);
            }
            equation.add(steps, low, high, true);
        }

        let bases = [self.offset.into(), i128::from(other.offset) + i128::from(shift)];
        let Equation { mut unknowns, constant, starts } = equation;
        unknowns.sort_by_key(|unknown| -unknown.weight);
        let moved = solve(&unknowns, bases[1] - bases[0] - constant, &mut { STEPS })?;
        Ok(moved.map(|moved| {
            let [a, b] = [0, 1].map(|side| bases[side] + starts[side] + moved[side]);
            narrow(a.max(b)..(a + i128::from(self.element)).min(b + i128::from(other.element)))
        }))
    }
}

pub(super) fn narrow(range: Range<i128>) -> Range<i64> {
    let clamp = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    clamp(range.start)..clamp(range.end)
}

/// `constant + sum(weight * unknown)`, the difference of the two addresses.
#[derive(Default)]
struct Equation {
    unknowns: Vec<Unknown>,
    constant: i128,
    /// How far each side's element is from its offset when all unknowns are 0.
    starts: [i128; 2],
}

/// An integer in `0..=most`, with a positive weight.
struct Unknown {
    weight: i128,
    most: i128,
    /// How far one unit of it moves each side's element.
    moves: [i128; 2],
}

impl Equation {
    /// Adds an integer in `low..=high` that moves each side's address by its step.
    fn add(&mut self, steps: [i64; 2], low: i64, high: i64, moves_element: bool) {
        let weight = i128::from(steps[0]) - i128::from(steps[1]);
        let moves = steps.map(|step| i128::from(step) * i128::from(moves_element));
        let origin = i128::from(if weight < 0 { high } else { low });
        self.constant += weight * origin;
        self.starts = [0, 1].map(|side| self.starts[side] + moves[side] * origin);
        if weight != 0 && low < high {
            self.unknowns.push(Unknown {
                weight: weight.abs(),
                most: i128::from(high) - i128::from(low),
                moves: moves.map(|it| it * weight.signum()),
            });
        }
    }
}

/// Solves `sum(weight * unknown) = target`, heaviest unknown first, and returns the total moves.
///
/// Cut the unknowns in two. The heavy ones add up to a multiple of their greatest common divisor,
/// and the light ones must bridge the rest, which leaves few multiples: one or two when the cut is
/// between two axes of an array. For each, the halves are independent problems.
fn solve(
    unknowns: &[Unknown],
    target: i128,
    steps: &mut u32,
) -> Result<Option<[i128; 2]>, Undecided> {
    *steps = steps.checked_sub(1).ok_or(Undecided)?;
    let total: i128 = unknowns.iter().map(|it| it.weight * it.most).sum();
    if target < 0 || target > total {
        return Ok(None);
    }
    let (mut divisor, mut heavy) = (0, 0);
    let mut best: Option<(usize, i128, Range<i128>)> = None;
    for (cut, unknown) in (1..).zip(unknowns) {
        divisor = gcd(divisor, unknown.weight);
        heavy += unknown.weight * unknown.most;
        let least = (target - (total - heavy)).max(0);
        let multiples = (least + divisor - 1) / divisor..target.min(heavy) / divisor + 1;
        if multiples.is_empty() {
            return Ok(None);
        }
        let count = |range: &Range<i128>| range.end - range.start;
        if cut < unknowns.len() && best.as_ref().is_none_or(|it| count(&multiples) < count(&it.2)) {
            best = Some((cut, divisor, multiples));
        }
    }
    let Some((cut, divisor, multiples)) = best else {
        let only = unknowns.first().map(|it| it.moves.map(|step| step * (target / it.weight)));
        return Ok(Some(only.unwrap_or_default()));
    };
    for sum in multiples.map(|multiple| multiple * divisor) {
        if let Some(light) = solve(&unknowns[cut..], target - sum, steps)?
            && let Some(heavy) = solve(&unknowns[..cut], sum, steps)?
        {
            return Ok(Some([light[0] + heavy[0], light[1] + heavy[1]]));
        }
    }
    Ok(None)
}

fn gcd(mut a: i128, mut b: i128) -> i128 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
