//! Turns a chain into an instruction, with its own temporaries shrunk to one tile.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::chain::Chain;
use super::size::Model;
use crate::ir::{BufferId, Dims, Graph, Storage, View};
use crate::lower::Lowering;
use crate::lower::nest::{Loop, Nest};
use crate::lower::split::divide_up;
use crate::plan::{ARENA_ALIGNMENT, Instruction, TileAxis, TileStage, Tiled};

/// A temporary that lives in the scratch. It is dense, and so is its tile.
struct Shrunk {
    buffer: BufferId,
    /// Along each axis, in the whole buffer.
    strides: Dims,
    /// The groups of its first stage and of its last.
    life: RangeInclusive<usize>,
}

impl Shrunk {
    /// What becomes of a stride, or of the buffer's size, when the axes inside it get shorter.
    fn scale(&self, bytes: i64, axes: &[TileAxis]) -> i64 {
        let inside = axes.iter().zip(&self.strides).filter(|(it, step)| it.extent * *step <= bytes);
        inside.fold(bytes, |bytes, (axis, _)| bytes / axis.extent * axis.chunk)
    }
}

impl Lowering<'_> {
    /// `is_private` tells the temporaries that nothing outside the chain touches.
    pub(in crate::lower) fn tiled(
        &mut self,
        mut chain: Chain,
        is_private: &dyn Fn(BufferId) -> bool,
        threads: usize,
    ) -> Tiled {
        let size = Model::new(chain.stages.iter(), &chain.axes).best(threads);
        let size = size.expect("a size was found when the chain was joined");
        let axes = chain.axes.iter().zip(size.chunks);
        let axes: Vec<_> = axes.map(|(it, chunk)| TileAxis { extent: it.extent, chunk }).collect();
        let shrunk = shrinking(&chain, self.graph, is_private);
        let scratch_bytes = house(&shrunk, &axes, self.graph);

        let digits: Vec<_> = (0..chain.stages.len()).map(|stage| chain.digits(stage)).collect();
        let mut stages: Vec<_> = chain.stages.drain(..).zip(digits).collect();
        stages.sort_unstable_by_key(|(stage, _)| stage.group);
        let stages = stages.into_iter().map(|(stage, digits)| {
            let loops = stage.exposed(&digits);
            // The order of the loops is that of the whole arrays, whatever the size of a tile.
            let mut nest = match stage.kernel {
                Some((_, carry)) => Nest::new(loops, carry),
                None => Nest { loops, vector: None },
            };
            let mut cuts = vec![(0, 0); axes.len()];
            for (level, it) in nest.loops.iter_mut().enumerate() {
                it.cut.into_iter().for_each(|(axis, scale)| cuts[axis] = (level, scale));
                for (stride, view) in it.strides.iter_mut().zip(&stage.places) {
                    if let Some(shrunk) = shrunk.iter().find(|it| it.buffer == view.buffer) {
                        *stride = shrunk.scale(*stride, &axes);
                    }
                }
            }
            let instruction = match stage.kernel {
                Some((mut body, _)) => {
                    body.places = stage.places;
                    Instruction::Launch(self.whole_launch(body, &nest).0)
                }
                None => Instruction::MatMul(Box::new(product_views(&stage.places, &nest.loops))),
            };
            TileStage { instruction, cuts }
        });
        let (stages, threads) = (stages.collect(), size.threads);
        Tiled {
            axes,
            stages,
            scratch_bytes,
            threads,
            nanoseconds: size.nanoseconds * threads as f64,
        }
    }
}

/// The temporaries that can shrink, in the order in which they are first used.
fn shrinking(chain: &Chain, graph: &Graph, is_private: &dyn Fn(BufferId) -> bool) -> Vec<Shrunk> {
    let mut shrunk: Vec<Shrunk> = Vec::new();
    for written in chain.uses().filter(|&it| chain.writes(it)) {
        let buffer = chain.place(written).buffer;
        let uses = chain.uses().filter(|&it| chain.place(it).buffer == buffer);
        let groups = uses.clone().map(|(stage, _)| chain.stages[stage].group);
        let life = groups.clone().min().unwrap_or(0)..=groups.max().unwrap_or(0);
        // Whole views in different stages conflict, so they have the same strides along the axes.
        if is_private(buffer)
            && life.start() < life.end()
            && uses.clone().all(|it| graph.is_whole(chain.place(it)))
            && shrunk.iter().all(|known| known.buffer != buffer)
        {
            let strides = chain.axes.iter().map(|axis| chain.stride(written, axis)).collect();
            shrunk.push(Shrunk { buffer, strides, life });
        }
    }
    shrunk.sort_by_key(|it| *it.life.start());
    shrunk
}

/// Gives each temporary the first slot of the scratch that is free and large enough, and returns
/// the size of the scratch.
fn house(shrunk: &[Shrunk], axes: &[TileAxis], graph: &mut Graph) -> i64 {
    // The bytes of each slot, and the last group that uses it.
    let mut slots: SmallVec<[(i64, usize); 8]> = SmallVec::new();
    for it in shrunk {
        let buffer = &mut graph.buffers[it.buffer];
        let bytes = divide_up(it.scale(buffer.bytes, axes), ARENA_ALIGNMENT) * ARENA_ALIGNMENT;
        let free = slots.iter().position(|&(room, last)| room >= bytes && last < *it.life.start());
        let slot = free.unwrap_or(slots.len());
        slots.extend(free.is_none().then_some((bytes, 0)));
        slots[slot].1 = *it.life.end();
        let offset: i64 = slots[..slot].iter().map(|slot| slot.0).sum();
        buffer.storage = Storage::Tile(offset.try_into().expect("tiles are small"));
    }
    slots.iter().map(|slot| slot.0).sum()
}

fn product_views(places: &[View], loops: &[Loop]) -> [View; 3] {
    let [batch @ .., rows, columns, sums] = loops else {
        unreachable!("a product has these loops")
    };
    [(0, [rows, sums]), (1, [sums, columns]), (2, [rows, columns])].map(|(place, matrix)| {
        let axes = batch.iter().chain(matrix).map(|it| (it.extent, it.strides[place]));
        let (shape, strides): (Dims, Dims) = axes.unzip();
        let View { buffer, dtype, ref offset, .. } = places[place];
        View::new(buffer, dtype, offset.clone(), &shape, &strides)
    })
}
