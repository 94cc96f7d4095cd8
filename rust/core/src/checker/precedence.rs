//! Which ops precede which, by vector clocks.

use rustc_hash::FxHashMap;

use super::{Failure, Pulse, Schedule, Step};

#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    pub stream: u32,
    /// The number of ops on its stream up to and including it.
    pub count: u32,
    /// Its place in one legal interleaving.
    pub rank: u32,
    clock: Clock,
}

pub(super) struct Precedence {
    moments: Vec<Moment>,
    clocks: Clocks,
}

#[derive(Clone, Copy, Default)]
struct Cursor {
    step: usize,
    count: u32,
    clock: Clock,
}

struct Event {
    stream: u32,
    clock: Option<Clock>,
    waiting: Vec<u32>,
}

impl Precedence {
    /// Runs each stream as far as it goes. A recorded event stays recorded, so if this
    /// interleaving finishes then all do.
    pub fn of(schedule: &Schedule, pulse: &Pulse) -> Result<Self, Failure> {
        let streams = &schedule.streams;
        let mut events = recorded_events(streams)?;
        let mut clocks = Clocks::new(streams.len());
        let mut moments = vec![Moment::default(); schedule.ops.len()];
        let mut cursors = vec![Cursor::default(); streams.len()];
        let mut ready: Vec<u32> = (0..streams.len() as u32).rev().collect();
        let mut rank = 0;
        while let Some(stream) = ready.pop() {
            let at = &mut cursors[stream as usize];
            while let Some(&step) = streams[stream as usize].get(at.step) {
                pulse.beat()?;
                match step {
                    Step::Op(op) => {
                        (at.count, rank) = (at.count + 1, rank + 1);
                        moments[op as usize] =
                            Moment { stream, count: at.count, rank, clock: at.clock };
                    }
                    Step::Record(event) => {
                        let event = events.get_mut(&event).expect("all records were collected");
                        event.clock = Some(clocks.with(at.clock, stream, at.count));
                        ready.append(&mut event.waiting);
                    }
                    Step::Wait(event) => {
                        let event =
                            events.get_mut(&event).ok_or(Failure::NeverRecorded { event })?;
                        let Some(clock) = event.clock else {
                            event.waiting.push(stream);
                            break;
                        };
                        at.clock = clocks.join(at.clock, clock, clocks.height);
                    }
                }
                at.step += 1;
            }
        }
        match cycle(streams, &cursors, &events) {
            Some(events) => Err(Failure::Deadlock { events }),
            None => Ok(Self { moments, clocks }),
        }
    }

    pub fn moment(&self, op: u32) -> Moment {
        self.moments[op as usize]
    }

    /// Whether `before` is `after`, or precedes it.
    pub fn reaches(&self, before: u32, after: u32) -> bool {
        let before = self.moment(before);
        before.count <= self.seen(after, before.stream)
    }

    /// How many ops of `stream` reach `op`.
    pub fn seen(&self, op: u32, stream: u32) -> u32 {
        let moment = self.moment(op);
        if moment.stream == stream { moment.count } else { self.clocks.get(moment.clock, stream) }
    }
}

fn recorded_events(streams: &[Vec<Step>]) -> Result<FxHashMap<u32, Event>, Failure> {
    let mut events = FxHashMap::default();
    for (stream, steps) in (0..).zip(streams) {
        for &step in steps {
            if let Step::Record(event) = step
                && events.insert(event, Event { stream, clock: None, waiting: vec![] }).is_some()
            {
                return Err(Failure::RecordedTwice { event });
            }
        }
    }
    Ok(events)
}

/// A stuck stream waits for another that is stuck, so following them leads into a cycle.
fn cycle(
    streams: &[Vec<Step>],
    cursors: &[Cursor],
    events: &FxHashMap<u32, Event>,
) -> Option<Vec<u32>> {
    let awaited = |stream: usize| match streams[stream].get(cursors[stream].step) {
        Some(&Step::Wait(event)) => Some(event),
        _ => None,
    };
    let mut stream = (0..streams.len()).find(|&stream| awaited(stream).is_some())?;
    let mut visited = vec![None; streams.len()];
    let mut path = Vec::new();
    while visited[stream].is_none() {
        visited[stream] = Some(path.len());
        let event = awaited(stream)?;
        path.push(event);
        stream = events[&event].stream as usize;
    }
    Some(path.split_off(visited[stream]?))
}

/// A count per stream, as the root of a trie. Node 0 is all zeros at every height.
type Clock = u32;

const BITS: u32 = 3;
const FAN: usize = 1 << BITS;

/// Clocks share the nodes in which they agree, so thousands of streams cost little more than few.
struct Clocks {
    nodes: Vec<[u32; FAN]>,
    /// The levels above the leaves, which hold the counts.
    height: u32,
}

impl Clocks {
    fn new(streams: usize) -> Self {
        Self { nodes: vec![[0; FAN]], height: (streams.max(2) - 1).ilog2() / BITS }
    }

    fn get(&self, clock: Clock, stream: u32) -> u32 {
        (0..=self.height)
            .rev()
            .fold(clock, |node, level| self.nodes[node as usize][digit(stream, level)])
    }

    fn with(&mut self, clock: Clock, stream: u32, count: u32) -> Clock {
        let root = self.push(self.nodes[clock as usize]);
        let mut node = root as usize;
        for level in (1..=self.height).rev() {
            let child = self.nodes[node][digit(stream, level)];
            let copy = self.push(self.nodes[child as usize]);
            self.nodes[node][digit(stream, level)] = copy;
            node = copy as usize;
        }
        self.nodes[node][digit(stream, 0)] = count;
        root
    }

    fn join(&mut self, a: Clock, b: Clock, level: u32) -> Clock {
        if a == b || a == 0 || b == 0 {
            return a.max(b);
        }
        let (left, right) = (self.nodes[a as usize], self.nodes[b as usize]);
        let joined = std::array::from_fn(|at| match level {
            0 => left[at].max(right[at]),
            _ => self.join(left[at], right[at], level - 1),
        });
        match (joined == left, joined == right) {
            // Equal nodes settle on the older one, which lets later joins stop early.
            (true, true) => a.min(b),
            (true, false) => a,
            (false, true) => b,
            (false, false) => self.push(joined),
        }
    }

    fn push(&mut self, node: [u32; FAN]) -> Clock {
        self.nodes.push(node);
        (self.nodes.len() - 1) as Clock
    }
}

fn digit(stream: u32, level: u32) -> usize {
    (stream >> (BITS * level)) as usize % FAN
}
