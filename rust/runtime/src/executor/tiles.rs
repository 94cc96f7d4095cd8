//! Takes each tile through all the stages of a tiled instruction, on whichever thread is free.

use std::cell::Cell;

use anabranch_core::ir::{Dims, Expr};
use anabranch_core::plan::{self, Address, Base, Body, Instruction, TileAxis, TileStage};

use super::launch::{Kernel, KernelCode, points};
use super::product::product_shape;
use super::tables::{Pointer, Tables};
use crate::matmul::{CacheLine, Product, Scratch, Weights};
use crate::pool::{Seat, Stopped};

thread_local! {
    static SCRATCH: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
}

pub struct Tiled {
    axes: Vec<TileAxis>,
    tiles: usize,
    stages: Vec<Stage>,
    scratch_bytes: usize,
    threads: usize,
    /// Those of its loops, and its multiply-adds.
    pub points: i64,
}

struct Stage {
    work: Work,
    operands: Vec<Operand>,
    /// Of its loops, over all tiles.
    extents: Dims,
    cuts: Vec<(usize, i64)>,
    points: i64,
}

enum Work {
    Kernel(Kernel),
    Product(Product, Option<Box<Weights>>),
}

enum Operand {
    /// It moves from tile to tile.
    Shared(Pointer),
    /// An offset in the thread's scratch.
    Scratch(usize),
}

impl Tiled {
    pub fn new(body: &Body, tiled: &plan::Tiled, code: &[KernelCode]) -> Self {
        let stages: Vec<_> = tiled.stages.iter().map(|it| Stage::new(body, it, code)).collect();
        Self {
            axes: tiled.axes.clone(),
            tiles: tiled.axes.iter().map(|axis| count(axis) as usize).product(),
            points: stages.iter().map(|it| it.points).fold(0, i64::saturating_add),
            stages,
            scratch_bytes: tiled.scratch_bytes as usize,
            threads: tiled.threads,
        }
    }

    /// # Safety
    ///
    /// As for `Executable::pack_weights`.
    pub unsafe fn pack_weights(&mut self, constants: &[Option<usize>]) {
        for Stage { work, operands, extents, cuts, .. } in &mut self.stages {
            let Work::Product(product, weights) = work else { continue };
            let Operand::Shared(b) = &operands[1] else { continue };
            let starts_at_panels = self.axes.iter().zip(&*cuts).all(|(axis, &(level, scale))| {
                level + 1 < extents.len()
                    || count(axis) == 1
                    || ((axis.chunk * scale) as usize).is_multiple_of(product.panel_width())
            });
            if let Some(b) = b.within(constants).filter(|_| starts_at_panels) {
                // SAFETY: by the caller's promise.
                *weights = unsafe { Weights::new(product, b as *const u8) }.map(Box::new);
            }
        }
    }

    /// # Safety
    ///
    /// As for `Executable::run`.
    #[inline(never)]
    pub unsafe fn run(&self, tables: &Tables, seat: &Seat) -> Result<(), Stopped> {
        // All threads pack the weights first, so that no tile waits for another to do it.
        for stage in &self.stages {
            if let Work::Product(_, Some(weights)) = &stage.work {
                weights.pack(seat)?;
            }
        }
        seat.run(self.threads, self.tiles, &|tile| {
            let mut starts = Dims::from_elem(0, self.axes.len());
            let mut rest = tile as i64;
            for (start, axis) in starts.iter_mut().zip(&self.axes).rev() {
                (*start, rest) = (rest % count(axis) * axis.chunk, rest / count(axis));
            }
            let mut scratch = Scratch::take::<u8>(&SCRATCH, self.scratch_bytes);
            let tile = Tile { axes: &self.axes, starts, scratch: scratch.start::<u8>() as usize };
            // SAFETY: the caller vouches for the memory, and the planner for tiles being apart.
            self.stages.iter().for_each(|stage| unsafe { stage.run(&tile, tables) });
        })
    }
}

struct Tile<'a> {
    axes: &'a [TileAxis],
    /// Its first position along each.
    starts: Dims,
    scratch: usize,
}

impl Stage {
    fn new(body: &Body, stage: &TileStage, code: &[KernelCode]) -> Self {
        let operand = |address: &Address| match &body.homes[address.buffer] {
            Some(home) if home.base == Base::Tile => {
                Operand::Scratch(home.offset.constant_term() as usize)
            }
            _ => Operand::Shared(Pointer::new(body, address)),
        };
        let (work, operands, extents, terms) = match &stage.instruction {
            Instruction::Launch(launch) => (
                Work::Kernel(Kernel::new(launch, code)),
                launch.pointers.iter().map(operand).collect(),
                Dims::from_slice(&launch.most),
                1,
            ),
            Instruction::MatMul(views) => (
                Work::Product(Product::for_blocks(product_shape(views, Expr::constant_term)), None),
                views.iter().map(|view| operand(&view.into())).collect(),
                views[2].shape(),
                views[0].shape().pop().unwrap_or(1),
            ),
            _ => unreachable!("a stage is a launch or a product"),
        };
        let points = points(extents.iter().copied().chain([terms]));
        Self { work, operands, extents, cuts: stage.cuts.clone(), points }
    }

    /// # Safety
    ///
    /// As for `Executable::run`. The earlier stages have run on this tile.
    unsafe fn run(&self, tile: &Tile, tables: &Tables) {
        let mut extents = self.extents.clone();
        let cuts = || self.cuts.iter().zip(&tile.starts);
        for ((&(level, scale), start), axis) in cuts().zip(tile.axes) {
            extents[level] = axis.chunk.min(axis.extent - start) * scale;
        }
        // `stride` gives the operand's along a loop.
        let moved = |origin: usize, stride: &dyn Fn(usize) -> i64| {
            let distance = cuts().map(|(&(level, scale), start)| stride(level) * scale * start);
            origin.wrapping_add_signed(distance.sum::<i64>() as isize)
        };
        let locate = |operand: usize, stride: &dyn Fn(usize) -> i64| match &self.operands[operand] {
            Operand::Shared(pointer) => moved(tables.resolve(pointer), stride),
            Operand::Scratch(offset) => tile.scratch + offset,
        };
        match &self.work {
            Work::Kernel(kernel) => {
                let addresses = (0..self.operands.len())
                    .map(|it| locate(it, &|level| kernel.words[it * extents.len() + level]));
                // SAFETY: by the caller's promise.
                let outcome = unsafe { kernel.call(addresses, &extents) };
                assert!(outcome.is_ok(), "a stage has no checks");
            }
            Work::Product(product, weights) => {
                let packed = weights.as_ref().and_then(|it| Some((&it.product, it.packed()?)));
                let product = packed.map_or(product, |(product, _)| product);
                let addresses = [0, 1, 2].map(|operand| {
                    let stride = &|level| product.steps(level)[operand] as i64;
                    match packed {
                        Some((_, panels)) if operand == 1 => moved(panels as usize, stride),
                        _ => locate(operand, stride),
                    }
                });
                // SAFETY: by the caller's promise; weights are packed only if tiles start at panels.
                unsafe { product.run_block(addresses, &extents) };
            }
        }
    }
}

/// The tiles along an axis.
fn count(axis: &TileAxis) -> i64 {
    (axis.extent + axis.chunk - 1) / axis.chunk
}
