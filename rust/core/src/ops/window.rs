//! The shape of a convolution.

use super::dimension::Arithmetic::{Add, Divide, Multiply, Subtract};
use super::dimension::{Shape, constant, fixed, show, unify};
use super::options::Options;
use crate::types::Dimension;

pub(super) fn convolution(
    image: &[Dimension],
    weights: &[Dimension],
    options: &Options,
) -> Result<Shape, String> {
    let (shapes, rank) = (|| (show(image), show(weights)), image.len().saturating_sub(2));
    if rank == 0 || weights.len() != image.len() {
        let (image, weights) = shapes();
        return Err(format!("the shapes {image} and {weights} need one rank, of 3 or more"));
    }
    let groups = options.integer("groups")?.unwrap_or(1);
    if groups < 1
        || constant(&weights[0]).is_some_and(|filters| filters % groups != 0)
        || unify(&Multiply.apply(&weights[1], &fixed(groups))?, &image[1]).is_none()
    {
        let (image, weights) = shapes();
        return Err(format!(
            "weights {weights} do not fit {groups} groups of the channels of {image}"
        ));
    }
    let strides = options.integers("strides")?.unwrap_or(vec![1; rank]);
    let dilations = options.integers("dilations")?.unwrap_or(vec![1; rank]);
    let pads = options.pairs("pads")?.unwrap_or(vec![[0, 0]; rank]);
    if [strides.len(), dilations.len(), pads.len()] != [rank; 3] {
        return Err(format!("strides, dilations and pads need {rank} entries each"));
    }
    let mut shape = vec![image[0].clone(), weights[0].clone()];
    for axis in 0..rank {
        let (taps, [before, after]) = (&weights[2 + axis], pads[axis]);
        if strides[axis].min(dilations[axis]).min(constant(taps).unwrap_or(1)) < 1
            || before.min(after) < 0
        {
            return Err(
                "the kernel, strides and dilations must be positive, and no pad negative".into()
            );
        }
        let last = Add.apply(&image[2 + axis], &Add.apply(&fixed(before - 1), &fixed(after))?)?;
        let reach = Multiply.apply(&Subtract.apply(taps, &fixed(1))?, &fixed(dilations[axis]))?;
        let room = Subtract.apply(&last, &reach)?;
        if constant(&room).is_some_and(|room| room < 0) {
            return Err("the kernel spans more than the padded image".into());
        }
        shape.push(Add.apply(&Divide.apply(&room, &fixed(strides[axis]))?, &fixed(1))?);
    }
    Ok(shape)
}
