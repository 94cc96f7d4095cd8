//! An order that keeps the items of one kind together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::schedule::dag::{Cycle, Dag, Sort};

/// A topological order. Items without a kind go as soon as they can, which leaves more of the
/// others ready at once. A kind that has its turn keeps it until none of its items is ready.
/// Otherwise the lowest number goes first.
pub fn sweep<K: Copy + Ord>(kinds: &[Option<K>], edges: &[(u32, u32)]) -> Result<Vec<u32>, Cycle> {
    let dag = Dag::new(kinds.len(), edges.iter().copied());
    let mut waiting = dag.in_degrees();
    let mut queues: BTreeMap<Option<K>, BinaryHeap<Reverse<u32>>> = BTreeMap::new();
    // Every item that has become ready, whether or not it has gone since.
    let mut next_turns = BinaryHeap::new();
    let mut released: Vec<u32> =
        (0..).zip(&waiting).filter(|it| *it.1 == 0).map(|it| it.0).collect();
    let mut gone = vec![false; kinds.len()];
    let (mut order, mut turn) = (Vec::with_capacity(kinds.len()), None);
    loop {
        for item in released.drain(..) {
            let kind = kinds[item as usize];
            queues.entry(kind).or_default().push(Reverse(item));
            next_turns.push(Reverse((kind.is_some(), item)));
        }
        if let Some(Reverse(item)) = queues.get_mut(&turn).and_then(BinaryHeap::pop) {
            gone[item as usize] = true;
            order.push(item);
            for &successor in dag.successors(item) {
                waiting[successor as usize] -= 1;
                released.extend((waiting[successor as usize] == 0).then_some(successor));
            }
            continue;
        }
        let mut candidates = std::iter::from_fn(|| next_turns.pop()).map(|Reverse((_, item))| item);
        match candidates.find(|&item| !gone[item as usize]) {
            Some(item) => turn = kinds[item as usize],
            None if order.len() == kinds.len() => return Ok(order),
            // Items are left over only if there is a cycle, which any sort can name.
            None => return dag.sort(Sort::Dfs),
        }
    }
}
