//! Greedy by size: each block in turn goes into a gap among those placed before it.

use super::{Problem, Watch};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    /// The lowest gap that is large enough.
    First,
    /// The smallest gap that is large enough, and the lowest of those.
    Best,
}

#[derive(Clone, Copy)]
struct Placed {
    offset: i64,
    top: i64,
    start: u32,
    end: u32,
}

/// Time is cut into eras of at least two mean lifetimes, so that most blocks are in one or two.
fn era_bits(problem: &Problem) -> u32 {
    (2 * problem.cells() / problem.blocks.len() as u64).max(4).next_power_of_two().ilog2()
}

/// About how many placed blocks one run looks at.
pub(super) fn work(problem: &Problem) -> u64 {
    let bits = era_bits(problem);
    let mut counts = vec![0_u64; (problem.loads.len() >> bits) + 1];
    for block in &problem.blocks {
        (block.start >> bits..=(block.end - 1) >> bits).for_each(|era| counts[era as usize] += 1);
    }
    counts.iter().map(|count| count * count / 2).sum()
}

pub(super) fn place(
    problem: &Problem,
    order: &[usize],
    fit: Fit,
    ceiling: i64,
    watch: &Watch,
) -> Option<Vec<i64>> {
    let bits = era_bits(problem);
    // Each era lists its blocks by offset.
    let mut eras: Vec<Vec<Placed>> = vec![Vec::new(); (problem.loads.len() >> bits) + 1];
    let mut offsets = vec![0; order.len()];
    let mut taken = Vec::new();
    for &number in order {
        let block = problem.blocks[number];
        let eras = &mut eras[(block.start >> bits) as usize..=((block.end - 1) >> bits) as usize];
        taken.clear();
        for era in eras.iter() {
            watch.spend(16 + era.len())?;
            add_runs(&mut taken, era, block.start, block.end, block.size);
        }
        // The stable sort merges the eras, which are sorted already.
        taken.sort_by_key(|&(offset, _)| offset);

        let (mut top, mut best) = (0, None);
        for &(offset, end) in &taken {
            let gap = offset - top;
            if gap >= block.size && best.is_none_or(|(smallest, _)| gap < smallest) {
                best = Some((gap, top));
                if fit == Fit::First {
                    break;
                }
            }
            top = end.max(top);
        }
        let offset = best.map_or(top, |(_, offset)| offset);
        let placed =
            Placed { offset, top: offset + block.size, start: block.start, end: block.end };
        if placed.top >= ceiling {
            return None;
        }
        offsets[number] = offset;
        for era in eras {
            era.insert(era.partition_point(|it| it.offset <= offset), placed);
        }
    }
    Some(offsets)
}

/// Adds the bytes of the era that are taken in `start..end`, bridging gaps of less than `size`.
fn add_runs(taken: &mut Vec<(i64, i64)>, era: &[Placed], start: u32, end: u32, size: i64) {
    let (mut bottom, mut top) = (0, 0);
    for it in era {
        // A mask, since a branch on this could not be predicted.
        let live = -i64::from((it.start < end) & (start < it.end));
        if (it.offset & live) - top >= size {
            taken.push((bottom, top));
            bottom = it.offset;
        }
        top = top.max(it.top & live);
    }
    taken.push((bottom, top));
}
