//! Describes a plan to the checker by the ops' declarations alone. It is given no edges, so it
//! checks the analysis as well as the scheduler.

use rustc_hash::FxHashMap;

use super::region::ADDRESS_LIMIT;
use super::{Owner, Plan, Recording};
use crate::checker::{self, Access, Buffer, Failure, Footprint, Op, Place, Schedule, Step};
use crate::schedule::Stop;

pub fn check(recording: &Recording, plan: &Plan, stop: Stop) -> Result<(), Failure> {
    let mut buffers = Vec::new();
    let mut buffer_of: FxHashMap<Owner, u32> = FxHashMap::default();
    // One more op reads the kept blocks, after all streams have ended.
    let mut end = Op::default();
    for ((buffer, block), &offset) in (0..).zip(recording.blocks()).zip(&plan.offsets) {
        let arena = plan.arenas.partition_point(|arena| arena.0 < block.device) as u32;
        buffers.push(Buffer { bytes: block.bytes, place: Place::Arena { arena, offset } });
        buffer_of.insert(Owner::Block(block), buffer);
        if block.kept {
            let (position, footprint) = (u64::MAX, Footprint::range(0..block.bytes));
            end.accesses.push(Access { buffer, write: false, position, footprint });
        }
    }

    let regions = recording.regions();
    let mut ops = Vec::new();
    for (position, op) in (0..).zip(&recording.ops) {
        let accesses = op.accesses().map(|access| {
            let region = regions[recording.accesses[access] as usize];
            let buffer = *buffer_of.entry(region.owner).or_insert_with(|| {
                buffers.push(Buffer { bytes: ADDRESS_LIMIT, place: Place::External });
                buffers.len() as u32 - 1
            });
            let bytes = &region.footprint;
            let footprint = Footprint {
                axes: bytes.axes.iter().map(|&(stride, extent)| (extent, stride)).collect(),
                ..Footprint::range(bytes.start..bytes.start + bytes.run)
            };
            Access { buffer, write: op.writes.contains(&access), position, footprint }
        });
        ops.push(Op { accesses: accesses.collect(), ..Op::default() });
    }
    ops.push(end);

    let schedule = Schedule {
        streams: steps(plan),
        ops,
        buffers,
        arenas: plan.arenas.iter().map(|arena| arena.1.bytes).collect(),
        must_precede: around_syncs(recording),
        ..Schedule::default()
    };
    checker::check_until(&schedule, stop)
}

fn steps(plan: &Plan) -> Vec<Vec<Step>> {
    let end = plan.order.len() as u32;
    let joins = plan.streams.iter().skip(1).filter_map(|stream| Some((*stream.last()?, end)));
    let mut around: Vec<[Vec<Step>; 2]> = vec![Default::default(); plan.order.len() + 1];
    for (event, (sender, receiver)) in (0..).zip(plan.events.iter().copied().chain(joins)) {
        around[receiver as usize][0].push(Step::Wait(event));
        around[sender as usize][1].push(Step::Record(event));
    }
    let mut streams = plan.streams.clone();
    streams.resize(streams.len().max(1), Vec::new());
    streams[0].push(end);
    let steps_of = |op: u32| {
        let [waits, records] = &around[op as usize];
        waits.iter().copied().chain([Step::Op(op)]).chain(records.iter().copied())
    };
    streams.into_iter().map(|stream| stream.into_iter().flat_map(steps_of).collect()).collect()
}

fn around_syncs(recording: &Recording) -> Vec<(u32, u32)> {
    let (mut pairs, mut last_sync) = (Vec::new(), None);
    for (number, op) in (0..).zip(&recording.ops) {
        pairs.extend(last_sync.map(|sync| (sync, number)));
        if op.is_barrier() {
            let since = last_sync.replace(number).map_or(0, |sync| sync + 1);
            pairs.extend((since..number).map(|before| (before, number)));
        }
    }
    pairs
}
