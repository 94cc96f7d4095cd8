//! Finds scopes by what they hold. Each pattern takes one sweep over the tree.

use super::ScopeTree;
use crate::model::{Attribute, Model};

/// With a step of 0, exactly `num`. Otherwise at least one, and `num` modulo the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub num: usize,
    pub step: usize,
}

impl Count {
    fn admits(self, count: usize) -> bool {
        if self.step == 0 { count == self.num } else { count > 0 && count % self.step == self.num }
    }
}

/// A scope must have all the features. An empty string asks for nothing.
#[derive(Clone, Debug, Default)]
pub struct Pattern {
    /// What its matches are stamped with.
    pub sub_type: String,
    /// Of the nodes at any depth.
    pub ops: Vec<(String, Count)>,
    /// An op, and a key and value that one of the scope's own nodes of that op has.
    pub attributes: Vec<(String, String, Attribute)>,
    /// Of the stamps on the scopes below.
    pub sub_types: Vec<(String, Count)>,
    /// The whole last name.
    pub suffix: String,
    /// A part of the last name of a scope below.
    pub mask: String,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Matches<'a> {
    /// What the last batch of some alternative has found, in preorder.
    pub scopes: Vec<usize>,
    /// The sub types of those and of the scopes below them, in preorder.
    pub stamps: Vec<(usize, &'a str)>,
}

type Stamps<'a> = Vec<Option<&'a str>>;

impl ScopeTree {
    /// Each alternative is a sequence of batches of patterns. It ends at a batch that finds
    /// nothing, and its later batches see the stamps of the earlier ones. Only scopes below `top`
    /// are tried.
    pub fn matches<'a>(
        &self,
        model: &Model,
        top: usize,
        alternatives: &'a [Vec<Vec<Pattern>>],
    ) -> Matches<'a> {
        let mut scopes = Vec::new();
        let mut kept: Stamps = vec![None; self.scope_count()];
        for batches in alternatives {
            let mut stamps: Stamps = vec![None; self.scope_count()];
            let mut found = Vec::new();
            for batch in batches {
                found =
                    batch.iter().flat_map(|it| self.stamp(model, top, it, &mut stamps)).collect();
                if found.is_empty() {
                    break;
                }
            }
            for &scope in &found {
                (scope..self.below(scope).end).for_each(|it| kept[it] = kept[it].or(stamps[it]));
            }
            scopes.append(&mut found);
        }
        scopes.sort_unstable();
        scopes.dedup();
        let stamps = kept.into_iter().enumerate().filter_map(|(at, it)| Some((at, it?))).collect();
        Matches { scopes, stamps }
    }

    /// Stamps and returns the outermost scopes that fit.
    fn stamp<'a>(
        &self,
        model: &Model,
        top: usize,
        pattern: &'a Pattern,
        stamps: &mut Stamps<'a>,
    ) -> Vec<usize> {
        let masked = self.tally(|it| self.last_name(it).contains(&pattern.mask));
        let stamped: Vec<_> = (pattern.sub_types.iter())
            .map(|(name, count)| (self.tally(|it| stamps[it] == Some(name)), count))
            .collect();
        let fits = |scope: usize| {
            let below = |tally: &[usize]| tally[self.below(scope).end] - tally[scope + 1];
            (pattern.suffix.is_empty() || self.last_name(scope) == pattern.suffix)
                && (pattern.mask.is_empty() || below(&masked) > 0)
                && stamped.iter().all(|(tally, count)| count.admits(below(tally)))
                && pattern.ops.iter().all(|(op, count)| count.admits(self.count(scope, op)))
                && pattern.attributes.iter().all(|it| self.has_attribute(model, scope, it))
        };
        let (mut found, mut scope) = (Vec::new(), top + 1);
        while scope < self.below(top).end {
            if fits(scope) {
                found.push(scope);
                stamps[scope] = Some(&pattern.sub_type);
                scope = self.below(scope).end;
            } else {
                scope += 1;
            }
        }
        found
    }

    /// For each number, how many scopes before it pass the test.
    fn tally(&self, test: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut totals = vec![0; self.scope_count() + 1];
        (0..self.scope_count()).for_each(|it| totals[it + 1] = totals[it] + usize::from(test(it)));
        totals
    }

    /// The search ends at a node of the op that lacks the key.
    fn has_attribute(
        &self,
        model: &Model,
        scope: usize,
        (op, key, wanted): &(String, String, Attribute),
    ) -> bool {
        let nodes = self.nodes(scope).iter().filter(|&&it| model.holds(it) && model.op(it) == op);
        nodes.map_while(|&it| model.attributes(it).get(key)).any(|found| match (found, wanted) {
            // Model files hold floats in single precision.
            (Attribute::Float(a), Attribute::Float(b)) => a == b || *a == f64::from(*b as f32),
            _ => found == wanted,
        })
    }
}
