//! Where each value of the old model is in the new one, at the point that is being written.
//!
//! A region gets a result, and a loop a carried value, only when something asks for it.

use rustc_hash::FxHashMap;

use crate::model::{GraphId, Model, NewNode, NodeId, Port, Position, Result, op};

/// A position in `Values::definitions`.
type Value = usize;

#[derive(Clone, Copy)]
enum Definition {
    Known(Port),
    /// What each side of an If leaves, the true one first. A side where it is dead leaves nothing.
    Joined {
        node: NodeId,
        sides: [Option<Value>; 2],
    },
    /// A loop's value for `old`, in its body or after it.
    Carried {
        node: NodeId,
        old: Port,
        inside: bool,
    },
}

/// The ports that were given a value, in order, each with that value.
pub type Assignments = Vec<(Port, Value)>;

#[derive(Default)]
struct State {
    initial: Option<Value>,
    next: Option<Value>,
    /// Its position among the loop's inputs, and its Data node in the body.
    slot: Option<(u32, NodeId)>,
}

#[derive(Default)]
pub struct Values {
    definitions: Vec<Definition>,
    current: FxHashMap<Port, Value>,
    /// Each assignment with what it replaced, so that a region's can be taken back.
    journal: Vec<(Port, Option<Value>)>,
    states: FxHashMap<(NodeId, Port), State>,
    /// Carried values whose output in the body is still to be added, in the order of their slots.
    unfinished: Vec<(NodeId, Port)>,
}

impl Values {
    fn assign(&mut self, old: Port, value: Value) {
        self.journal.push((old, self.current.insert(old, value)));
    }

    pub fn define(&mut self, old: Port, new: Port) {
        self.assign_new(old, Definition::Known(new));
    }

    pub fn current(&self, old: Port) -> Option<Value> {
        self.current.get(&old).copied()
    }

    pub fn mark(&self) -> usize {
        self.journal.len()
    }

    /// The latest value of each port that was assigned since `mark`.
    pub fn since(&self, mark: usize) -> Assignments {
        let mut ports: Vec<Port> = self.journal[mark..].iter().map(|entry| entry.0).collect();
        ports.sort_unstable();
        ports.dedup();
        ports.into_iter().map(|old| (old, self.current[&old])).collect()
    }

    /// Takes back the assignments since `mark`, and returns them.
    pub fn rewind(&mut self, mark: usize) -> Assignments {
        let made = self.since(mark);
        for (old, before) in self.journal.split_off(mark).into_iter().rev() {
            match before {
                Some(value) => self.current.insert(old, value),
                None => self.current.remove(&old),
            };
        }
        made
    }

    /// Continues after an If whose sides made these assignments.
    pub fn join(&mut self, node: NodeId, made: [Assignments; 2]) {
        let mut joined = std::collections::BTreeMap::new();
        for (side, assignments) in made.into_iter().enumerate() {
            for (old, value) in assignments {
                joined.entry(old).or_insert([self.current(old); 2])[side] = Some(value);
            }
        }
        for (old, sides) in joined {
            self.assign_new(old, Definition::Joined { node, sides });
        }
    }

    /// Continues inside the body of a loop, or after it, where `initial` is what it may carry.
    pub fn carry(&mut self, node: NodeId, initial: &Assignments, inside: bool) {
        for &(old, value) in initial {
            self.states.entry((node, old)).or_default().initial = Some(value);
            self.assign_new(old, Definition::Carried { node, old, inside });
        }
    }

    /// Notes what the body of a loop leaves for its next trip.
    pub fn repeat(&mut self, node: NodeId, made: &Assignments) {
        for &(old, value) in made {
            self.states.entry((node, old)).and_modify(|state| state.next = Some(value));
        }
    }

    /// The port that has the value. It recurses once per level of nesting, and once per earlier
    /// If that gave the same Merge a value.
    pub fn port(&mut self, new: &mut Model, value: Value) -> Result<Port> {
        let port = match self.definitions[value] {
            Definition::Known(port) => return Ok(port),
            Definition::Joined { node, sides } => {
                let mut index = 0;
                for (graph, side) in new.subgraphs(node).to_vec().into_iter().zip(sides) {
                    index = self.add_output(new, graph, side)?;
                }
                node.port(index)
            }
            Definition::Carried { node, old, inside } => {
                let (index, data) = self.slot(new, node, old)?;
                if inside { data.port(0) } else { node.port(index) }
            }
        };
        self.definitions[value] = Definition::Known(port);
        Ok(port)
    }

    /// Makes the loop carry a value. Returns its position, and its Data node in the body.
    pub fn slot(&mut self, new: &mut Model, node: NodeId, old: Port) -> Result<(u32, NodeId)> {
        let state = &self.states[&(node, old)];
        if let Some(slot) = state.slot {
            return Ok(slot);
        }
        let initial = state.initial.map(|value| self.port(new, value)).transpose()?;
        let index = new.inputs(node).len() as u32;
        new.connect(initial, node.port(index))?;
        let mut data = node;
        for graph in new.subgraphs(node).to_vec() {
            data = add_source(new, graph, op::DATA)?;
        }
        self.states.entry((node, old)).or_default().slot = Some((index, data));
        self.unfinished.push((node, old));
        Ok((index, data))
    }

    /// Gives each body an output for every value that its loop carries, which may call for more.
    pub fn finish(&mut self, new: &mut Model) -> Result<()> {
        let mut done = 0;
        while let Some(&(node, old)) = self.unfinished.get(done) {
            self.add_output(new, new.subgraphs(node)[1], self.states[&(node, old)].next)?;
            done += 1;
        }
        Ok(())
    }

    fn add_output(&mut self, new: &mut Model, graph: GraphId, value: Option<Value>) -> Result<u32> {
        let port = match value {
            Some(value) => self.port(new, value)?,
            None => add_source(new, graph, op::DEAD)?.port(0),
        };
        let index = new.graph_outputs(graph).len() as u32;
        new.connect(Some(port), new.sink(graph).port(index))?;
        Ok(index)
    }

    fn assign_new(&mut self, old: Port, definition: Definition) {
        self.definitions.push(definition);
        self.assign(old, self.definitions.len() - 1);
    }
}

/// A node without inputs. The slash keeps its name apart from the default names of copied nodes.
fn add_source(new: &mut Model, graph: GraphId, op: &str) -> Result<NodeId> {
    let name = new.unused_name(graph, format!("{op}/{}", new.id_limit()));
    new.add(
        graph,
        NewNode { op, name: Some(&name), position: Position::Front, ..Default::default() },
    )
}
