//! Names of nodes, unique within each graph.
//!
//! A node that was given no name is called after its op and its id, as in `add_7`. Such a name is
//! stored nowhere: looking it up reads the id back out of it.

use std::borrow::Cow;

use super::error::invalid;
use super::{Error, GraphId, Kind, Model, NodeId, Port, Result};

impl NodeId {
    /// The root's sink has the first id, and users count from 0.
    pub(super) fn number(self) -> u32 {
        self.0.wrapping_sub(1)
    }
}

fn numbered(name: &str) -> Option<NodeId> {
    name.rsplit_once('_')?.1.parse::<u32>().ok()?.checked_add(1).map(NodeId)
}

impl Model {
    pub fn name(&self, node: NodeId) -> Cow<'_, str> {
        match &self.details(node).name {
            Some(name) => Cow::Borrowed(name),
            None => Cow::Owned(format!("{}_{}", self.op(node), node.number())),
        }
    }

    pub fn find(&self, graph: GraphId, name: &str) -> Option<NodeId> {
        self.graphs[graph].names.get(name).copied().or_else(|| {
            let node = numbered(name).filter(|&it| self.holds(it))?;
            (self.graph_of(node) == graph && !self.is_sink(node) && self.name(node) == name)
                .then_some(node)
        })
    }

    /// The node called `text`, or else the node and port of `name:port`, in the nearest graph
    /// that has one.
    pub fn resolve(&self, graph: GraphId, text: &str) -> Result<(NodeId, Option<u32>)> {
        let split = text.rsplit_once(':').and_then(|(name, digits)| {
            let index = digits.parse().ok().filter(|&it| it != Port::CONTROL)?;
            Some((name, index))
        });
        let within = |graph| match self.find(graph, text) {
            Some(node) => Some((node, None)),
            None => split.and_then(|(name, index)| Some((self.find(graph, name)?, Some(index)))),
        };
        self.scopes(graph).find_map(within).ok_or_else(|| {
            Error::new(
                Kind::Missing,
                format!("{} has no node '{text}'", self.describe_graph(graph)),
            )
        })
    }

    pub fn rename(&mut self, node: NodeId, name: &str) -> Result<()> {
        if self.name(node) != name {
            self.check_name(self.graph_of(node), name)?;
            self.give_name(node, name);
        }
        Ok(())
    }

    pub fn rename_graph(&mut self, graph: GraphId, name: &str) -> Result<()> {
        if let Some(owner) = self.owner(graph) {
            if self.subgraph(owner, name).is_some_and(|it| it != graph) {
                return invalid(format!(
                    "{} has a subgraph '{name}' already",
                    self.describe(owner)
                ));
            }
            self.touch(owner);
        }
        self.graphs[graph].name = name.into();
        Ok(())
    }

    /// For messages.
    pub fn describe(&self, node: NodeId) -> String {
        let graph = self.graph_of(node);
        if self.is_sink(node) {
            return format!("the outputs of {}", self.describe_graph(graph));
        }
        format!("node '{}{}' ({})", self.path(graph), self.name(node), self.op(node))
    }

    pub fn describe_graph(&self, graph: GraphId) -> String {
        match self.owner(graph) {
            Some(owner) => {
                format!("subgraph '{}' of {}", self.graph_name(graph), self.describe(owner))
            }
            None => format!("graph '{}'", self.graph_name(graph)),
        }
    }

    fn path(&self, graph: GraphId) -> String {
        let step = |it| Some(format!("{}.{}.", self.name(self.owner(it)?), self.graph_name(it)));
        self.scopes(graph).filter_map(step).fold(String::new(), |inner, outer| outer + &inner)
    }

    pub(super) fn check_name(&self, graph: GraphId, name: &str) -> Result<()> {
        if self.find(graph, name).is_none() {
            return Ok(());
        }
        invalid(format!("{} has a node '{name}' already", self.describe_graph(graph)))
    }

    /// `name`, with as many underscores after it as make it new.
    pub(super) fn unused_name(&self, graph: GraphId, mut name: String) -> String {
        while self.find(graph, &name).is_some() {
            name.push('_');
        }
        name
    }

    pub(super) fn give_name(&mut self, node: NodeId, name: &str) {
        self.forget_name(node);
        if self.name(node) == name {
            return;
        }
        let future = numbered(name).filter(|it| it.0 as usize >= self.id_limit());
        let graph = &mut self.graphs[self.nodes[node].graph];
        graph.reserved.extend(future.map(|it| it.0));
        graph.names.insert(name.into(), node);
        self.details_mut(node).name = Some(name.into());
    }

    pub(super) fn forget_name(&mut self, node: NodeId) {
        if let Some(name) = self.existing_details(node).and_then(|it| it.name.take()) {
            self.graphs[self.nodes[node].graph].names.remove(&name);
        }
    }

    /// Renames a new node if its default name has been given to another.
    pub(super) fn avoid_clash(&mut self, node: NodeId) {
        let graph = self.graph_of(node);
        if self.graphs[graph].reserved.remove(&node.0) {
            let name = self.name(node).into_owned();
            if self.graphs[graph].names.contains_key(name.as_str()) {
                self.give_name(node, &self.unused_name(graph, name));
            }
        }
    }
}
