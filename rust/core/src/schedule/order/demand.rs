//! Orders that start a task only when a goal needs it.

use super::walk::Walk;
use crate::schedule::dag::Dag;

/// Each task's predecessors, the one that needs the most room beyond its result first. On a tree
/// that is the best order that finishes one subtree before it starts the next.
pub fn hungriest_first(backward: &Dag, program: &[u32], born: &[i64]) -> Dag {
    let mut excess = vec![0_i64; program.len()];
    let mut edges = Vec::new();
    for &task in program {
        let start = edges.len();
        edges.extend(backward.successors(task).iter().map(|&before| (task, before)));
        edges[start..].sort_by_key(|&(_, before)| std::cmp::Reverse(excess[before as usize]));
        let (mut held, mut need) = (0_i64, 0);
        for &(_, before) in &edges[start..] {
            held = held.saturating_add(born[before as usize]);
            need = need.max(held.saturating_add(excess[before as usize]));
        }
        excess[task as usize] = held.max(need - born[task as usize]);
    }
    Dag::new(program.len(), edges.iter().copied())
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
