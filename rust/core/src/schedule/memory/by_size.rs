//! Places the largest slots first, each in the tightest hole among those it may meet. Quadratic.

use super::spans::Spans;

/// The offset of each of `members`.
pub fn place(spans: &Spans, members: &[u32]) -> Vec<i64> {
    let mut queue: Vec<usize> = (0..members.len()).collect();
    queue.sort_by_key(|&at| {
        let slot = spans.slots.slots[members[at] as usize];
        (std::cmp::Reverse(slot.bytes), slot.lower)
    });
    let mut offsets = vec![0; members.len()];
    let mut placed: Vec<(i64, u32)> = Vec::new();
    for at in queue {
        let (slot, bytes) = (members[at], spans.bytes(members[at]));
        let (mut top, mut tightest) = (0, None);
        for &(offset, other) in &placed {
            let end = offset + spans.bytes(other);
            if end <= top || spans.precedes(other, slot) || spans.precedes(slot, other) {
                continue;
            }
            if offset - top >= bytes && tightest.is_none_or(|(room, _)| offset - top < room) {
                tightest = Some((offset - top, top));
            }
            top = end;
        }
        offsets[at] = tightest.map_or(top, |(_, offset)| offset);
        placed.insert(placed.partition_point(|it| it.0 <= offsets[at]), (offsets[at], slot));
    }
    offsets
}
