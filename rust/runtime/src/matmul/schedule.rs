//! Cuts a product into tasks for the pool: batch items, parts of the depth, and tiles of `c`.

use std::ops::Range;

use pulp::Arch;

use super::operands::{Matrix, Operands, part_of};
use super::scalar::Scalar;
use super::scratch::{PARTIAL_SUMS, Scratch};
use super::strategy::{Kernel, Strategy};
use super::{Product, blocked, plain, symmetric, vector};
use crate::pool::{Seat, Stopped};

/// Where cutting costs nothing, several tasks for each thread let a fast one relieve a slow one.
const TASKS_PER_THREAD: usize = 4;
/// With so many rows in a tile, the arithmetic hides the time to fetch a packed `b` once more.
const FEWEST_PACKED_ROWS: usize = 48;

impl Product {
    /// # Safety
    ///
    /// As for [`Product::run`], with the operands in normalised order and `T` their element.
    pub(super) unsafe fn run_as<T: Scalar>(
        &self,
        a: *const u8,
        b: *const u8,
        c: *mut u8,
        seat: &Seat,
    ) -> Result<(), Stopped> {
        let shape = &self.shape;
        let first = Operands::<T> {
            a: Matrix::new(a.cast_mut().cast(), shape.a),
            b: Matrix::new(b.cast_mut().cast(), shape.b),
            c: Matrix::new(c.cast(), shape.c),
            m: shape.m,
            n: shape.n,
            k: shape.k,
        };
        let item = |index| first.shifted(shape.batch_offsets(index));
        let items = shape.batch_size();
        if items == 0 {
            return Ok(());
        }
        let threads = seat.threads().min(self.strategy.useful_threads).max(1);
        let fewest = self.strategy.fewest_tasks;
        // SAFETY: the caller vouches for every item. Items have disjoint results, and so have the
        // tiles of one item.
        unsafe {
            if self.strategy.depth_parts > 1 {
                (0..items)
                    .try_for_each(|index| self.run_in_depth_parts(&item(index), seat, threads))
            } else if threads == 1 && fewest == 1 {
                (0..items).for_each(|index| self.run_whole(&item(index)));
                Ok(())
            } else if items >= fewest.max(threads * TASKS_PER_THREAD) {
                let tasks = items.min(fewest.next_multiple_of(threads * TASKS_PER_THREAD * 2));
                seat.run(threads, tasks, &|task| {
                    part_of(items, 1, tasks, task).for_each(|index| self.run_whole(&item(index)));
                })
            } else {
                let tiles = tiles_for(&first, items, self.arch, &self.strategy, threads);
                seat.run(threads, items * tiles, &|task| {
                    self.run_tile(&item(task / tiles), tiles, task % tiles);
                })
            }
        }
    }

    /// # Safety
    ///
    /// `operands` are one valid item of this product.
    unsafe fn run_in_depth_parts<T: Scalar>(
        &self,
        operands: &Operands<T>,
        seat: &Seat,
        threads: usize,
    ) -> Result<(), Stopped> {
        let &Operands { c, m, n, k, .. } = operands;
        let parts = self.strategy.depth_parts;
        let mut scratch = Scratch::take::<T>(&PARTIAL_SUMS, parts * m * n);
        let partial_sums = Matrix::new(scratch.start::<T>(), [n as isize, 1]);
        let tiles = if threads > parts { tiles_per_item(parts, threads) } else { 1 };
        seat.run(threads, parts * tiles, &|task| {
            let (part, tile) = (task / tiles, task % tiles);
            let mut block = operands.block(0..m, 0..n, part_of(k, 16, parts, part));
            block.c = partial_sums.starting_at(part * m, 0);
            // SAFETY: each part has its own `m` rows of the scratch.
            unsafe { self.run_tile(&block, tiles, tile) };
        })?;
        for row in 0..m {
            let total = partial_sums.at(row, 0);
            // SAFETY: the tasks have ended, having written all of the scratch.
            unsafe {
                for part in 1..parts {
                    let addend = partial_sums.at(part * m + row, 0);
                    (0..n).for_each(|column| {
                        *total.add(column) = *total.add(column) + *addend.add(column)
                    });
                }
                (0..n).for_each(|column| c.at(row, column).write(*total.add(column)));
            }
        }
        Ok(())
    }

    /// Computes one of `tiles` disjoint tiles that cover `c`.
    ///
    /// # Safety
    ///
    /// As for [`Product::run_kernel`], except that other threads may compute the other tiles.
    unsafe fn run_tile<T: Scalar>(&self, operands: &Operands<T>, tiles: usize, tile: usize) {
        let &Operands { m, n, k, .. } = operands;
        let [row_unit, column_unit] = match self.strategy.kernel {
            Kernel::Blocked | Kernel::Packed => blocked::tile_size::<T>(self.arch),
            _ => [1, vector::COLUMN_UNIT],
        };
        if self.takes_one_triangle(operands) {
            let columns = symmetric::part_of(n, column_unit, tiles, tile);
            if !columns.is_empty() {
                // SAFETY: the ranges of columns are disjoint, and the blocked kernel was chosen.
                unsafe { symmetric::multiply(self.arch, operands, columns) };
            }
            return;
        }
        let [down, across] = grid(operands, [row_unit, column_unit], tiles);
        let rows = part_of(m, row_unit, down, tile / across);
        let columns = part_of(n, column_unit, across, tile % across);
        if !rows.is_empty() && !columns.is_empty() {
            // SAFETY: the cells of the grid are disjoint.
            unsafe { self.run_kernel(&operands.block(rows, columns, 0..k)) };
        }
    }

    /// # Safety
    ///
    /// As for [`Product::run_kernel`].
    #[inline(always)]
    unsafe fn run_whole<T: Scalar>(&self, operands: &Operands<T>) {
        // SAFETY: by the caller's promise.
        unsafe {
            if self.takes_one_triangle(operands) {
                symmetric::multiply(self.arch, operands, 0..operands.n);
            } else {
                self.run_kernel(operands);
            }
        }
    }

    #[inline(always)]
    fn takes_one_triangle<T: Scalar>(&self, operands: &Operands<T>) -> bool {
        self.strategy.kernel == Kernel::Blocked && symmetric::applies(operands)
    }

    /// # Safety
    ///
    /// `operands` are valid, and contiguous wherever this product's shape is.
    #[inline(always)]
    pub(super) unsafe fn run_kernel<T: Scalar>(&self, operands: &Operands<T>) {
        // SAFETY: the strategy chose a kernel whose needs those strides meet.
        unsafe {
            match self.strategy.kernel {
                Kernel::Plain => plain::multiply(operands),
                Kernel::DotColumns => vector::dot_columns(self.arch, operands),
                Kernel::SumRows => vector::sum_rows(self.arch, operands),
                Kernel::Blocked => blocked::multiply(self.arch, operands, None),
                Kernel::Packed => blocked::multiply_packed(self.arch, operands),
            }
        }
    }
}

/// Calls `tile(item, rows, columns)` on the pool, for disjoint tiles that cover `items` results
/// like that of `first`, and that meet where those of the microkernels do.
pub fn run_tiles<T: Scalar>(
    first: &Operands<T>,
    items: usize,
    arch: Arch,
    strategy: &Strategy,
    seat: &Seat,
    tile: impl Fn(usize, Range<usize>, Range<usize>) + Sync,
) -> Result<(), Stopped> {
    let threads = seat.threads().min(strategy.useful_threads).max(1);
    let tiles = tiles_for(first, items, arch, strategy, threads);
    let unit = blocked::tile_size::<T>(arch);
    let [down, across] = grid(first, unit, tiles);
    seat.run(threads, items * tiles, &|task| {
        let rows = part_of(first.m, unit[0], down, task % tiles / across);
        let columns = part_of(first.n, unit[1], across, task % tiles % across);
        if !rows.is_empty() && !columns.is_empty() {
            tile(task / tiles, rows, columns);
        }
    })
}

/// How many tiles to cut each of `items` results like that of `first` into.
fn tiles_for<T: Scalar>(
    first: &Operands<T>,
    items: usize,
    arch: Arch,
    strategy: &Strategy,
    threads: usize,
) -> usize {
    let mut tiles = tiles_per_item(items, threads);
    if strategy.kernel == Kernel::Packed && threads > 1 {
        let panels = first.n.div_ceil(blocked::tile_size::<T>(arch)[1]);
        let free = panels * (first.m / FEWEST_PACKED_ROWS).max(1);
        let wanted = (2 * TASKS_PER_THREAD * threads).min(strategy.useful_threads / 2) / items;
        tiles *= (free.min(wanted) / tiles).max(1);
    }
    tiles * strategy.fewest_tasks.div_ceil(items * tiles).next_power_of_two()
}

/// The fewest tiles that give every thread the same number: each cut repeats some packing.
fn tiles_per_item(items: usize, threads: usize) -> usize {
    (1..threads).find(|tiles| (items * tiles).is_multiple_of(threads)).unwrap_or(threads)
}

/// The tiles down and across for which the largest tile is quickest.
fn grid<T: Scalar>(
    operands: &Operands<T>,
    [row_unit, column_unit]: [usize; 2],
    tiles: usize,
) -> [usize; 2] {
    // Reading and packing an element takes about as long as this many multiply-adds, and twice
    // that where packing transposes it.
    const READ_COST: usize = 12;
    let column_cost = if operands.b.column_stride == 1 { READ_COST } else { 2 * READ_COST };
    let cost = |&[down, across]: &[usize; 2]| {
        let rows = operands.m.div_ceil(row_unit * down) * row_unit;
        let columns = operands.n.div_ceil(column_unit * across) * column_unit;
        rows * columns + rows * READ_COST + columns * column_cost
    };
    // On a tie rows are cut, which gives each thread a contiguous part of `c`.
    let grids = (1..=tiles).filter(|&across| tiles.is_multiple_of(across));
    grids.map(|across| [tiles / across, across]).min_by_key(cost).unwrap_or([tiles, 1])
}
