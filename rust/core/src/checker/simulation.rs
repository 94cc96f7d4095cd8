//! Compares the checker with running every interleaving of small schedules, byte by byte.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::testing::Random;

const SYMBOL_VALUES: std::ops::RangeInclusive<i64> = -1..=1;

fn between(random: &mut Random, low: i64, high: i64) -> i64 {
    low + random.below((high - low + 1) as usize) as i64
}

fn bytes(footprint: &Footprint, symbol: i64) -> BTreeSet<i64> {
    let start =
        footprint.offset + footprint.terms.iter().map(|it| it.coefficient * symbol).sum::<i64>();
    footprint.axes.iter().fold(
        (start..start + footprint.element).collect(),
        |set, &(extent, stride)| {
            (0..extent)
                .flat_map(|index| set.iter().map(move |byte| byte + index * stride))
                .collect()
        },
    )
}

/// A footprint inside `size` bytes, whose strides are at most `reach`.
fn footprint(random: &mut Random, size: i64, reach: i64) -> Footprint {
    loop {
        let (low, high) = SYMBOL_VALUES.into_inner();
        let term = Term { symbol: 0, coefficient: between(random, -reach, reach), low, high };
        let footprint = Footprint {
            offset: between(random, 0, size),
            element: between(random, 1, 3),
            axes: (0..random.below(4))
                .map(|_| (between(random, 1, 4), between(random, -reach, reach)))
                .collect(),
            varying: Vec::new(),
            terms: vec![term; usize::from(random.below(4) == 0)],
        };
        if footprint.hull().start >= 0 && footprint.hull().end <= size.into() {
            return footprint;
        }
    }
}

#[test]
fn footprints_share_a_byte_exactly_when_their_sets_do() {
    let mut random = Random::new(1);
    let mut meetings = 0;
    for _ in 0..10_000 {
        let [a, b] = [(); 2].map(|()| footprint(&mut random, 70, 24));
        let common = |symbol| &bytes(&a, symbol) & &bytes(&b, symbol);
        match a.shared(&b, 0).ok().unwrap() {
            None => {
                assert!(SYMBOL_VALUES.into_iter().all(|it| common(it).is_empty()), "{a:?} {b:?}")
            }
            Some(shared) => {
                let shared: BTreeSet<i64> = shared.collect();
                assert!(
                    !shared.is_empty()
                        && SYMBOL_VALUES.into_iter().any(|it| shared.is_subset(&common(it)))
                );
                meetings += 1;
            }
        }
    }
    assert!((1000..9000).contains(&meetings));
}

struct Sizes {
    ops: usize,
    streams: usize,
    buffers: usize,
    bytes: i64,
    /// The most events per op.
    events: usize,
}

/// Mostly sensible: ops are dealt out in order, and events lead forwards.
fn random_schedule(random: &mut Random, sizes: &Sizes) -> Schedule {
    let mut schedule = Schedule { arenas: vec![3 * sizes.bytes; 2], ..Schedule::default() };
    for _ in 0..sizes.buffers {
        let (arena, offset) = (random.below(5) as u32 / 4, between(random, 0, 2 * sizes.bytes));
        let place =
            if random.below(4) == 0 { Place::External } else { Place::Arena { arena, offset } };
        schedule.buffers.push(Buffer { bytes: sizes.bytes, place });
    }
    schedule.streams = vec![vec![]; 1 + random.below(sizes.streams)];
    for op in 0..sizes.ops {
        let accesses = (0..1 + random.below(2)).map(|_| Access {
            buffer: ((op * sizes.buffers / sizes.ops + random.below(4) / 3) % sizes.buffers) as u32,
            write: random.below(2) == 0,
            position: (4 * op
                + if random.below(8 * sizes.ops) == 0 { 9 } else { random.below(2) * 2 })
                as u64,
            footprint: footprint(random, sizes.bytes, sizes.bytes / 4),
        });
        let accesses = accesses.collect();
        let guard = (random.below(3) == 0).then(|| Guard { switch: 0, side: random.below(2) == 0 });
        schedule.ops.push(Op { accesses, pointwise: false, guard });
        let stream = random.below(schedule.streams.len());
        let steps = &mut schedule.streams[stream];
        for _ in 0..random.below(sizes.events + 1) {
            let sender = if random.below(8 * sizes.ops) == 0 {
                op + 1
            } else {
                op.wrapping_sub(1 + random.below(3))
            };
            steps.extend((sender <= sizes.ops).then_some(Step::Wait(sender as u32)));
        }
        steps.extend([Step::Op(op as u32), Step::Record(op as u32)]);
    }
    schedule
}

/// One run of the program, for one value of the switch and one of the symbol.
struct Run<'a> {
    schedule: &'a Schedule,
    side: bool,
    symbol: i64,
}

/// For each stream, twice the steps that it has finished, plus 1 while it is inside an op.
type State = Vec<usize>;

/// `(a, b)` if, in some state, buffer `a` has been started on while `b` is still needed.
type Started = BTreeSet<(u32, u32)>;

fn share_bytes(schedule: &Schedule, a: u32, b: u32) -> bool {
    let cells = |buffer: u32| match schedule.buffers[buffer as usize] {
        Buffer { bytes, place: Place::Arena { arena, offset } } => {
            (offset..offset + bytes).map(|byte| (arena, byte)).collect()
        }
        _ => BTreeSet::new(),
    };
    a != b && !cells(a).is_disjoint(&cells(b))
}

impl Run<'_> {
    fn accesses(&self, op: usize) -> impl Iterator<Item = &Access> {
        let op = &self.schedule.ops[op];
        op.accesses.iter().filter(|_| op.guard.is_none_or(|guard| guard.side == self.side))
    }

    /// Visits every state of every interleaving.
    fn is_safe(&self, started: &mut Started) -> bool {
        let streams = &self.schedule.streams;
        let mut pending: Vec<State> = vec![vec![0; streams.len()]];
        let mut seen = BTreeSet::new();
        while let Some(state) = pending.pop() {
            let done = || streams.iter().zip(&state).flat_map(|(steps, at)| &steps[..at / 2]);
            let mut stuck = done().count() < streams.iter().map(Vec::len).sum();
            for (stream, steps) in streams.iter().enumerate() {
                let mut next = state.clone();
                next[stream] += match steps.get(state[stream] / 2) {
                    Some(Step::Op(_)) => 1,
                    Some(Step::Record(_)) => 2,
                    Some(&Step::Wait(event)) if done().any(|&it| it == Step::Record(event)) => 2,
                    _ => continue,
                };
                stuck = false;
                if seen.insert(next.clone()) {
                    pending.push(next);
                }
            }
            if stuck || !self.is_sound(&state, started) {
                return false;
            }
        }
        true
    }

    /// No op has begun on a byte that an unfinished op must get to first.
    fn is_sound(&self, state: &State, started: &mut Started) -> bool {
        let ops = 0..self.schedule.ops.len();
        let (mut begun, mut ended) = (vec![false; ops.end], vec![false; ops.end]);
        for (steps, &at) in self.schedule.streams.iter().zip(state) {
            for (index, step) in steps.iter().enumerate() {
                if let Step::Op(op) = *step {
                    (begun[op as usize], ended[op as usize]) = (at > 2 * index, at > 2 * index + 1);
                }
            }
        }
        let accesses = |included: &dyn Fn(usize) -> bool| -> Vec<(usize, &Access)> {
            let ops = ops.clone().filter(|&op| included(op));
            ops.flat_map(|op| self.accesses(op).map(move |it| (op, it))).collect()
        };
        let due = accesses(&|op| !ended[op]);
        for (op, made) in accesses(&|op| begun[op]) {
            started.extend(due.iter().map(|it| (made.buffer, it.1.buffer)));
            for &(other, due) in due.iter().filter(|it| it.1.buffer == made.buffer) {
                if other != op
                    && (made.write || due.write)
                    && (due.position, due.write, other) < (made.position, made.write, op)
                    && !bytes(&made.footprint, self.symbol)
                        .is_disjoint(&bytes(&due.footprint, self.symbol))
                {
                    return false;
                }
            }
        }
        true
    }
}

#[test]
fn the_verdict_is_that_of_running_every_interleaving() {
    let mut random = Random::new(2);
    let mut verdicts: BTreeMap<String, usize> = BTreeMap::new();
    for round in 0..1500 {
        let sizes =
            Sizes { ops: 3 + round % 4, streams: 3, buffers: 1 + round % 5, bytes: 8, events: 2 };
        let schedule = random_schedule(&mut random, &sizes);
        let mut started = Started::new();
        let is_safe = [false, true].into_iter().all(|side| {
            SYMBOL_VALUES
                .into_iter()
                .all(|symbol| Run { schedule: &schedule, side, symbol }.is_safe(&mut started))
        });
        let clash =
            started.iter().any(|&(a, b)| started.contains(&(b, a)) && share_bytes(&schedule, a, b));
        let verdict = check(&schedule);
        assert_eq!(verdict.is_ok(), is_safe && !clash, "{verdict:?} for {schedule:?}");
        let kind = format!("{verdict:?}").split(' ').next().unwrap().to_owned();
        *verdicts.entry(kind).or_default() += 1;
    }
    for kind in ["Ok(())", "Err(Race", "Err(Clash", "Err(Deadlock", "Err(NeverRecorded"] {
        assert!(verdicts[kind] >= 10, "{verdicts:?}");
    }
}

/// Repairs each failure in turn, so that the indexes have to find the last fault of many. Trying
/// every pair of accesses must agree at the end that none is left.
#[test]
fn the_indexes_miss_no_pair() {
    let mut random = Random::new(3);
    let mut repairs = 0;
    for round in 0..120 {
        let buffers = if round % 2 == 0 { 1 } else { 40 };
        let sizes = Sizes { ops: 80, streams: 20, buffers, bytes: 90, events: 6 * (round % 3) };
        let mut schedule = random_schedule(&mut random, &sizes);
        loop {
            match check(&schedule) {
                Ok(()) => break assert_no_bad_pair(&schedule),
                Err(Failure::Race { ops, buffer, .. }) => {
                    schedule.ops[ops[1] as usize].accesses.retain(|it| it.buffer != buffer);
                }
                Err(Failure::Clash { buffers, .. }) => {
                    schedule.buffers[buffers[random.below(2)] as usize].place = Place::External;
                }
                Err(_) => break,
            }
            repairs += 1;
        }
    }
    assert!(repairs > 500);
}

fn assert_no_bad_pair(schedule: &Schedule) {
    let pulse = Pulse { interrupted: &|| false, beats: Cell::new(0) };
    let (order, uses) = (Precedence::of(schedule, &pulse).unwrap(), Uses::of(schedule));
    let ordered = |a: &Use, b: &Use| order.reaches(a.op, b.op) || schedule.exclusive(a.op, b.op);
    for buffer in 0..schedule.buffers.len() as u32 {
        let mine = uses.of_buffer(buffer);
        for (index, b) in mine.iter().enumerate() {
            for a in mine[..index]
                .iter()
                .filter(|a| (a.access.write || b.access.write) && !ordered(a, b))
            {
                assert!(matches!(a.access.footprint.shared(&b.access.footprint, 0), Ok(None)));
            }
        }
        let before = |a: &[Use], b: &[Use]| {
            a.iter().all(|a| b.iter().all(|b| a.op != b.op && ordered(a, b)))
        };
        for other in (0..buffer).filter(|&other| share_bytes(schedule, buffer, other)) {
            assert!(before(mine, uses.of_buffer(other)) || before(uses.of_buffer(other), mine));
        }
    }
}
