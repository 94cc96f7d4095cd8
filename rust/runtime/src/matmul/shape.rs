//! The description of a product, and its rewriting into the form that the kernels expect.

/// The type of all three operands. `C64` is two `f32` and `C128` two `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    F32,
    F64,
    C64,
    C128,
}

/// An axis along which the product repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchAxis {
    pub extent: usize,
    /// Of `a`, `b` and `c`, in elements. Those of `a` and `b` may be 0.
    pub strides: [isize; 3],
}

/// `c(m, n) = a(m, k) @ b(k, n)` for each index of the batch.
///
/// Strides are `[row, column]`, in elements. Those of `a` and `b` are arbitrary. `c` is fast only
/// with a unit stride along one axis. `m`, `n` and `k` are at least 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub element: Element,
    pub batch: Vec<BatchAxis>,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: [isize; 2],
    pub b: [isize; 2],
    pub c: [isize; 2],
}

impl Shape {
    /// Rewrites the product so that a vector result is one row, and the rows of `c` are
    /// contiguous if they can be. Returns whether `a` and `b` changed places.
    pub(super) fn normalise(&mut self) -> bool {
        self.batch.retain(|axis| axis.extent != 1);
        self.fold_batch_into_rows();
        self.transpose();
        self.fold_batch_into_rows();
        self.transpose();
        let swap = self.m > 1 && if self.n == 1 { self.c[0] == 1 } else { self.c[1] != 1 };
        if swap {
            self.transpose();
        }
        // The stride of an axis of extent 1 is free, so it takes the value that kernels prefer.
        if self.k == 1 {
            self.a[1] = 1;
        }
        if self.n == 1 {
            (self.b[1], self.c[1]) = (1, 1);
        }
        swap
    }

    pub(super) fn batch_size(&self) -> usize {
        self.batch.iter().map(|axis| axis.extent).product()
    }

    /// The offsets into `a`, `b` and `c` of one item, counted with the last axis fastest.
    #[inline]
    pub(super) fn batch_offsets(&self, mut item: usize) -> [isize; 3] {
        let mut offsets = [0; 3];
        for (position, axis) in self.batch.iter().enumerate().rev() {
            let mut index = item;
            if position > 0 {
                (item, index) = (item / axis.extent, item % axis.extent);
            }
            for (offset, stride) in offsets.iter_mut().zip(axis.strides) {
                *offset += index as isize * stride;
            }
        }
        offsets
    }

    /// `c.T = b.T @ a.T`
    fn transpose(&mut self) {
        let flip = |[row, column]: [isize; 2]| [column, row];
        (self.m, self.n) = (self.n, self.m);
        (self.a, self.b, self.c) = (flip(self.b), flip(self.a), flip(self.c));
        for axis in &mut self.batch {
            axis.strides.swap(0, 1);
        }
    }

    /// A stack of matrices times one shared matrix is one tall product, which packs `b` once.
    fn fold_batch_into_rows(&mut self) {
        while let Some(&BatchAxis { extent, strides: [a, 0, c] }) = self.batch.last() {
            let rows = self.m as isize;
            if extent == 0 || (rows > 1 && (a != rows * self.a[0] || c != rows * self.c[0])) {
                return;
            }
            (self.a[0], self.c[0]) = (a / rows, c / rows);
            self.m *= extent;
            self.batch.pop();
        }
    }
}
