//! The form in which the strategies see the lifetimes.

use super::Lifetime;

/// A block that is live in the sections `start..end`, and has a positive size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub start: u32,
    pub end: u32,
    /// Rounded up to the alignment, so every sum of sizes is an aligned offset.
    pub size: i64,
    /// Its place in the caller's list.
    pub source: u32,
}

impl Block {
    pub fn span(&self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn length(&self) -> u32 {
        self.end - self.start
    }

    pub fn area(&self) -> f64 {
        f64::from(self.length()) * self.size as f64
    }
}

/// Time is cut into sections, one for each largest set of blocks that are live together.
pub(super) struct Problem {
    /// In the caller's order, without those that are empty or never live.
    pub blocks: Vec<Block>,
    /// The bytes live in each section.
    pub loads: Vec<i64>,
    pub lower_bound: i64,
}

impl Problem {
    pub fn new(lifetimes: &[Lifetime], alignment: i64) -> Self {
        let (mut blocks, mut births, mut deaths) = (Vec::new(), Vec::new(), Vec::new());
        for (source, it) in
            (0..).zip(lifetimes).filter(|(_, it)| it.lower < it.upper && it.bytes > 0)
        {
            births.push((it.lower, blocks.len()));
            deaths.push((it.upper, blocks.len()));
            let size = (it.bytes + (alignment - 1)) / alignment * alignment;
            blocks.push(Block { start: 0, end: 0, size, source });
        }
        births.sort_unstable_by_key(|&(time, _)| time);
        deaths.sort_unstable_by_key(|&(time, _)| time);

        let mut births = births.into_iter().peekable();
        let (mut loads, mut live) = (Vec::new(), 0);
        for (time, dead) in deaths {
            let before = live;
            while let Some((_, born)) = births.next_if(|&(birth, _)| birth < time) {
                blocks[born].start = loads.len() as u32;
                live += blocks[born].size;
            }
            if live > before {
                loads.push(live);
            }
            blocks[dead].end = loads.len() as u32;
            live -= blocks[dead].size;
        }
        Self { blocks, lower_bound: loads.iter().copied().max().unwrap_or(0), loads }
    }

    /// Ties keep the caller's order.
    pub fn ordered_by<K: Ord>(&self, key: impl Fn(&Block) -> K) -> Vec<usize> {
        let mut keyed: Vec<(K, u32)> = self.blocks.iter().map(key).zip(0..).collect();
        keyed.sort_unstable();
        keyed.into_iter().map(|(_, block)| block as usize).collect()
    }

    pub fn height(&self, offsets: &[i64]) -> i64 {
        self.blocks
            .iter()
            .zip(offsets)
            .map(|(block, offset)| offset + block.size)
            .max()
            .unwrap_or(0)
    }

    /// The sum of all lengths, which is also that of the numbers of blocks in each section.
    pub fn cells(&self) -> u64 {
        self.blocks.iter().map(|block| u64::from(block.length())).sum()
    }
}
