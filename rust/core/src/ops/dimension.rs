//! Arithmetic on dimensions that may be symbolic or unknown.
//!
//! A rule refuses only what is wrong for every value of the symbols. The rest is checked when a
//! program meets real shapes.

use crate::types::Dimension;
use crate::types::{Atom, Expr};

pub(super) type Shape = Vec<Dimension>;

/// An expression of more atoms becomes unknown, so that no chain of ops grows one without bound.
const MOST_ATOMS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    /// Rounds down. The result is unknown unless the divisor is a positive constant.
    Divide,
    Minimum,
    Maximum,
}

impl Arithmetic {
    pub fn apply(self, a: &Dimension, b: &Dimension) -> Result<Dimension, String> {
        let (Some(a), Some(b)) = (a, b) else { return Ok(None) };
        let (x, y) = (magnitude(a), magnitude(b));
        let reach = match self {
            Self::Add | Self::Subtract => x + y,
            Self::Multiply => x * y,
            Self::Divide | Self::Minimum | Self::Maximum => 0,
        };
        if reach > i128::from(i64::MAX) {
            return Err("a dimension is too large".into());
        }
        let result = match (self, a.as_constant(), b.as_constant()) {
            (Self::Add, ..) => a + b,
            (Self::Subtract, ..) => a - b,
            (Self::Multiply, ..) => a * b,
            (Self::Divide, _, Some(divisor @ 1..)) => quotient(a, divisor),
            (Self::Divide, ..) => return Ok(None),
            (Self::Minimum, Some(a), Some(b)) => a.min(b).into(),
            (Self::Maximum, Some(a), Some(b)) => a.max(b).into(),
            (Self::Minimum, ..) => Atom::Minimum(a.clone(), b.clone()).into(),
            (Self::Maximum, ..) => Atom::Maximum(a.clone(), b.clone()).into(),
        };
        Ok((atoms(&result) <= MOST_ATOMS).then_some(result))
    }
}

fn magnitude(expr: &Expr) -> i128 {
    let coefficients = expr.terms().iter().map(|&(_, coefficient)| i128::from(coefficient).abs());
    coefficients.fold(i128::from(expr.constant_term()).abs(), i128::max)
}

fn atoms(expr: &Expr) -> usize {
    let inside = |atom: &Atom| match atom {
        Atom::Symbol(_) => 0,
        Atom::Quotient(a, _) => atoms(a),
        Atom::Product(a, b) | Atom::Minimum(a, b) | Atom::Maximum(a, b) => atoms(a) + atoms(b),
    };
    expr.terms().iter().map(|(atom, _)| 1 + inside(atom)).sum()
}

fn quotient(dividend: &Expr, divisor: i64) -> Expr {
    if dividend.terms().iter().any(|(_, coefficient)| coefficient % divisor != 0) {
        return Atom::Quotient(dividend.clone(), divisor).into();
    }
    let whole = Expr::from(dividend.constant_term().div_euclid(divisor));
    dividend.terms().iter().fold(whole, |sum, (atom, coefficient)| {
        &sum + &(&Expr::from(atom.clone()) * &(coefficient / divisor).into())
    })
}

pub(super) fn fixed(extent: i64) -> Dimension {
    Some(extent.into())
}

pub(super) fn constant(dimension: &Dimension) -> Option<i64> {
    dimension.as_ref()?.as_constant()
}

pub(super) fn size(shape: &[Dimension]) -> Result<Dimension, String> {
    if shape.contains(&fixed(0)) {
        return Ok(fixed(0));
    }
    // Constants come last, so that they stay a coefficient that a division can cancel.
    let (constants, rest): (Vec<_>, Vec<_>) = shape.iter().partition(|it| constant(it).is_some());
    let mut factors = rest.into_iter().chain(constants);
    factors.try_fold(fixed(1), |product, factor| Arithmetic::Multiply.apply(&product, factor))
}

/// What is known of two dimensions that have to be equal, or `None` if they cannot be.
pub(super) fn unify(a: &Dimension, b: &Dimension) -> Option<Dimension> {
    match (constant(a), constant(b)) {
        (Some(a), Some(b)) if a != b => None,
        (_, Some(_)) => Some(b.clone()),
        _ => Some(a.clone().or_else(|| b.clone())),
    }
}

pub(super) fn broadcast(a: &[Dimension], b: &[Dimension]) -> Result<Shape, String> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut result = long.to_vec();
    for (joint, other) in result.iter_mut().rev().zip(short.iter().rev()) {
        *joint = match (constant(joint), constant(other)) {
            _ if joint == other => continue,
            (_, Some(1)) => continue,
            (Some(1), _) | (None, Some(_)) => other.clone(),
            (Some(_), None) => continue,
            // Either of two symbols may turn out to be 1.
            (None, None) => None,
            _ => return Err(format!("shapes {} and {} do not broadcast", show(a), show(b))),
        };
    }
    Ok(result)
}

/// Fails unless `value` broadcasts to `target` itself.
pub(super) fn fits(value: &[Dimension], target: &[Dimension]) -> Result<(), String> {
    let pairs = || value.iter().rev().zip(target.iter().rev());
    if value.len() > target.len() || pairs().any(|(a, b)| *a != fixed(1) && unify(a, b).is_none()) {
        return Err(format!("shape {} does not broadcast to {}", show(value), show(target)));
    }
    Ok(())
}

/// The length of Python's `slice(start, stop, step)` of an axis.
pub(super) fn sliced(
    extent: &Dimension,
    [start, stop, step]: [Option<i64>; 3],
) -> Result<Dimension, String> {
    use Arithmetic::{Add, Divide, Maximum, Minimum, Subtract};
    let step = step.unwrap_or(1);
    if step == 0 {
        return Err("a step is zero".into());
    }
    // Going backwards is going forwards over the reversed axis, where index i is at -1 - i.
    let [start, stop] = [start, stop].map(|end| end.map(|at| if step < 0 { !at } else { at }));
    let position = |at: i64| match at {
        0 => Ok(fixed(0)),
        1.. => Minimum.apply(extent, &fixed(at)),
        _ => Maximum.apply(&Subtract.apply(extent, &fixed(-at.max(-(1 << 62))))?, &fixed(0)),
    };
    let last = stop.map_or(Ok(extent.clone()), position)?;
    let span = match start {
        None | Some(0) => last,
        Some(start) => Maximum.apply(&Subtract.apply(&last, &position(start)?)?, &fixed(0))?,
    };
    if step.unsigned_abs() == 1 {
        return Ok(span);
    }
    let steps = Divide.apply(&Subtract.apply(&span, &fixed(1))?, &fixed(step.saturating_abs()))?;
    Add.apply(&steps, &fixed(1))
}

/// Symbols are named by their graph, which a rule does not see.
pub(super) fn show(shape: &[Dimension]) -> String {
    let entries: Vec<_> =
        shape.iter().map(|it| constant(it).map_or("?".into(), |n| n.to_string())).collect();
    format!("({}{})", entries.join(", "), if shape.len() == 1 { "," } else { "" })
}
