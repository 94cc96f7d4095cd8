//! Orders that start a task only when a goal needs it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::walk::Walk;
use crate::schedule::dag::Dag;
use crate::schedule::problem::Problem;

const NONE: u32 = u32::MAX;

/// Each task's predecessors, the one that needs the most room beyond its result first. On a tree
/// that is the best order that finishes one subtree before it starts the next.
pub fn hungriest_first(backward: &Dag, program: &[u32], born: &[i64]) -> Dag {
    let mut excess = vec![0_i64; program.len()];
    let mut inputs = backward.lists().clone();
    for &task in program {
        let inputs = &mut inputs[task];
        inputs.sort_by_key(|&before| Reverse(excess[before as usize]));
        let (mut held, mut need) = (0_i64, 0);
        for &before in &*inputs {
            held = held.saturating_add(born[before as usize]);
            need = need.max(held.saturating_add(excess[before as usize]));
        }
        excess[task as usize] = held.max(need - born[task as usize]);
    }
    inputs.into()
}

/// Visits the predecessors of each goal depth first, and lists a task after them.
pub fn post_order(backward: &Dag, goals: impl Iterator<Item = u32>) -> Vec<u32> {
    let mut seen = vec![false; backward.nodes()];
    let mut order = Vec::with_capacity(backward.nodes());
    let mut stack = Vec::new();
    for goal in goals {
        stack.push((goal, backward.successors(goal).iter()));
        while let Some((task, rest)) = stack.last_mut() {
            if let Some(&before) = rest.find(|&&before| !seen[before as usize]) {
                seen[before as usize] = true;
                stack.push((before, backward.successors(before).iter()));
            } else {
                order.push(*task);
                stack.pop();
            }
        }
    }
    order
}

/// Like [`post_order`], but prefers goals and predecessors that descend from a task that has run,
/// the longest known first, and above all goals that need no more sources. So work spreads from one
/// place, however the tasks are numbered.
pub fn nearest_first(forward: &Dag, backward: &Dag, goals: impl Iterator<Item = u32>) -> Vec<u32> {
    let count = forward.nodes();
    // The predecessors of each task in the order in which they were reached, as linked lists.
    let mut reached_from = vec![(NONE, NONE); count];
    let mut links: Vec<(u32, u32)> = Vec::new();
    let (mut reached, mut seen) = (vec![false; count], vec![false; count]);
    let (mut near_goals, mut far_goals) = (VecDeque::new(), goals);
    let (mut order, mut stack, mut spreading) =
        (Vec::with_capacity(count), Vec::new(), VecDeque::new());
    let (mut lacking, mut supplied) = (forward.in_degrees(), Vec::new());
    while let Some(goal) = near_goals.pop_front().or_else(|| far_goals.next()) {
        if !std::mem::replace(&mut seen[goal as usize], true) {
            stack.push((goal, backward.successors(goal).iter()));
        }
        while let Some((task, rest)) = stack.last_mut() {
            let (task, list) = (*task, &mut reached_from[*task as usize]);
            let near = std::iter::from_fn(|| {
                let &(before, next) = links.get(list.0 as usize)?;
                list.0 = next;
                Some(before)
            });
            if let Some(before) = near.chain(rest.copied()).find(|&it| !seen[it as usize]) {
                seen[before as usize] = true;
                stack.push((before, backward.successors(before).iter()));
                continue;
            }
            order.push(task);
            stack.pop();
            supplied.extend(backward.successors(task).is_empty().then_some(task));
            while let Some(before) = supplied.pop() {
                if forward.successors(before).is_empty() {
                    near_goals.push_front(before);
                }
                forward.release(before, &mut lacking, &mut supplied);
            }
            spreading.extend((!reached[task as usize]).then_some(task));
            while let Some(before) = spreading.pop_front() {
                near_goals.extend(forward.successors(before).is_empty().then_some(before));
                for &after in forward.successors(before) {
                    let (first, last) = &mut reached_from[after as usize];
                    let link = links.len() as u32;
                    *if *first == NONE { first } else { &mut links[*last as usize].1 } = link;
                    *last = link;
                    links.push((before, NONE));
                    if !std::mem::replace(&mut reached[after as usize], true) {
                        spreading.push_back(after);
                    }
                }
            }
        }
    }
    order
}

/// Wants the successors of whatever has run, and works towards the wanted task nearest the
/// sources. So all readers of a result run together, even if they serve different goals.
pub fn shallowest_first(
    problem: &Problem,
    backward: &Dag,
    goals: impl Iterator<Item = u32>,
) -> Vec<u32> {
    let Problem { forward, program, .. } = problem;
    let count = program.len();
    let mut depths = vec![0_u32; count];
    for &task in program {
        let above = backward.successors(task).iter().map(|&it| depths[it as usize] + 1);
        depths[task as usize] = above.max().unwrap_or(0);
    }
    let (mut wanted, mut passed) = (vec![false; count], vec![0_u32; count]);
    let (mut order, mut queue) = (Vec::with_capacity(count), BinaryHeap::new());
    let mut want = |task: u32, queue: &mut BinaryHeap<_>| {
        let new = !std::mem::replace(&mut wanted[task as usize], true);
        if new {
            queue.push(Reverse(u64::from(depths[task as usize]) << 32 | u64::from(task)));
        }
        new
    };
    for goal in goals {
        want(goal, &mut queue);
        // A predecessor is shallower, so one that was wanted before has run by now.
        while let Some(task) = queue.peek().map(|it| it.0 as u32) {
            let rest = &backward.successors(task)[passed[task as usize] as usize..];
            if let Some(at) = rest.iter().position(|&before| want(before, &mut queue)) {
                passed[task as usize] += at as u32 + 1;
            } else {
                queue.pop();
                order.push(task);
                for &after in forward.successors(task) {
                    want(after, &mut queue);
                }
            }
        }
    }
    order
}

/// Follows `order`, but runs a task as soon as that costs nothing. Neither the peak, which is at
/// most `ceiling`, nor the number of changes of engine rises.
pub fn hoist(
    mut walk: Walk,
    order: impl Iterator<Item = u32>,
    ceiling: i64,
    mixed: bool,
) -> Vec<u32> {
    for task in order {
        if !walk.is_done(task) {
            walk.run(task);
            walk.run_free_tasks(mixed.then(|| walk.problem.engine(task)), ceiling);
        }
    }
    walk.order
}
