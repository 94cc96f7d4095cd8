//! The shape of an op's result. Each rule is that of the NumPy function of its name.

use super::dimension::{Arithmetic, Shape, broadcast, constant, fits, fixed, show, size};
use super::dimension::{sliced, unify};
use super::options::Options;
use super::window::convolution;
use crate::limits::MOST_AXES;
use crate::types::Dimension;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShapeRule {
    Broadcast,
    /// That of the first input.
    First,
    /// That of the first input, to which the second broadcasts.
    Update,
    /// That of the second input, to which the first broadcasts.
    BroadcastLike,
    /// The attribute `shape`.
    BroadcastTo,
    /// No axes. The attribute `axis` must be one of the input's.
    Size,
    MatMul,
    /// `strides`, `dilations`, `pads` and `groups`.
    Convolution,
    /// `axis` and `keepdims`.
    Reduce,
    /// The same, for an op that needs at least one element.
    Extremum,
    /// The same, along one axis or all.
    Position,
    Scan,
    Reshape,
    Transpose,
    /// `starts`, `stops` and `steps`, for `axes` or else the leading ones.
    Slice,
    Squeeze,
    ExpandDims,
    Concatenate,
    Stack,
    Take,
    TakeAlongAxis,
    PutAlongAxis,
}

type Outcome<T = Shape> = Result<T, String>;

impl ShapeRule {
    /// `None` if not even the rank is known.
    pub(super) fn apply(
        self,
        inputs: &[Option<&[Dimension]>],
        options: &Options,
    ) -> Outcome<Option<Shape>> {
        let input = |position: usize| inputs.get(position).copied().flatten();
        let shape = match (self, inputs.iter().copied().collect::<Option<Vec<_>>>()) {
            (_, Some(inputs)) => Some(self.with_ranks(&inputs, options)?),
            (Self::First | Self::Update | Self::PutAlongAxis, _) => input(0).map(<[_]>::to_vec),
            (Self::BroadcastLike, _) => input(1).map(<[_]>::to_vec),
            (Self::BroadcastTo, _) => Some(self.with_ranks(&[&[]], options)?),
            (Self::Reshape, _) => Some(reshape(&[None], options)?),
            (Self::Size, _) => Some(Vec::new()),
            (Self::Reduce | Self::Extremum | Self::Position, _) => {
                let whole = options.integers("axis")?.is_none() && !options.flag("keepdims")?;
                whole.then(Vec::new)
            }
            _ => None,
        };
        match shape {
            Some(shape) if shape.len() > MOST_AXES => {
                Err(format!("the result has more than {MOST_AXES} axes"))
            }
            _ => Ok(shape),
        }
    }

    fn with_ranks(self, inputs: &[&[Dimension]], options: &Options) -> Outcome {
        let one_axis = |rank| axis(options.integer("axis")?.ok_or("'axis' is None")?, rank);
        match (self, inputs) {
            (Self::Broadcast, _) => {
                inputs.iter().try_fold(Vec::new(), |joint, shape| broadcast(&joint, shape))
            }
            (Self::First, [first, ..]) => Ok(first.to_vec()),
            (Self::Update, [target, value]) | (Self::BroadcastLike, [value, target]) => {
                fits(value, target).map(|()| target.to_vec())
            }
            (Self::BroadcastTo, [value]) => {
                let target = extents(&required(options, "shape")?)?;
                fits(value, &target).map(|()| target)
            }
            (Self::Size, [shape]) => {
                options.integer("axis")?.map(|it| axis(it, shape.len())).transpose()?;
                Ok(Vec::new())
            }
            (Self::MatMul, [a, b]) => product(a, b),
            (Self::Convolution, [image, weights]) => convolution(image, weights, options),
            (Self::Reduce | Self::Extremum, [shape]) => reduce(shape, self, options),
            (Self::Position, [shape]) => {
                options.integer("axis").and_then(|_| reduce(shape, self, options))
            }
            (Self::Scan, [shape]) => match options.integer("axis")? {
                Some(along) => axis(along, shape.len()).map(|_| shape.to_vec()),
                None => Ok(vec![size(shape)?]),
            },
            (Self::Reshape, [shape]) => reshape(shape, options),
            (Self::Transpose, [shape]) => transpose(shape, options),
            (Self::Slice, [shape]) => slice(shape, options),
            (Self::Squeeze, [shape]) => squeeze(shape, options),
            (Self::ExpandDims, [shape]) => {
                let added = required(options, "axis")?;
                let mut added = axes(&added, shape.len() + added.len())?;
                added.sort_unstable();
                let mut result = shape.to_vec();
                added.into_iter().for_each(|at| result.insert(at, fixed(1)));
                Ok(result)
            }
            (Self::Concatenate, [first, ..]) => join(inputs, Some(one_axis(first.len())?)),
            (Self::Stack, [first, ..]) => {
                let mut result = join(inputs, None)?;
                result.insert(one_axis(first.len() + 1)?, fixed(inputs.len() as i64));
                Ok(result)
            }
            (Self::Take, [source, indices]) => {
                let along = one_axis(source.len())?;
                Ok([&source[..along], indices, &source[along + 1..]].concat())
            }
            (Self::TakeAlongAxis, [source, indices]) => {
                indexed_along(source, indices, one_axis(source.len())?)
            }
            (Self::PutAlongAxis, [target, indices, values]) => {
                let places = indexed_along(target, indices, one_axis(target.len())?)?;
                fits(values, &places).map(|()| target.to_vec())
            }
            _ => Err(format!("its rule does not take {} inputs", inputs.len())),
        }
    }
}

fn required(options: &Options, name: &str) -> Outcome<Vec<i64>> {
    options.integers(name)?.ok_or_else(|| format!("'{name}' is None"))
}

fn extents(given: &[i64]) -> Outcome {
    if given.iter().any(|&extent| extent < 0) {
        return Err("'shape' has a negative extent".into());
    }
    Ok(given.iter().copied().map(fixed).collect())
}

fn axis(given: i64, rank: usize) -> Outcome<usize> {
    let wrapped = if given < 0 { given + rank as i64 } else { given };
    let found = usize::try_from(wrapped).ok().filter(|&axis| axis < rank);
    found.ok_or_else(|| format!("axis {given} is out of bounds for {rank} axes"))
}

fn axes(given: &[i64], rank: usize) -> Outcome<Vec<usize>> {
    let mut seen = vec![false; rank];
    let distinct = |&given: &i64| {
        let found = axis(given, rank)?;
        if std::mem::replace(&mut seen[found], true) {
            return Err(format!("axis {found} is given twice"));
        }
        Ok(found)
    };
    given.iter().map(distinct).collect()
}

fn product(a: &[Dimension], b: &[Dimension]) -> Outcome {
    let (a_batch, a_matrix) = a.split_at(a.len().saturating_sub(2));
    let (b_batch, b_matrix) = b.split_at(b.len().saturating_sub(2));
    match (a_matrix.split_last(), b_matrix.split_first()) {
        (Some((k, rows)), Some((other, columns))) if unify(k, other).is_some() => {
            Ok([&broadcast(a_batch, b_batch)?, rows, columns].concat())
        }
        _ => Err(format!("shapes {} and {} cannot be multiplied", show(a), show(b))),
    }
}

fn reduce(shape: &[Dimension], rule: ShapeRule, options: &Options) -> Outcome {
    let reduced = match options.integers("axis")? {
        Some(given) => axes(&given, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    if rule != ShapeRule::Reduce && reduced.iter().any(|&axis| shape[axis] == fixed(0)) {
        return Err(format!("a reduced axis of shape {} is empty", show(shape)));
    }
    let kept = options.flag("keepdims")?.then(|| fixed(1));
    let result = |(axis, extent): (usize, &Dimension)| {
        if reduced.contains(&axis) { kept.clone() } else { Some(extent.clone()) }
    };
    Ok(shape.iter().enumerate().filter_map(result).collect())
}

fn reshape(shape: &[Dimension], options: &Options) -> Outcome {
    let given = required(options, "shape")?;
    let mut stated = given.clone();
    let free = given.iter().position(|&extent| extent == -1).inspect(|&at| stated[at] = 1);
    let mut result = extents(&stated)?;
    let (total, rest) = (size(shape)?, size(&result)?);
    if let Some(at) = free {
        result[at] = Arithmetic::Divide.apply(&total, &rest)?;
    }
    if (free.is_some() && rest == fixed(0)) || unify(&total, &size(&result)?).is_none() {
        let given: Shape = given.into_iter().map(fixed).collect();
        return Err(format!("shape {} cannot be reshaped to {}", show(shape), show(&given)));
    }
    Ok(result)
}

fn transpose(shape: &[Dimension], options: &Options) -> Outcome {
    let order = match options.integers("axes")? {
        Some(given) => axes(&given, shape.len())?,
        None => (0..shape.len()).rev().collect(),
    };
    if order.len() != shape.len() {
        return Err(format!("'axes' must name each of the {} axes", shape.len()));
    }
    Ok(order.into_iter().map(|axis| shape[axis].clone()).collect())
}

fn slice(shape: &[Dimension], options: &Options) -> Outcome {
    let lists = [options.entries("starts")?, options.entries("stops")?, options.entries("steps")?];
    let leading = || (0..lists.iter().flatten().map(Vec::len).max().unwrap_or(0) as i64).collect();
    let cut = axes(&options.integers("axes")?.unwrap_or_else(leading), shape.len())?;
    if lists.iter().flatten().any(|list| list.len() != cut.len()) {
        return Err("'starts', 'stops', 'steps' and 'axes' differ in length".into());
    }
    let mut result = shape.to_vec();
    for (entry, axis) in cut.into_iter().enumerate() {
        result[axis] = sliced(&shape[axis], lists.each_ref().map(|list| list.as_ref()?[entry]))?;
    }
    Ok(result)
}

fn squeeze(shape: &[Dimension], options: &Options) -> Outcome {
    let dropped = match options.integers("axis")? {
        Some(given) => axes(&given, shape.len())?,
        None if shape.iter().any(|extent| constant(extent).is_none()) => {
            return Err("it needs 'axis', since a dimension that is not fixed may be 1".into());
        }
        None => (0..shape.len()).filter(|&axis| shape[axis] == fixed(1)).collect(),
    };
    if dropped.iter().any(|&axis| unify(&shape[axis], &fixed(1)).is_none()) {
        return Err(format!("a squeezed axis of shape {} is longer than 1", show(shape)));
    }
    let kept = (0..shape.len()).filter(|axis| !dropped.contains(axis));
    Ok(kept.map(|axis| shape[axis].clone()).collect())
}

/// The one shape that all inputs have, except that their extents `along` an axis add up.
fn join(inputs: &[&[Dimension]], along: Option<usize>) -> Outcome {
    let mut result = inputs[0].to_vec();
    for shape in &inputs[1..] {
        let mismatch =
            || format!("shapes {} and {} cannot be joined", show(inputs[0]), show(shape));
        if shape.len() != result.len() {
            return Err(mismatch());
        }
        for (axis, (joint, extent)) in result.iter_mut().zip(*shape).enumerate() {
            *joint = if along == Some(axis) {
                Arithmetic::Add.apply(joint, extent)?
            } else {
                unify(joint, extent).ok_or_else(mismatch)?
            };
        }
    }
    Ok(result)
}

fn indexed_along(source: &[Dimension], indices: &[Dimension], along: usize) -> Outcome {
    if source.len() != indices.len() {
        let (indices, source) = (show(indices), show(source));
        return Err(format!("indices of shape {indices} need as many axes as shape {source}"));
    }
    let mut others = source.to_vec();
    others[along] = fixed(1);
    broadcast(&others, indices)
}
