//! Finds structures by how their nodes are wired, whatever they are called.
//!
//! A structure is a tree of terms, matched from its result backwards with backtracking. The
//! recursion is over the terms, so its depth does not depend on the graph.

use crate::ir::{DType, Id};
use crate::model::{GraphId, Inference, Model, NodeId, Port, Result, Tensor, op};
use crate::ops::OpTable;

/// Terms name each other by their places in one list, whose last is the whole structure.
#[derive(Clone, Debug)]
pub enum Term {
    Any,
    /// A constant of one element that adds no axes to its user, and is this number if one is given.
    Number(Option<f64>),
    /// Output 0 of a node. With `is_open` it may have more inputs than are listed.
    Op {
        ops: Vec<String>,
        inputs: Vec<usize>,
        commutes: bool,
        is_open: bool,
    },
    /// The first that leads to a match.
    Either(Vec<usize>),
    /// Wherever one name stands, the value is the same.
    Named(String, usize),
}

#[derive(Clone, Debug, Default)]
pub struct Wired<'a> {
    /// Each before those that it reads, from the one that yields the result.
    pub nodes: Vec<NodeId>,
    pub values: Vec<(&'a str, Port)>,
    /// Whether nothing else reads its inner values, and its nodes have the same labels.
    pub is_closed: bool,
}

/// A term, the value that has to fit it, and the node that reads that value.
type Goal = (usize, Port, NodeId);

struct Search<'a> {
    model: &'a Model,
    types: &'a Inference,
    terms: &'a [Term],
    goals: Vec<Goal>,
    partial: Wired<'a>,
    best: Option<Wired<'a>>,
}

impl Model {
    /// For each node that yields the structure, its first closed match, or else its first. They
    /// come latest first, so a match precedes those inside it. Constants are left to be folded.
    pub fn find_wired<'a>(
        &'a self,
        top: GraphId,
        terms: &'a [Term],
        types: &'a Inference,
        table: &OpTable,
        poll: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<Wired<'a>>> {
        let mut search = Search {
            model: self,
            types,
            terms,
            goals: Vec::new(),
            partial: Wired::default(),
            best: None,
        };
        let Some(whole) = terms.len().checked_sub(1) else { return Ok(Vec::new()) };
        let (mut found, mut is_constant) = (Vec::new(), vec![false; self.id_limit()]);
        for (count, node) in self.all_nodes(top).enumerate() {
            if count % 4096 == 4095 {
                poll()?;
            }
            let is_known = |it: Option<Port>| it.is_some_and(|it| is_constant[it.node.index()]);
            if self.op(node) == op::CONST
                || (self.inputs(node).len() > 0
                    && self.inputs(node).all(is_known)
                    && self.subgraphs(node).is_empty()
                    && !self.has_own_effects(node, table))
            {
                is_constant[node.index()] = true;
            } else {
                search.all(&[(whole, node.port(0), node)]);
                found.extend(search.best.take());
            }
        }
        found.reverse();
        Ok(found)
    }
}

impl Search<'_> {
    /// Tries these goals, the last first, and then those that were pending. True ends the search.
    /// Like [`Self::next`], it leaves the goals and the partial match as they were.
    fn all(&mut self, goals: &[Goal]) -> bool {
        self.goals.extend(goals);
        let is_done = self.next();
        self.goals.truncate(self.goals.len() - goals.len());
        is_done
    }

    fn next(&mut self) -> bool {
        let Some(goal) = self.goals.pop() else { return self.finish() };
        let is_done = self.meet(goal);
        self.goals.push(goal);
        is_done
    }

    fn meet(&mut self, (term, port, user): Goal) -> bool {
        match &self.terms[term] {
            Term::Any => self.next(),
            Term::Number(wanted) => self.is_number(port, user, *wanted) && self.next(),
            Term::Either(choices) => choices.iter().any(|&it| self.all(&[(it, port, user)])),
            Term::Named(name, inner) => {
                if let Some(bound) = self.partial.values.iter().find(|it| it.0 == name) {
                    return bound.1 == port && self.next();
                }
                self.partial.values.push((name, port));
                let is_done = self.all(&[(*inner, port, user)]);
                self.partial.values.pop();
                is_done
            }
            Term::Op { ops, inputs, commutes, is_open } => {
                let (model, node) = (self.model, port.node);
                let count = model.inputs(node).len();
                if port.index != 0
                    || !(count == inputs.len() || (*is_open && count > inputs.len()))
                    || !ops.iter().any(|it| it == model.op(node))
                    || model.graph_of(node) != model.graph_of(user)
                {
                    return false;
                }
                let goal = |(at, &term)| Some((term, model.input(node, at)?, node));
                let goals: Option<Vec<_>> = inputs.iter().enumerate().rev().map(goal).collect();
                let Some(goals) = goals else { return false };
                self.partial.nodes.push(node);
                let is_done = self.all(&goals)
                    || matches!(goals[..], [b, a] if *commutes
                        && a.1 != b.1
                        && self.all(&[(b.0, a.1, node), (a.0, b.1, node)]));
                self.partial.nodes.pop();
                is_done
            }
        }
    }

    fn finish(&mut self) -> bool {
        let (model, Wired { nodes, values, .. }) = (self.model, &self.partial);
        let Some((&root, inner)) = nodes.split_first() else { return false };
        let is_closed = inner.iter().all(|&node| {
            model.differing_label(root, node).is_none()
                && model
                    .uses(node)
                    .all(|it| it.target.is_control() || nodes.contains(&it.target.node))
                && !values.iter().any(|&(name, it)| it.node == node && self.is_operand(name))
        });
        if is_closed || self.best.is_none() {
            let is_last = |(at, it): &(usize, &NodeId)| !nodes[at + 1..].contains(it);
            let nodes = nodes.iter().enumerate().filter(is_last).map(|it| *it.1).collect();
            self.best = Some(Wired { nodes, values: values.clone(), is_closed });
        }
        is_closed
    }

    /// Whether the name stands for a value from outside.
    fn is_operand(&self, name: &str) -> bool {
        self.terms.iter().any(|term| {
            matches!(term, Term::Named(it, inner) if it == name && matches!(self.terms[*inner], Term::Any))
        })
    }

    fn is_number(&self, port: Port, user: NodeId, wanted: Option<f64>) -> bool {
        let Some(tensor) = self.model.constant(port.node) else { return false };
        let rank = Some(tensor.shape.len());
        let has_axes = |it: Port| it != port && self.types.rank(it) >= rank;
        // The constants of a formula may have been rounded once or twice.
        let is_single = self.types.known(user.port(0)).dtype == Some(DType::Float32);
        let epsilon = if is_single { f32::EPSILON.into() } else { f64::EPSILON };
        let is_near = |found: f64, wanted: f64| {
            found == wanted
                || (wanted.is_finite()
                    && (2.0 * wanted).fract() != 0.0
                    && (found - wanted).abs() <= epsilon * wanted.abs())
        };
        tensor.shape.iter().all(|&extent| extent == 1)
            && (tensor.shape.is_empty() || self.model.inputs(user).flatten().any(has_axes))
            && wanted.is_none_or(|wanted| number(tensor).is_some_and(|it| is_near(it, wanted)))
    }
}

fn number(tensor: &Tensor) -> Option<f64> {
    let bytes = &*tensor.data;
    Some(match tensor.dtype {
        DType::Float32 => f32::from_ne_bytes(bytes.try_into().ok()?).into(),
        DType::Float64 => f64::from_ne_bytes(bytes.try_into().ok()?),
        DType::Int32 => i32::from_ne_bytes(bytes.try_into().ok()?).into(),
        DType::Int64 => i64::from_ne_bytes(bytes.try_into().ok()?) as f64,
        _ => return None,
    })
}
