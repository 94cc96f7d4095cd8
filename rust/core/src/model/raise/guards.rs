//! Works out under which predicates each node is live.

use rustc_hash::{FxHashMap, FxHashSet};

use super::GROUP;
use super::frames::{Frame, Member, awaited, loop_inputs};
use crate::limits::MOST_NESTING;
use crate::model::error::invalid;
use crate::model::{Attribute, Model, NodeId, Port, Result, op};

/// A predicate has one side of its switches open.
#[derive(Clone, Copy, Debug)]
pub struct Literal {
    /// A predicate ranks after all that guard it, so Ifs can nest in the order of rank.
    rank: usize,
    pub predicate: Port,
    pub side: bool,
    pub group: i64,
}

/// Literals on distinct predicates, by rank. `None` for what is never live.
pub type Guard = Option<Vec<Literal>>;

pub struct Guards<'a> {
    model: &'a Model,
    /// Each reading of these may give another value.
    changing: FxHashSet<NodeId>,
    of_nodes: FxHashMap<NodeId, Guard>,
    /// The literal that the true output of each Switch adds.
    of_switches: FxHashMap<NodeId, Literal>,
    ranks: FxHashMap<NodeId, usize>,
    /// For the nodes that only pass a value on: where it comes from, and the same looking through
    /// `identity` as well.
    origins: FxHashMap<NodeId, [Port; 2]>,
}

impl<'a> Guards<'a> {
    pub fn new(model: &'a Model, changing: FxHashSet<NodeId>) -> Self {
        let (of_nodes, of_switches, ranks, origins) = Default::default();
        Self { model, changing, of_nodes, of_switches, ranks, origins }
    }

    /// The port whose value this one has, when Switches, Enters and the like are bypassed.
    pub fn origin(&self, port: Port) -> Port {
        self.origins.get(&port.node).map_or(port, |origins| origins[0])
    }

    fn predicate(&self, port: Port) -> Port {
        self.origins.get(&port.node).map_or(port, |origins| origins[1])
    }

    pub fn of_node(&self, node: NodeId) -> &Guard {
        &self.of_nodes[&node]
    }

    /// The guard of a value, to a reader in the graph of `reader`.
    pub fn of_port(&self, port: Port, reader: NodeId) -> Guard {
        if self.model.graph_of(port.node) != self.model.graph_of(reader) {
            return Some(Vec::new());
        }
        let literal = self.of_switches.get(&port.node).filter(|_| !port.is_control());
        let added = literal.map(|&literal| Literal { side: port.index == 1, ..literal });
        both(self.of_node(port.node), &Some(added.into_iter().collect()))
    }

    /// Goes through a frame and those inside it. The frame as a whole runs under `base`.
    pub fn find(&mut self, frames: &[Frame], frame: &Frame, base: &Guard) -> Result<()> {
        for &member in &frame.members {
            match member {
                Member::Node(node) => self.visit(node, frame, base)?,
                Member::Loop(inner) => {
                    let inputs = frames[inner].enters.iter().map(|&enter| self.of_inputs(enter));
                    let base = both(base, &all(inputs));
                    self.find(frames, &frames[inner], &base)?;
                    self.close(&frames[inner], &base)?;
                }
            }
        }
        Ok(())
    }

    pub fn of_inputs(&self, node: NodeId) -> Guard {
        let inputs = awaited(self.model, node).map(|edge| self.of_port(edge.source, node));
        all(inputs)
    }

    fn visit(&mut self, node: NodeId, frame: &Frame, base: &Guard) -> Result<()> {
        let model = self.model;
        let guard = match model.op(node) {
            op::ENTER => base.clone(),
            op::MERGE if loop_inputs(model, node).is_some() => base.clone(),
            op::MERGE => self.merged(node)?,
            _ => self.of_inputs(node),
        };
        if guard.as_ref().is_some_and(|literals| literals.len() > MOST_NESTING) {
            let node = model.describe(node);
            return invalid(format!("{node} depends on more than {MOST_NESTING} predicates"));
        }
        if guard.as_ref().is_none_or(|it| !it.is_empty()) && model.op(node) == op::DATA {
            return invalid(format!("{} is an input, but may be dead", model.describe(node)));
        }
        if frame.condition == Some(node) && !is_same(&guard, base) {
            return invalid(format!("{} depends on a Switch in its loop", model.describe(node)));
        }
        self.of_nodes.insert(node, guard);
        let next = self.ranks.len();
        self.ranks.entry(node).or_insert(next);
        self.note_origin(node)
    }

    fn note_origin(&mut self, node: NodeId) -> Result<()> {
        let (model, own) = (self.model, node.port(0));
        let input = |index| match model.input(node, index) {
            Some(port) => Ok(port),
            None => invalid(format!("input {index} of {} is not connected", model.describe(node))),
        };
        let origins = match model.op(node) {
            op::SWITCH | op::ENTER | op::EXIT | op::NEXT_ITERATION => {
                [self.origin(input(0)?), self.predicate(input(0)?)]
            }
            op::IDENTITY if !self.changing.contains(&self.origin(input(0)?).node) => {
                [own, self.predicate(input(0)?)]
            }
            _ => return Ok(()),
        };
        self.origins.insert(node, origins);
        if model.op(node) == op::SWITCH {
            let group = match model.attributes(node).get(GROUP) {
                None => 0,
                Some(Attribute::Int(group)) => *group,
                Some(_) => {
                    let node = model.describe(node);
                    return invalid(format!("the attribute '{GROUP}' of {node} must be an int"));
                }
            };
            let predicate = self.predicate(input(1)?);
            let rank = self.ranks[&predicate.node];
            self.of_switches.insert(node, Literal { rank, predicate, side: true, group });
        }
        Ok(())
    }

    /// The guard under which each input of a Merge is the one that it passes on.
    pub fn choices(&self, merge: NodeId) -> impl Iterator<Item = (Port, Guard)> {
        let controls = self.model.after(merge).into_iter().map(|it| self.of_port(it, merge));
        let controls = all(controls);
        let inputs = self.model.inputs(merge).flatten();
        inputs.map(move |port| (port, both(&self.of_port(port, merge), &controls)))
    }

    /// What the inputs' guards share. The rest must make exactly one of them live.
    fn merged(&self, merge: NodeId) -> Result<Guard> {
        let model = self.model;
        let live: Vec<_> = self.choices(merge).filter_map(|(port, it)| Some((port, it?))).collect();
        let Some((_, first)) = live.first() else { return Ok(None) };
        let opposed = |a: &[Literal], b: &[Literal]| {
            a.iter().any(|it| side_of(b, it.predicate) == Some(!it.side))
        };
        for (count, (port, guard)) in live.iter().enumerate() {
            if let Some((other, _)) = live[..count].iter().find(|it| !opposed(&it.1, guard)) {
                let [merge, a, b] = [merge, other.node, port.node].map(|it| model.describe(it));
                return invalid(format!("{merge} takes {a} and {b}, which can be live together"));
            }
        }
        let is_shared = |it: &&Literal| {
            live.iter().all(|other| side_of(&other.1, it.predicate) == Some(it.side))
        };
        let shared: Vec<Literal> = first.iter().filter(is_shared).copied().collect();
        // Exclusive cases cover everything exactly if their shares add up to one.
        let share = |guard: &[Literal]| (1_u128 << 127) >> (guard.len() - shared.len()).min(127);
        if live.iter().map(|(_, guard)| share(guard)).sum::<u128>() != 1 << 127 {
            let merge = model.describe(merge);
            return invalid(format!("{merge} lacks an input for some outcome of its predicates"));
        }
        Ok(Some(shared))
    }

    /// Checks the ends of a loop, and puts its results under the loop's own guard.
    fn close(&mut self, frame: &Frame, base: &Guard) -> Result<()> {
        let model = self.model;
        for &member in &frame.members {
            let (Member::Node(node), Some(condition)) = (member, frame.condition) else { continue };
            let side = match model.op(node) {
                op::NEXT_ITERATION => true,
                op::EXIT => false,
                _ => continue,
            };
            let literal = Literal {
                rank: self.ranks[&condition],
                predicate: condition.port(0),
                side,
                group: 0,
            };
            if !is_same(self.of_node(node), &both(base, &Some(vec![literal]))) {
                return invalid(format!(
                    "{} must be live exactly when {} is {side}",
                    model.describe(node),
                    model.describe(condition)
                ));
            }
            if !side {
                self.of_nodes.insert(node, base.clone());
            }
        }
        Ok(())
    }
}

pub fn side_of(literals: &[Literal], predicate: Port) -> Option<bool> {
    literals.iter().find(|it| it.predicate == predicate).map(|it| it.side)
}

fn is_same(a: &Guard, b: &Guard) -> bool {
    let meaning = |guard: &Guard| {
        guard.as_ref().map(|all| all.iter().map(|it| (it.predicate, it.side)).collect::<Vec<_>>())
    };
    meaning(a) == meaning(b)
}

fn all(mut guards: impl Iterator<Item = Guard>) -> Guard {
    guards.try_fold(Vec::new(), |all, guard| both(&Some(all), &guard))
}

/// A node that uses Switches of several groups joins the highest.
fn both(a: &Guard, b: &Guard) -> Guard {
    let mut literals = a.clone()?;
    for new in b.as_ref()? {
        let key = |it: &Literal| (it.rank, it.predicate);
        match literals.binary_search_by_key(&key(new), key) {
            Err(at) => literals.insert(at, *new),
            Ok(at) if literals[at].side != new.side => return None,
            Ok(at) => literals[at].group = literals[at].group.max(new.group),
        }
    }
    Some(literals)
}
