//! Reorders a window of tasks by a search over the sets of them that can have run.
//!
//! The bytes live between two tasks depend only on that set, so each set needs just its best
//! path. The search is exact while no layer of sets has to be cut to the width of the beam.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::schedule::problem::Problem;

pub const LONGEST_WINDOW: usize = u64::BITS as usize;
/// Twelve tasks have at most 924 sets in a layer, so they are searched in full.
const EXACT_TASKS: usize = 12;
const EXACT_WIDTH: usize = 924;
const STATES: usize = 2048;

/// A block as the window sees it.
#[derive(Clone, Copy)]
struct Use {
    users: u64,
    bytes: i64,
    born_inside: bool,
    dies_inside: bool,
}

struct Step {
    predecessors: u64,
    engine: u32,
    uses: Vec<Use>,
}

/// Bytes count from what is live when the window starts.
#[derive(Clone, Copy, Default)]
struct State {
    done: u64,
    live: i64,
    peak: i64,
    parent: usize,
}

/// An order of `order[window]` with a lower peak and the same sequence of engines, if found.
pub fn improve(
    problem: &Problem,
    order: &[u32],
    position: &[u32],
    window: Range<usize>,
    mixed: bool,
) -> Option<Vec<u32>> {
    let tasks = &order[window.clone()];
    let steps = describe(problem, tasks, position, window, mixed);
    let all = 0..steps.len();
    let to_beat = all.clone().fold(State::default(), |state, at| state.after(at, &steps[at])).peak;
    let width = if steps.len() <= EXACT_TASKS { EXACT_WIDTH } else { STATES / steps.len() };

    let mut states = vec![State::default()];
    let mut layer = 0..1;
    let mut next: Vec<State> = Vec::new();
    for turn in &steps {
        for parent in layer {
            let (state, start) = (states[parent], next.len());
            for (at, step) in steps.iter().enumerate() {
                let ready = state.done >> at & 1 == 0 && step.predecessors & !state.done == 0;
                if !ready || step.engine != turn.engine {
                    continue;
                }
                let child = State { parent, ..state.after(at, step) };
                if !mixed && child.live <= state.live && child.peak == state.peak {
                    // A free step is never a mistake, so its siblings need no look.
                    next.truncate(start);
                    next.push(child);
                    break;
                } else if child.peak < to_beat {
                    next.push(child);
                }
            }
        }
        next.sort_unstable_by_key(|state| (state.done, state.peak, state.parent));
        next.dedup_by_key(|state| state.done);
        if next.len() > width {
            next.sort_unstable_by_key(|state| (state.live, state.peak, state.done));
            next.truncate(width);
        }
        layer = states.len()..states.len() + next.len();
        states.append(&mut next);
    }

    let mut state = *states[layer].first().filter(|state| state.peak < to_beat)?;
    let mut improved = vec![0; tasks.len()];
    for at in all.rev() {
        let parent = states[state.parent];
        improved[at] = tasks[(state.done ^ parent.done).trailing_zeros() as usize];
        state = parent;
    }
    Some(improved)
}

fn describe(
    problem: &Problem,
    tasks: &[u32],
    position: &[u32],
    window: Range<usize>,
    mixed: bool,
) -> Vec<Step> {
    let at = |task: &u32| position[*task as usize] as usize;
    let set = |tasks: &[u32]| {
        let inside = tasks.iter().map(at).filter(|at| window.contains(at));
        inside.fold(0, |set, at| set | 1 << (at - window.start))
    };
    let mut known = FxHashMap::default();
    let mut describe_use = |&block: &u32| {
        let users = &problem.users[block];
        *known.entry(block).or_insert_with(|| Use {
            users: set(users),
            bytes: problem.bytes[block as usize],
            born_inside: users.iter().all(|user| at(user) >= window.start),
            dies_inside: users.iter().all(|user| at(user) < window.end),
        })
    };
    let step = |&task: &u32| Step {
        predecessors: set(problem.backward.successors(task)),
        engine: if mixed { problem.engine(task) } else { 0 },
        uses: problem.touched[task].iter().map(&mut describe_use).collect(),
    };
    tasks.iter().map(step).collect()
}

impl State {
    fn after(self, at: usize, step: &Step) -> Self {
        let done = self.done | 1 << at;
        let (mut during, mut freed) = (self.live, 0);
        for it in &step.uses {
            during += if it.born_inside && it.users & self.done == 0 { it.bytes } else { 0 };
            freed += if it.dies_inside && it.users & !done == 0 { it.bytes } else { 0 };
        }
        Self { done, live: during - freed, peak: self.peak.max(during), parent: self.parent }
    }
}
