//! The stream labels that a program gives its nodes.

use rustc_hash::FxHashMap;

use super::Origin;

/// Labels are kept by origin, which every pass preserves.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    names: Vec<String>,
    numbers: FxHashMap<String, u32>,
    by_origin: FxHashMap<Origin, u32>,
}

impl Labels {
    pub fn set(&mut self, origin: Origin, name: &str) {
        let number = *self.numbers.entry(name.to_owned()).or_insert_with(|| {
            self.names.push(name.to_owned());
            self.names.len() as u32 - 1
        });
        self.by_origin.insert(origin, number);
    }

    pub fn of(&self, origin: Origin) -> Option<u32> {
        self.by_origin.get(&origin).copied()
    }

    pub fn name(&self, label: u32) -> &str {
        &self.names[label as usize]
    }
}
