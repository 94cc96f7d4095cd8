//! Writes a graph as text.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::cursor::{PATH, write_name, write_quoted};
use super::number::{show_float, write_element};
use crate::model::error::invalid;
use crate::model::{Attribute, Attributes, GraphId, Model, NodeId, Port, Result, Tensor};
use crate::ops::Layout;

#[derive(PartialEq, Eq, Hash)]
enum Shared {
    Variable(usize),
    Tensor(*const u8, &'static str, Vec<i64>),
}

impl Shared {
    fn of(tensor: &Tensor) -> Self {
        Self::Tensor(tensor.data.as_ptr(), tensor.dtype.name(), tensor.shape.clone())
    }
}

struct Printer<'a> {
    model: &'a Model,
    out: String,
    occurrences: FxHashMap<Shared, usize>,
    labels: FxHashMap<Shared, usize>,
    /// Where tensors go if they are not written out: each with its offset in a block of data.
    apart: Option<Vec<(usize, Tensor)>>,
}

impl Model {
    /// A subgraph's text names the outer values that it reads, and then does not parse alone.
    pub fn to_text(&self, graph: GraphId) -> Result<String> {
        Ok(self.print(graph, None)?.0)
    }

    /// The text with an offset in place of each tensor's elements, and the tensors by offset.
    pub fn to_text_and_data(&self, graph: GraphId) -> Result<(String, Vec<(usize, Tensor)>)> {
        self.print(graph, Some(Vec::new()))
    }

    fn print(
        &self,
        graph: GraphId,
        apart: Option<Vec<(usize, Tensor)>>,
    ) -> Result<(String, Vec<(usize, Tensor)>)> {
        let mut occurrences = FxHashMap::default();
        let of_graphs = self.all_graphs(graph).into_iter().map(|it| self.graph_attributes(it));
        let attributes = self.all_nodes(graph).map(|it| self.attributes(it)).chain(of_graphs);
        let mut pending: Vec<_> = attributes.flat_map(Attributes::values).collect();
        while let Some(attribute) = pending.pop() {
            match attribute {
                Attribute::Tensor(tensor) => {
                    *occurrences.entry(Shared::of(tensor)).or_default() += 1
                }
                Attribute::List(items) => pending.extend(items),
                _ => {}
            }
        }
        let mut printer = Printer {
            model: self,
            out: "graph ".into(),
            occurrences,
            labels: Default::default(),
            apart,
        };
        printer.graph(graph, 0)?;
        Ok((printer.out + "\n", printer.apart.unwrap_or_default()))
    }
}

impl Printer<'_> {
    fn graph(&mut self, graph: GraphId, depth: usize) -> Result<()> {
        let model = self.model;
        write_name(&mut self.out, model.graph_name(graph), PATH);
        self.list(["(", ")"], model.graph_inputs(graph), |this, it| this.port(graph, it.control()));
        self.attributes(model.graph_attributes(graph));
        self.out += " {";
        for node in model.nodes(graph) {
            self.new_line(depth + 1);
            self.node(node, depth + 1)?;
        }
        self.new_line(depth + 1);
        self.out += "return";
        self.edges(model.sink(graph));
        self.new_line(depth);
        self.out += "}";
        Ok(())
    }

    fn node(&mut self, node: NodeId, depth: usize) -> Result<()> {
        let model = self.model;
        self.port(model.graph_of(node), node.control());
        self.out += " = ";
        write_name(&mut self.out, model.op(node), PATH);
        self.edges(node);
        self.attributes(model.attributes(node));
        if let Some(types) = model.declared_types(node) {
            self.list([" -> (", ")"], types, |this, it| this.out += &model.symbols.show_type(it));
        }
        if let Some(layouts) = model.declared_layouts(node) {
            self.list([" layouts(", ")"], &layouts.inputs, Self::layout);
            self.list(["(", ")"], &layouts.outputs, Self::layout);
        }
        if let Some(variable) = model.variable(node) {
            self.out += " state ";
            if self.label(Shared::Variable(variable.identity())) {
                let Some(tensor) = variable.read() else {
                    return invalid(format!(
                        "the array of {} cannot be read",
                        model.describe(node)
                    ));
                };
                self.tensor(&tensor);
            }
        }
        model.subgraphs(node).iter().try_for_each(|&graph| {
            self.out += " with ";
            self.graph(graph, depth)
        })
    }

    fn edges(&mut self, node: NodeId) {
        let graph = self.model.graph_of(node);
        self.list(["(", ")"], self.model.inputs(node), |this, source| match source {
            Some(port) if port.index == 0 => this.port(graph, port.node.control()),
            Some(port) => this.port(graph, port),
            None => this.out += "?",
        });
        let after = self.model.after(node);
        if !after.is_empty() {
            self.list([" after(", ")"], after, |this, port| this.port(graph, port));
        }
    }

    /// The control port is written as the node alone.
    fn port(&mut self, graph: GraphId, port: Port) {
        let (levels, name, index) = self.model.reference(graph, port);
        self.out.extend(std::iter::repeat_n('^', levels).chain(['%']));
        write_name(&mut self.out, &name, PATH);
        if !port.is_control() {
            let _ = write!(self.out, ":{index}");
        }
    }

    fn layout(&mut self, layout: &Layout) {
        match layout {
            Some(name) => write_name(&mut self.out, name, PATH),
            None => self.out += "?",
        }
    }

    fn attributes(&mut self, attributes: &Attributes) {
        if !attributes.is_empty() {
            self.list([" [", "]"], attributes, |this, (key, value)| {
                write_name(&mut this.out, key, PATH);
                this.out += "=";
                this.attribute(value);
            });
        }
    }

    fn attribute(&mut self, attribute: &Attribute) {
        match attribute {
            Attribute::None => self.out += "none",
            Attribute::Bool(flag) => self.out += &flag.to_string(),
            Attribute::Int(number) => self.out += &number.to_string(),
            Attribute::Float(number) => self.out += &show_float(*number),
            Attribute::String(text) => write_quoted(&mut self.out, text),
            Attribute::Bytes(bytes) => {
                let digits: String = bytes.iter().map(|it| format!("{it:02x}")).collect();
                let _ = write!(self.out, "hex\"{digits}\"");
            }
            Attribute::DType(dtype) => self.out += dtype.name(),
            Attribute::Tensor(tensor) => {
                if self.occurrences[&Shared::of(tensor)] == 1 || self.label(Shared::of(tensor)) {
                    self.tensor(tensor);
                }
            }
            Attribute::List(items) => self.list(["(", ")"], items, Self::attribute),
        }
    }

    /// Whether this is the first mention, which the contents must follow.
    fn label(&mut self, shared: Shared) -> bool {
        let next = self.labels.len();
        let label = *self.labels.entry(shared).or_insert(next);
        let _ = write!(self.out, "${label}{}", if label == next { "=" } else { "" });
        label == next
    }

    fn tensor(&mut self, tensor: &Tensor) {
        let _ = write!(self.out, "{}{:?}", tensor.dtype.name(), tensor.shape);
        if let Some(apart) = &mut self.apart {
            let end = apart.last().map_or(0, |(offset, last)| offset + last.data.len());
            let offset = end.next_multiple_of(super::ALIGNMENT);
            apart.push((offset, tensor.clone()));
            let _ = write!(self.out, "@{offset}");
            return;
        }
        let elements = tensor.data.chunks_exact(tensor.dtype.size() as usize);
        self.list(["{", "}"], elements, |this, it| write_element(&mut this.out, tensor.dtype, it));
    }

    fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        self.out += open;
        for (index, item) in items.into_iter().enumerate() {
            self.out += if index == 0 { "" } else { ", " };
            write(self, item);
        }
        self.out += close;
    }

    fn new_line(&mut self, depth: usize) {
        self.out.push('\n');
        self.out.extend(std::iter::repeat_n("  ", depth));
    }
}
