//! A list of numbers for each key, all in one allocation.

use std::ops::{Index, IndexMut};

#[derive(Clone, Debug)]
pub struct Lists {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Lists {
    /// No lists yet, but room for so many keys and items.
    pub fn with_capacity(keys: usize, items: usize) -> Self {
        let mut starts = Vec::with_capacity(keys + 1);
        starts.push(0);
        Self { starts, items: Vec::with_capacity(items) }
    }

    /// Adds the list of the next key.
    #[inline]
    pub fn push(&mut self, items: impl IntoIterator<Item = u32>) {
        items.into_iter().for_each(|item| self.items.push(item));
        self.starts.push(self.items.len() as u32);
    }

    /// Takes back the last list.
    pub fn pop(&mut self) {
        self.starts.pop();
        self.items.truncate(self.starts[self.keys()] as usize);
    }

    pub fn map_items(mut self, change: impl Fn(u32) -> u32) -> Self {
        self.items.iter_mut().for_each(|item| *item = change(*item));
        self
    }

    /// Groups `(key, item)` pairs by their key, which is below `keys`. Items keep their order.
    pub fn new(keys: usize, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        // Counts sit two places up and cursors one, so that filling leaves each start in place.
        let mut starts = vec![0_u32; keys + 2];
        pairs.clone().for_each(|(key, _)| starts[key as usize + 2] += 1);
        for key in 2..starts.len() {
            starts[key] += starts[key - 1];
        }
        let mut items = vec![0; starts[keys + 1] as usize];
        pairs.for_each(|(key, item)| {
            let cursor = &mut starts[key as usize + 1];
            items[*cursor as usize] = item;
            *cursor += 1;
        });
        starts.pop();
        Self { starts, items }
    }

    #[inline]
    pub fn keys(&self) -> usize {
        self.starts.len() - 1
    }

    /// The items of all the lists.
    pub fn items(&self) -> &[u32] {
        &self.items
    }

    pub fn pairs(&self) -> impl Iterator<Item = (u32, u32)> + Clone {
        (0..self.keys() as u32).flat_map(|key| self[key].iter().map(move |&item| (key, item)))
    }

    /// For each item, which is below `items`, the keys that list it, in ascending order.
    pub fn transposed(&self, items: usize) -> Self {
        Self::new(items, self.pairs().map(|(key, item)| (item, key)))
    }

    /// Puts each list in ascending order, without repeats.
    pub fn into_sets(mut self) -> Self {
        let mut kept = 0;
        for key in 0..self.keys() {
            let range = self.starts[key] as usize..self.starts[key + 1] as usize;
            self.items[range.clone()].sort_unstable();
            let start = kept;
            for at in range {
                if kept == start || self.items[kept - 1] != self.items[at] {
                    self.items[kept] = self.items[at];
                    kept += 1;
                }
            }
            self.starts[key] = start as u32;
        }
        let keys = self.keys();
        self.starts[keys] = kept as u32;
        self.items.truncate(kept);
        self
    }
}

impl Index<u32> for Lists {
    type Output = [u32];

    #[inline]
    fn index(&self, key: u32) -> &[u32] {
        &self.items[self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize]
    }
}

impl IndexMut<u32> for Lists {
    #[inline]
    fn index_mut(&mut self, key: u32) -> &mut [u32] {
        &mut self.items[self.starts[key as usize] as usize..self.starts[key as usize + 1] as usize]
    }
}
