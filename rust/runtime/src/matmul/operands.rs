//! Strided views of the operands of one product, and of its blocks.

use std::ops::Range;

/// An address and two strides, in elements. Whoever dereferences it knows the extents.
#[derive(Clone, Copy)]
pub struct Matrix<T> {
    pub origin: *mut T,
    pub row_stride: isize,
    pub column_stride: isize,
}

// SAFETY: a matrix is only an address; each access through it is unsafe and answers for races.
unsafe impl<T> Sync for Matrix<T> {}

impl<T: Copy> Matrix<T> {
    #[inline(always)]
    pub fn new(origin: *mut T, [row_stride, column_stride]: [isize; 2]) -> Self {
        Matrix { origin, row_stride, column_stride }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        let offset = row as isize * self.row_stride + column as isize * self.column_stride;
        self.origin.wrapping_offset(offset)
    }

    #[inline(always)]
    pub fn starting_at(self, row: usize, column: usize) -> Self {
        Matrix { origin: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn shifted(self, offset: isize) -> Self {
        Matrix { origin: self.origin.wrapping_offset(offset), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Matrix::new(self.origin, [self.column_stride, self.row_stride])
    }
}

/// `c(m, n) = a(m, k) @ b(k, n)`.
///
/// Operands are *valid* when `a` and `b` are readable over their extents, and `c` is writable,
/// overlaps neither, and is in use by no other thread.
#[derive(Clone, Copy)]
pub struct Operands<T> {
    pub a: Matrix<T>,
    pub b: Matrix<T>,
    pub c: Matrix<T>,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl<T: Copy> Operands<T> {
    /// The part of the product that lies in the given ranges.
    #[inline(always)]
    pub fn block(&self, rows: Range<usize>, columns: Range<usize>, depth: Range<usize>) -> Self {
        Operands {
            a: self.a.starting_at(rows.start, depth.start),
            b: self.b.starting_at(depth.start, columns.start),
            c: self.c.starting_at(rows.start, columns.start),
            m: rows.len(),
            n: columns.len(),
            k: depth.len(),
        }
    }

    #[inline(always)]
    pub fn shifted(&self, [a, b, c]: [isize; 3]) -> Self {
        Operands { a: self.a.shifted(a), b: self.b.shifted(b), c: self.c.shifted(c), ..*self }
    }

    #[inline(always)]
    pub fn cast<U: Copy>(&self) -> Operands<U> {
        let [a, b, c] = [self.a, self.b, self.c]
            .map(|it| Matrix::new(it.origin.cast(), [it.row_stride, it.column_stride]));
        Operands { a, b, c, m: self.m, n: self.n, k: self.k }
    }

    /// `c.T = b.T @ a.T`
    #[inline(always)]
    pub fn transposed(&self) -> Self {
        let (a, b, c) = (self.b.transposed(), self.a.transposed(), self.c.transposed());
        Operands { a, b, c, m: self.n, n: self.m, k: self.k }
    }

    /// Whether `a` is the transpose of `b`, in the same memory.
    pub fn is_symmetric(&self) -> bool {
        self.m == self.n
            && self.a.origin == self.b.origin
            && self.a.row_stride == self.b.column_stride
            && self.a.column_stride == self.b.row_stride
    }
}

/// `0..extent` in consecutive ranges of `size`, the last perhaps shorter.
#[inline(always)]
pub fn chunks(extent: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end;
        end = extent.min(start + size);
        (start < end).then_some(start..end)
    })
}

/// One of `parts` nearly equal ranges that cover `0..extent` and meet at multiples of `unit`.
pub fn part_of(extent: usize, unit: usize, parts: usize, part: usize) -> Range<usize> {
    let boundary = |part: usize| extent.min(extent.div_ceil(unit) * part / parts * unit);
    boundary(part)..boundary(part + 1)
}
