//! Reads a graph from text. Memory stays in proportion to the text, and every error has a place.

use rustc_hash::FxHashMap;

use super::cursor::{Cursor, IDENTIFIER, PATH};
use super::number::{NUMERAL, read_element, read_float};
use crate::ir::DType;
use crate::limits::{MOST_LIST_NESTING, MOST_OUTPUTS};
use crate::model::{
    Attribute, Attributes, GraphId, Layouts, Model, NewNode, NodeId, Port, Result, SharedBytes,
    Tensor, Variable, check_rank,
};

/// A mention of a node, which may be defined further on.
struct Mention {
    place: usize,
    levels: usize,
    name: String,
    index: Option<u32>,
}

/// The bytes of the tensors that are kept apart from the text.
struct Data {
    bytes: Option<SharedBytes>,
    /// Tensors lie in the order of the text and never overlap, so copies cannot outgrow the data.
    used: usize,
}

struct Parser<'a> {
    data: Data,
    cursor: Cursor<'a>,
    model: Model,
    /// Each input that is still to be connected, in the order of the text.
    edges: Vec<(Option<Mention>, Port)>,
    tensors: FxHashMap<i64, Tensor>,
    variables: FxHashMap<i64, Variable>,
    new_variable: &'a dyn Fn(&Tensor) -> Result<Variable>,
}

impl Model {
    /// `new_variable` makes state that starts with the given values.
    pub fn parse(
        text: &str,
        bytes: Option<SharedBytes>,
        new_variable: &dyn Fn(&Tensor) -> Result<Variable>,
    ) -> Result<Self> {
        let mut cursor = Cursor::new(text);
        if !cursor.keyword("graph") {
            return cursor.expected("'graph'");
        }
        let model = Self::new(&cursor.name(PATH)?);
        let (edges, tensors, variables) = Default::default();
        let mut parser = Parser {
            data: Data { bytes, used: 0 },
            cursor,
            model,
            edges,
            tensors,
            variables,
            new_variable,
        };
        parser.graph(GraphId::ROOT)?;
        parser.cursor.finish()?;
        for (mention, target) in std::mem::take(&mut parser.edges) {
            parser.connect(mention, target)?;
        }
        Ok(parser.model)
    }
}

impl Parser<'_> {
    fn graph(&mut self, graph: GraphId) -> Result<()> {
        let start = self.cursor.place();
        let inputs = self.cursor.list(["(", ")"], |it| Ok((it.place(), node_name(it)?)))?;
        *self.model.graph_attributes_mut(graph) = self.attributes()?;
        self.cursor.expect("{")?;
        while !self.cursor.keyword("return") {
            if !self.cursor.rest().starts_with('%') {
                return self.cursor.expected("a node or 'return'");
            }
            self.node(graph)?;
        }
        self.edges(self.model.sink(graph))?;
        self.cursor.expect("}")?;
        let inputs = inputs.iter().map(|(place, name)| self.find(graph, *place, name));
        let inputs = inputs.collect::<Result<_>>()?;
        self.cursor.locate(start, self.model.set_graph_inputs(graph, inputs))
    }

    fn node(&mut self, graph: GraphId) -> Result<()> {
        let start = self.cursor.place();
        let name = node_name(&mut self.cursor)?;
        self.cursor.expect("=")?;
        let op = self.cursor.name(PATH)?;
        let mut new = NewNode { op: &op, name: Some(&name), ..NewNode::default() };
        self.edges(NodeId(self.model.id_limit() as u32))?;
        new.attributes = self.attributes()?;
        if self.cursor.eat("->") {
            new.declared =
                Some(self.cursor.list(["(", ")"], |it| self.model.symbols.read_type(it))?);
        }
        let mut layouts = Layouts::default();
        if self.cursor.keyword("layouts") {
            let layout =
                |it: &mut Cursor| if it.eat("?") { Ok(None) } else { it.name(PATH).map(Some) };
            layouts.inputs = self.cursor.list(["(", ")"], layout)?;
            layouts.outputs = self.cursor.list(["(", ")"], layout)?;
        }
        if self.cursor.keyword("state") {
            new.variable = Some(self.variable()?);
        }
        let node = self.cursor.locate(start, self.model.add(graph, new))?;
        if layouts != Layouts::default() {
            self.model.declare_layouts(node, layouts);
        }
        while self.cursor.keyword("with") {
            let start = self.cursor.place();
            let role = self.cursor.name(PATH)?;
            let subgraph = self.cursor.locate(start, self.model.add_subgraph(node, &role))?;
            self.graph(subgraph)?;
        }
        Ok(())
    }

    fn edges(&mut self, node: NodeId) -> Result<()> {
        let input = |it: &mut Cursor| if it.eat("?") { Ok(None) } else { mention(it).map(Some) };
        let inputs = self.cursor.list(["(", ")"], input)?;
        self.edges.extend(inputs.into_iter().zip((0..).map(|index| node.port(index))));
        if self.cursor.keyword("after") {
            let sources = self.cursor.list(["(", ")"], mention)?;
            self.edges.extend(sources.into_iter().map(|it| (Some(it), node.control())));
        }
        Ok(())
    }

    fn connect(&mut self, mention: Option<Mention>, target: Port) -> Result<()> {
        let Some(Mention { place, levels, name, index }) = mention else {
            return self.model.connect(None, target);
        };
        let graph = self.model.scopes(self.model.graph_of(target.node)).nth(levels);
        let graph = self.cursor.locate(place, graph.ok_or("there is no graph that far out"))?;
        let node = self.find(graph, place, &name)?;
        let result = if !target.is_control() {
            self.model.connect(Some(node.port(index.unwrap_or(0))), target)
        } else if self.model.is_sink(target.node) && (levels > 0 || index.is_some()) {
            return self.cursor.fail(place, "a target is a whole node of the graph itself");
        } else {
            self.model.add_control(node.port(index.unwrap_or(Port::CONTROL)), target.node)
        };
        self.cursor.locate(place, result)
    }

    fn find(&self, graph: GraphId, place: usize, name: &str) -> Result<NodeId> {
        let missing = || format!("{} has no node '{name}'", self.model.describe_graph(graph));
        self.cursor.locate(place, self.model.find(graph, name).ok_or_else(missing))
    }

    fn attributes(&mut self) -> Result<Attributes> {
        let mut attributes = Attributes::new();
        let is_present = self.cursor.eat("[");
        while is_present && self.cursor.goes_on(attributes.len(), "]")? {
            let start = self.cursor.place();
            let key = self.cursor.name(PATH)?;
            self.cursor.expect("=")?;
            if attributes.insert(key, self.attribute(0)?).is_some() {
                return self.cursor.fail(start, "this attribute is given twice");
            }
        }
        Ok(attributes)
    }

    fn attribute(&mut self, depth: usize) -> Result<Attribute> {
        let start = self.cursor.place();
        let rest = self.cursor.rest();
        let word = &rest[..rest.find(|it| !NUMERAL(it)).unwrap_or(rest.len())];
        let digits = word.strip_prefix(['+', '-']).unwrap_or(word);
        Ok(if self.cursor.eat("(") {
            if depth == MOST_LIST_NESTING {
                return self
                    .cursor
                    .fail(start, &format!("lists may nest at most {MOST_LIST_NESTING} deep"));
            }
            let mut items = Vec::new();
            while self.cursor.goes_on(items.len(), ")")? {
                items.push(self.attribute(depth + 1)?);
            }
            Attribute::List(items)
        } else if rest.starts_with('"') {
            Attribute::String(self.cursor.quoted()?)
        } else if rest.starts_with('$') {
            Attribute::Tensor(shared(&mut self.cursor, &mut self.data, &mut self.tensors, Ok)?)
        } else if let Some(dtype) = DType::from_name(word) {
            self.cursor.eat(word);
            if self.cursor.rest().starts_with('[') {
                Attribute::Tensor(tensor(&mut self.cursor, &mut self.data, dtype)?)
            } else {
                Attribute::DType(dtype)
            }
        } else if self.cursor.keyword("hex") {
            let text = self.cursor.quoted()?;
            Attribute::Bytes(
                self.cursor
                    .locate(start, bytes(&text).ok_or("expected pairs of hexadecimal digits"))?,
            )
        } else if self.cursor.keyword("none") {
            Attribute::None
        } else if self.cursor.keyword("true") || self.cursor.keyword("false") {
            Attribute::Bool(word == "true")
        } else if !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit()) {
            self.cursor.eat(word);
            Attribute::Int(
                self.cursor
                    .locate(start, word.parse().or(Err("this integer does not fit in 64 bits")))?,
            )
        } else {
            Attribute::Float(
                read_float(&mut self.cursor)
                    .or_else(|_| self.cursor.fail(start, "expected a value"))?,
            )
        })
    }

    fn variable(&mut self) -> Result<Variable> {
        shared(&mut self.cursor, &mut self.data, &mut self.variables, |tensor| {
            (self.new_variable)(&tensor)
        })
    }
}

fn node_name(cursor: &mut Cursor) -> Result<String> {
    cursor.expect("%")?;
    cursor.name(PATH)
}

fn mention(cursor: &mut Cursor) -> Result<Mention> {
    let place = cursor.place();
    let levels = cursor.word(|it| it == '^').len();
    let name = node_name(cursor)?;
    let index = cursor.eat(":").then(|| cursor.natural((MOST_OUTPUTS - 1).into())).transpose()?;
    Ok(Mention { place, levels, name, index: index.map(|it| it as u32) })
}

/// `$label=tensor` the first time, and `$label` afterwards.
fn shared<T: Clone>(
    cursor: &mut Cursor,
    data: &mut Data,
    known: &mut FxHashMap<i64, T>,
    make: impl FnOnce(Tensor) -> Result<T>,
) -> Result<T> {
    let start = cursor.place();
    cursor.expect("$")?;
    let label = cursor.natural(i64::MAX)?;
    match (known.get(&label), cursor.eat("=")) {
        (Some(value), false) => return Ok(value.clone()),
        (Some(_), true) => return cursor.fail(start, &format!("${label} is defined twice")),
        (None, false) => return cursor.fail(start, &format!("${label} is not defined yet")),
        (None, true) => {}
    }
    let place = cursor.place();
    let dtype = DType::from_name(cursor.word(IDENTIFIER)).ok_or("expected a dtype");
    let dtype = cursor.locate(place, dtype)?;
    let value = make(tensor(cursor, data, dtype)?);
    let value = cursor.locate(start, value)?;
    Ok(known.entry(label).or_insert(value).clone())
}

fn tensor(cursor: &mut Cursor, apart: &mut Data, dtype: DType) -> Result<Tensor> {
    let start = cursor.place();
    let shape = cursor.list(["[", "]"], |it| it.natural(i64::MAX))?;
    let reach = shape.iter().try_fold(dtype.size(), |bytes, &it| bytes.checked_mul(it.max(1)));
    cursor.locate(start, check_rank(shape.len()))?;
    if reach.is_none() {
        return cursor.fail(start, "no array can have this shape");
    }
    let size: i64 = shape.iter().product();
    if let Some(bytes) = apart.bytes.as_ref().filter(|_| cursor.eat("@")) {
        let offset = cursor.natural(i64::MAX)? as usize;
        let end = offset.saturating_add((size * dtype.size()) as usize);
        if offset < apart.used || !offset.is_multiple_of(super::ALIGNMENT) || end > bytes.len() {
            return cursor.fail(start, "this tensor is out of place in the data");
        }
        apart.used = end;
        return Ok(Tensor { dtype, shape, data: bytes.slice(offset..end) });
    }
    let mut data = Vec::new();
    let count = cursor.list(["{", "}"], |it| read_element(it, dtype, &mut data))?.len();
    if count as i64 != size {
        return cursor
            .fail(start, &format!("this shape has {size} elements, but {count} are given"));
    }
    Ok(Tensor { dtype, shape, data: SharedBytes::new(data) })
}

fn bytes(digits: &str) -> Option<Vec<u8>> {
    let digit = |it: &u8| char::from(*it).to_digit(16);
    let pair = |it: &[u8]| Some((digit(&it[0])? * 16 + digit(it.get(1)?)?) as u8);
    digits.as_bytes().chunks(2).map(pair).collect()
}
