//! What the kernels need from an element type.

use std::ops::{Add, Mul};

use pulp::bytemuck::Pod;
use pulp::{Simd, c32, c64};

use super::microkernel::Real;

pub trait Scalar: Pod + Sync + Add<Output = Self> + Mul<Output = Self> {
    type Real: Real<Real = Self::Real>;
    /// One SIMD register of elements.
    type Vector<S: Simd>: Pod;

    /// Reals per element.
    const PARTS: usize = size_of::<Self>() / size_of::<Self::Real>();

    /// The product with the imaginary unit. Never called on reals.
    fn times_i(self) -> Self;
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Vector<S>;
    /// `x * y + sum`
    fn multiply_add<S: Simd>(
        simd: S,
        x: Self::Vector<S>,
        y: Self::Vector<S>,
        sum: Self::Vector<S>,
    ) -> Self::Vector<S>;
    fn add_vectors<S: Simd>(simd: S, x: Self::Vector<S>, y: Self::Vector<S>) -> Self::Vector<S>;
    fn sum_lanes<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self;
    /// Loads less than a register, and fills the other lanes with zeros.
    fn load_partial<S: Simd>(simd: S, values: &[Self]) -> Self::Vector<S>;
}

macro_rules! scalar {
    ($type:ty, $real:ty, $times_i:expr, $vector:ident, $splat:ident, $multiply_add:ident,
     $add:ident, $sum:ident, $load:ident) => {
        impl Scalar for $type {
            type Real = $real;
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn times_i(self) -> Self {
                $times_i(self)
            }
            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: Self) -> S::$vector {
                simd.$splat(value)
            }
            #[inline(always)]
            fn multiply_add<S: Simd>(
                simd: S,
                x: S::$vector,
                y: S::$vector,
                sum: S::$vector,
            ) -> S::$vector {
                simd.$multiply_add(x, y, sum)
            }
            #[inline(always)]
            fn add_vectors<S: Simd>(simd: S, x: S::$vector, y: S::$vector) -> S::$vector {
                simd.$add(x, y)
            }
            #[inline(always)]
            fn sum_lanes<S: Simd>(simd: S, vector: S::$vector) -> Self {
                simd.$sum(vector)
            }
            #[inline(always)]
            fn load_partial<S: Simd>(simd: S, values: &[Self]) -> S::$vector {
                simd.$load(values)
            }
        }
    };
}

scalar! { f32, f32, |_| unreachable!(),
f32s, splat_f32s, mul_add_e_f32s, add_f32s, reduce_sum_f32s, partial_load_f32s }
scalar! { f64, f64, |_| unreachable!(),
f64s, splat_f64s, mul_add_e_f64s, add_f64s, reduce_sum_f64s, partial_load_f64s }
scalar! { c32, f32, |z: c32| c32::new(-z.im, z.re),
c32s, splat_c32s, mul_add_e_c32s, add_c32s, reduce_sum_c32s, partial_load_c32s }
scalar! { c64, f64, |z: c64| c64::new(-z.im, z.re),
c64s, splat_c64s, mul_add_e_c64s, add_c64s, reduce_sum_c64s, partial_load_c64s }
