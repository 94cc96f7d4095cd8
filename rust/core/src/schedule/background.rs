//! Puts as much as possible between the start of work in the background and the wait for it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Workload;
use super::dag::Dag;

/// A task's part in work that goes on by itself, such as a message on its way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Starts,
    #[default]
    Neither,
    Awaits,
}

/// Adds edges under which each start comes as soon as it is ready, and each wait only when nothing
/// else is. All starts and waits end up in one order, the same in every run.
pub fn overlap_background(workload: &mut Workload, phases: &[Phase]) {
    if phases.iter().all(|&phase| phase == Phase::Neither) {
        return;
    }
    let dag = Dag::new(phases.len(), workload.edges.iter().copied());
    let mut waiting = dag.in_degrees();
    let entry = |task: u32| Reverse((phases[task as usize], task));
    let sources = (0..phases.len() as u32).filter(|&task| waiting[task as usize] == 0);
    let mut ready: BinaryHeap<_> = sources.map(entry).collect();
    let (mut last_start, mut before_next_wait, mut last_of_either) = (None, Vec::new(), None);
    while let Some(Reverse((phase, task))) = ready.pop() {
        let earlier = match phase {
            Phase::Neither => last_start,
            _ => last_of_either.replace(task),
        };
        workload.edges.extend(earlier.map(|earlier| (earlier, task)));
        match phase {
            Phase::Starts => last_start = Some(task),
            Phase::Neither => before_next_wait.push(task),
            Phase::Awaits => workload.edges.extend(before_next_wait.drain(..).map(|it| (it, task))),
        }
        for &successor in dag.successors(task) {
            waiting[successor as usize] -= 1;
            ready.extend((waiting[successor as usize] == 0).then(|| entry(successor)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Phase::{Awaits, Neither, Starts};
    use super::*;
    use crate::schedule::{Task, low_memory_order};

    #[test]
    fn independent_work_goes_between_the_starts_and_the_waits() {
        let phases = [Neither, Starts, Awaits, Neither, Starts, Awaits, Neither, Neither];
        let mut workload = Workload {
            tasks: vec![Task::default(); phases.len()],
            edges: vec![(0, 1), (1, 2), (2, 3), (1, 4), (4, 5), (2, 5), (5, 6)],
            ..Workload::default()
        };
        overlap_background(&mut workload, &phases);
        assert_eq!(low_memory_order(&workload, &|| false).unwrap(), [0, 1, 4, 7, 2, 3, 5, 6]);
    }
}
