//! The clusters next to one cluster, each with whether all edges to it may be contracted.
//!
//! Most clusters have a handful, which lie inline, so that a search follows no pointers.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Past this many, looking through a list is slower than hashing.
const FEW: usize = 32;

#[derive(Clone)]
pub enum Neighbours {
    Few(SmallVec<[(u32, bool); 3]>),
    Many(Box<FxHashMap<u32, bool>>),
}

impl Default for Neighbours {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl Neighbours {
    pub fn len(&self) -> usize {
        match self {
            Self::Few(list) => list.len(),
            Self::Many(map) => map.len(),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (usize, bool)> {
        let (list, map) = match self {
            Self::Few(list) => (list.as_slice(), None),
            Self::Many(map) => (&[][..], Some(map.iter().map(|(&key, &flag)| (key, flag)))),
        };
        list.iter().copied().chain(map.into_iter().flatten()).map(|(key, it)| (key as usize, it))
    }

    pub fn clusters(&self) -> impl Iterator<Item = usize> {
        self.entries().map(|(cluster, _)| cluster)
    }

    /// Whether the edges to the cluster may be contracted, if there are any.
    pub fn get(&self, cluster: usize) -> Option<bool> {
        let key = cluster as u32;
        match self {
            Self::Few(list) => list.iter().find(|entry| entry.0 == key).map(|entry| entry.1),
            Self::Many(map) => map.get(&key).copied(),
        }
    }

    pub fn add(&mut self, cluster: usize, contractible: bool) {
        let key = u32::try_from(cluster).expect("a graph has fewer than 2^32 nodes");
        match self {
            Self::Many(map) => *map.entry(key).or_insert(true) &= contractible,
            Self::Few(list) => {
                match list.iter_mut().find(|entry| entry.0 == key) {
                    Some(entry) => entry.1 &= contractible,
                    None => list.push((key, contractible)),
                }
                if list.len() > FEW {
                    *self = Self::Many(Box::new(list.iter().copied().collect()));
                }
            }
        }
    }

    pub fn remove(&mut self, cluster: usize) {
        match self {
            Self::Few(list) => list.retain(|entry| entry.0 as usize != cluster),
            Self::Many(map) => _ = map.remove(&(cluster as u32)),
        }
    }
}
