//! The edges that make a layout safe when it was packed for one particular run.

use std::collections::BTreeMap;

use super::spans::Spans;
use crate::schedule::problem::Problem;

/// Past this many last users, only a slot's first heir waits for them all and the others wait for
/// that heir, which keeps the number of edges linear.
const DIRECT_WAITS: usize = 16;

/// Puts each of `members` after the slots that held its bytes before it.
pub fn for_reuse(spans: &Spans, members: &[u32], offsets: &[i64], edges: &mut Vec<(u32, u32)>) {
    let mut births = members.to_vec();
    births.sort_by_key(|&slot| spans.slots.slots[slot as usize].lower);
    // The end of each stretch of bytes, and the slot that held it last, by its start.
    let mut holders: BTreeMap<i64, (i64, u32)> = BTreeMap::new();
    let mut first_heirs = BTreeMap::new();
    for slot in births {
        let start = offsets[slot as usize];
        let end = start + spans.bytes(slot);
        let firsts = &spans.firsts[slot];
        let known = edges.len();
        while let Some((&from, &(to, old))) =
            holders.range(..end).next_back().filter(|(_, holder)| holder.0 > start)
        {
            holders.remove(&from);
            holders.extend((from < start).then_some((from, (start, old))));
            holders.extend((to > end).then_some((end, (to, old))));
            let lasts = &spans.lasts[old];
            if let Some(&heir) = first_heirs.get(&old) {
                edges.push((heir, firsts[0]));
            } else {
                edges.extend(lasts.iter().map(|&last| (last, firsts[0])));
                first_heirs.extend((lasts.len() > DIRECT_WAITS).then_some((old, firsts[0])));
            }
        }
        if edges.len() > known {
            edges.extend(firsts[1..].iter().map(|&other| (firsts[0], other)));
        }
        holders.insert(start, (end, slot));
    }
}

/// Puts each task that works in place between the other users of its two blocks.
pub fn for_overwrites(problem: &Problem, spans: &Spans, edges: &mut Vec<(u32, u32)>) {
    for overwrite in &spans.slots.overwrites {
        edges.extend(problem.users[overwrite.input].iter().map(|&it| (it, overwrite.task)));
        edges.extend(problem.users[overwrite.output].iter().map(|&it| (overwrite.task, it)));
    }
}
