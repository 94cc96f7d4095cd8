//! The adapter to the register-tile kernels of the `gemm` crates.
//!
//! Those kernels think in column-major terms, so their "lhs" is our `b` and their "rhs" our `a`.

use gemm_common::microkernel::MicroKernelFn;
use pulp::Arch;

use super::operands::Operands;
use super::scalar::Scalar;

pub trait Real: Scalar {
    const ONE: Self;

    fn microkernels(arch: Arch) -> Microkernels<Self>;
}

/// The kernels of one instruction set, one for each tile size up to `rows` by `columns`.
#[derive(Clone, Copy)]
pub struct Microkernels<R: 'static> {
    /// Indexed by `(registers per row - 1) * rows + (rows of the tile - 1)`.
    table: &'static [MicroKernelFn<R>],
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    arch: Arch,
    pub lanes: usize,
    pub rows: usize,
    pub columns: usize,
}

impl<R: Real> Microkernels<R> {
    #[inline(always)]
    fn new<const ROWS: usize, const REGISTERS: usize>(
        arch: Arch,
        table: &'static [[MicroKernelFn<R>; ROWS]; REGISTERS],
        register_bytes: usize,
    ) -> Self {
        let lanes = register_bytes / size_of::<R>();
        Microkernels {
            table: table.as_flattened(),
            arch,
            lanes,
            rows: ROWS,
            columns: REGISTERS * lanes,
        }
    }

    /// Stores `a @ b` in `c`, or adds it. Each element sums its terms in order of depth,
    /// whatever the size of the tile.
    ///
    /// # Safety
    ///
    /// `tile` is valid and at most `rows` by `columns`.
    /// The rows of `c` and `b` are contiguous, and those of `b` readable up to a multiple of `lanes`.
    #[inline(always)]
    pub unsafe fn multiply(&self, tile: Operands<R>, accumulate: bool) {
        #[cfg(target_arch = "x86_64")]
        if let Arch::V3(simd) = self.arch
            // SAFETY: by the caller's promise.
            && unsafe { super::whole_tile::try_multiply(simd, &tile, accumulate) }
        {
            return;
        }
        let Operands { a, b, c, m, n, k } = tile;
        let kernel = self.table[((n - 1) >> self.lanes.trailing_zeros()) * self.rows + m - 1];
        let (old_scale, new_scale) = (if accumulate { R::ONE } else { R::zeroed() }, R::ONE);
        let (conjugate, prefetch) = (false, std::ptr::null());
        // SAFETY: the caller's promises are the kernel's requirements.
        unsafe {
            kernel(
                n,
                m,
                k,
                c.origin,
                b.origin,
                a.origin,
                c.row_stride,
                c.column_stride,
                b.row_stride,
                a.column_stride,
                a.row_stride,
                old_scale,
                new_scale,
                u8::from(accumulate),
                conjugate,
                conjugate,
                conjugate,
                prefetch,
            );
        }
    }
}

macro_rules! real {
    ($type:ident, $library:ident) => {
        impl Real for $type {
            const ONE: Self = 1.0;

            #[inline(always)]
            fn microkernels(arch: Arch) -> Microkernels<Self> {
                use $library::microkernel as kernels;
                match arch {
                    #[cfg(target_arch = "x86_64")]
                    Arch::V4(_) => Microkernels::new(arch, &kernels::avx512f::$type::UKR, 64),
                    #[cfg(target_arch = "x86_64")]
                    Arch::V3(_) => Microkernels::new(arch, &kernels::fma::$type::UKR, 32),
                    #[cfg(target_arch = "aarch64")]
                    Arch::Neon(_) => Microkernels::new(arch, &kernels::neon::$type::UKR, 16),
                    _ => Microkernels::new(arch, &kernels::scalar::$type::UKR, size_of::<Self>()),
                }
            }
        }
    };
}

real!(f32, gemm_f32);
real!(f64, gemm_f64);
