//! The types of one node. Declared ops bring their rules; those of the graph's own ops are here.

use smallvec::smallvec;

use super::{Found, Outcome, Pass, Types};
use crate::ir::DType;
use crate::model::{Edge, Error, GraphId, NodeId, Port, Result, TensorType, op};

enum Stop {
    /// A clause about the node, which calls it "it".
    Refused(String),
    Upstream(NodeId),
    Aborted(Error),
}

impl From<String> for Stop {
    fn from(cause: String) -> Self {
        Self::Refused(cause)
    }
}

impl Pass<'_> {
    pub(super) fn outcome(&mut self, node: NodeId) -> Result<Outcome> {
        match self.inferred(node).and_then(|types| self.refined(node, types)) {
            Ok(types) => Ok(types.map_or(Outcome::Unknown, Outcome::Known)),
            Err(Stop::Upstream(culprit)) => Ok(Outcome::Failed(culprit)),
            Err(Stop::Aborted(error)) => Err(error),
            Err(Stop::Refused(cause)) => {
                self.state.failures.insert(node, cause);
                Ok(Outcome::Failed(node))
            }
        }
    }

    fn inferred(&mut self, node: NodeId) -> Result<Option<Types>, Stop> {
        let model = self.model;
        let found = self.read_inputs(node);
        // Subgraphs come first, so that those of an unfinished node have types too.
        let carried = self.subgraphs(node, &found).map_err(Stop::Aborted)?;
        let inputs = known(found)?;
        let one = |tensor: TensorType| Ok(Some(smallvec![tensor]));
        match model.op(node) {
            _ if model.is_sink(node) => Ok(Some(Types::new())),
            op::DATA => {
                exactly::<0>(inputs)?;
                let argument = self.state.arguments.get(&node).cloned();
                one(argument.transpose().map_err(Stop::Upstream)?.unwrap_or_default())
            }
            op::CONST => {
                exactly::<0>(inputs)?;
                let tensor = model
                    .constant(node)
                    .ok_or("it needs an array as the attribute 'value'".to_owned())?;
                one(TensorType::fixed(tensor.dtype, &tensor.shape))
            }
            op::VARIABLE => {
                exactly::<0>(inputs)?;
                one(model.variable(node).ok_or("it has no array".to_owned())?.tensor_type())
            }
            op::NO_OP => Ok(Some(Types::new())),
            op::DEAD => one(TensorType::default()),
            op::ENTER | op::EXIT | op::NEXT_ITERATION => Ok(Some(exactly::<1>(inputs)?.into())),
            op::LOOP_COND => {
                let [predicate] = exactly(inputs)?;
                self.check_predicate(&predicate)?;
                one(predicate)
            }
            op::SWITCH => {
                let [data, predicate] = exactly(inputs)?;
                self.check_predicate(&predicate)?;
                Ok(Some(smallvec![data.clone(), data]))
            }
            op::MERGE => one(self.merged(node, &inputs)?),
            op::IF => self.branched(node, &inputs).map(Some),
            op::WHILE => self.looped(node, known(carried)?).map(Some),
            name => match self.state.table.find(name) {
                Some(id) => {
                    Ok(Some(self.state.table[id].infer(&inputs, model.attributes(node))?.into()))
                }
                None => Ok(None),
            },
        }
    }

    /// Joins what the user has declared to what was inferred.
    fn refined(&self, node: NodeId, inferred: Option<Types>) -> Result<Option<Types>, Stop> {
        let Some(declared) = self.model.declared_types(node) else { return Ok(inferred) };
        let Some(inferred) = inferred else { return Ok(Some(declared.into())) };
        if inferred.len() != declared.len() {
            return Err(format!(
                "it has {} outputs, but {} are declared",
                inferred.len(),
                declared.len()
            )
            .into());
        }
        let each =
            declared.iter().zip(&inferred).enumerate().map(|(index, (declared, inferred))| {
                declared.both(inferred).ok_or_else(|| {
                    let (inferred, declared) = (self.show(inferred), self.show(declared));
                    format!("output {index} is {inferred}, but is declared as {declared}")
                })
            });
        Ok(Some(each.collect::<Result<_, _>>()?))
    }

    /// An unconnected input is unknown, and so is one that a back edge feeds. If an input reads a
    /// port that does not exist, the node itself is the culprit.
    fn read_inputs(&mut self, node: NodeId) -> Vec<Found> {
        let model = self.model;
        let read = |source: Option<Port>| match source {
            Some(port) if !model.is_back_edge(Edge { source: port, target: node.port(0) }) => {
                self.state.lookup(port).unwrap_or_else(|| {
                    self.state.failures.insert(node, model.no_output(port).message);
                    Err(node)
                })
            }
            _ => Ok(TensorType::default()),
        };
        model.inputs(node).map(read).collect()
    }

    /// Brings the subgraphs up to date. For a While, returns a state that covers every trip.
    fn subgraphs(&mut self, node: NodeId, inputs: &[Found]) -> Result<Vec<Found>> {
        let model = self.model;
        let arguments = match (model.op(node), model.subgraph(node, op::BODY)) {
            (op::IF, _) => inputs.get(1..).unwrap_or_default().to_vec(),
            (op::WHILE, Some(body)) => self.carried(body, inputs.to_vec())?,
            (op::WHILE, None) => inputs.to_vec(),
            _ => Vec::new(),
        };
        for &graph in model.subgraphs(node) {
            self.call(graph, &arguments)?;
        }
        Ok(arguments)
    }

    /// Each round makes the state less precise, so there are few.
    fn carried(&mut self, body: GraphId, mut state: Vec<Found>) -> Result<Vec<Found>> {
        // While an outer loop widens, this one goes on from where it was. Starting again would
        // double the work with each level of nesting.
        let is_widening = self.is_widening;
        if is_widening && let Some(earlier) = self.carried.remove(&body) {
            cover(&mut state, earlier);
        }
        self.call(body, &state)?;
        while cover(&mut state, self.read_inputs(self.model.sink(body))) {
            self.is_widening = true;
            self.call(body, &state)?;
        }
        self.is_widening = is_widening;
        self.carried.insert(body, state.clone());
        Ok(state)
    }

    fn call(&mut self, graph: GraphId, arguments: &[Found]) -> Result<()> {
        for (index, input) in self.model.graph_inputs(graph).enumerate() {
            let argument = arguments.get(index).cloned().unwrap_or(Ok(TensorType::default()));
            if self.state.arguments.insert(input, argument.clone()) != Some(argument) {
                self.state.mark(self.model, input);
            }
        }
        self.graph(graph)
    }

    /// The outputs of the subgraph in that role, which must take so many arguments.
    fn results(
        &mut self,
        node: NodeId,
        role: &str,
        arguments: usize,
    ) -> Result<Vec<TensorType>, Stop> {
        let graph =
            self.model.subgraph(node, role).ok_or(format!("it has no subgraph '{role}'"))?;
        let inputs = self.model.graph_inputs(graph).count();
        if inputs != arguments {
            return Err(format!(
                "it passes {arguments} values to '{role}', which has {inputs} inputs"
            )
            .into());
        }
        known(self.read_inputs(self.model.sink(graph)))
    }

    fn branched(&mut self, node: NodeId, inputs: &[TensorType]) -> Result<Types, Stop> {
        let (predicate, operands) =
            inputs.split_first().ok_or("it needs a predicate".to_owned())?;
        self.check_predicate(predicate)?;
        let a = self.results(node, op::IF_TRUE, operands.len())?;
        let b = self.results(node, op::IF_FALSE, operands.len())?;
        if a.len() != b.len() {
            return Err(format!("its branches have {} and {} outputs", a.len(), b.len()).into());
        }
        let model = self.model;
        let is_dead = |role, index| {
            let output =
                model.subgraph(node, role).and_then(|it| model.input(model.sink(it), index));
            output.is_some_and(|port| model.op(port.node) == op::DEAD)
        };
        let each = a.into_iter().zip(b).enumerate().map(|(index, (a, b))| match index {
            _ if is_dead(op::IF_TRUE, index) => Ok(b),
            _ if is_dead(op::IF_FALSE, index) => Ok(a),
            _ => self.either(&a, &b, "its branches yield"),
        });
        each.collect()
    }

    fn looped(&mut self, node: NodeId, state: Vec<TensorType>) -> Result<Types, Stop> {
        match &self.results(node, op::CONDITION, state.len())?[..] {
            [predicate] => self.check_predicate(predicate)?,
            outputs => {
                return Err(format!("its condition has {} outputs, not 1", outputs.len()).into());
            }
        }
        let next = self.results(node, op::BODY, state.len())?;
        if next.len() != state.len() {
            return Err(format!(
                "it carries {} values, but its body yields {}",
                state.len(),
                next.len()
            )
            .into());
        }
        state
            .iter()
            .zip(&next)
            .map(|(a, b)| self.either(a, b, "its body takes and yields"))
            .collect()
    }

    fn merged(&self, node: NodeId, inputs: &[TensorType]) -> Result<TensorType, Stop> {
        let model = self.model;
        let enters = |source: Option<Port>| {
            source.is_some_and(|it| !model.is_back_edge(Edge { source: it, target: node.port(0) }))
        };
        let entering =
            inputs.iter().zip(model.inputs(node)).filter(|it| enters(it.1)).map(|it| it.0);
        let widened = self.state.widened.get(&model.graph_of(node)).and_then(|it| it.get(&node));
        let mut types = entering.chain(widened);
        let first = types.next().ok_or("no value enters it".to_owned())?;
        types.try_fold(first.clone(), |a, b| self.either(&a, b, "it merges"))
    }

    fn either(&self, a: &TensorType, b: &TensorType, clause: &str) -> Result<TensorType, Stop> {
        if a.differs_in_dtype(b) {
            return Err(format!("{clause} {} and {}", self.show(a), self.show(b)).into());
        }
        Ok(a.either(b))
    }

    fn check_predicate(&self, tensor: &TensorType) -> Result<(), Stop> {
        let mut extents = tensor.shape.iter().flatten().flatten().filter_map(|it| it.as_constant());
        if tensor.dtype.is_none_or(|it| it == DType::Bool) && extents.all(|it| it == 1) {
            return Ok(());
        }
        Err(format!("its predicate must be one bool, not {}", self.show(tensor)).into())
    }

    fn show(&self, tensor: &TensorType) -> String {
        self.model.symbols.show_type(tensor)
    }
}

/// Makes each type cover its partner too, and tells whether any changed.
fn cover(types: &mut [Found], others: Vec<Found>) -> bool {
    let mut has_changed = false;
    for pair in types.iter_mut().zip(others) {
        if let (Ok(tensor), Ok(other)) = pair
            && !tensor.differs_in_dtype(&other)
        {
            let covering = tensor.either(&other);
            has_changed |= *tensor != covering;
            *tensor = covering;
        }
    }
    has_changed
}

fn known(found: Vec<Found>) -> Result<Vec<TensorType>, Stop> {
    found.into_iter().collect::<Result<_, _>>().map_err(Stop::Upstream)
}

fn exactly<const COUNT: usize>(inputs: Vec<TensorType>) -> Result<[TensorType; COUNT], String> {
    let plural = if COUNT == 1 { "" } else { "s" };
    inputs
        .try_into()
        .map_err(|it: Vec<_>| format!("it takes {COUNT} input{plural}, not {}", it.len()))
}
