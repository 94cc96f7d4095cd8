//! The types of one node. Declared ops bring their rules; those of the graph's own ops are here.

use smallvec::smallvec;

use super::{Outcome, Pass, Types};
use crate::ir::DType;
use crate::model::{Error, GraphId, Model, NodeId, Port, Result, TensorType, op};
use crate::ops::OpTable;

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

type Found = Result<TensorType, NodeId>;

impl Model {
    /// For an op that says nothing of its outputs, as many as are in use, and at least one.
    pub fn output_count(&self, node: NodeId, table: &OpTable) -> usize {
        let in_use = || {
            let ports = self.uses(node).map(|it| it.source).filter(|it| !it.is_control());
            ports.map(|it| it.index as usize + 1).max().unwrap_or(1)
        };
        match (self.declared_types(node), self.op(node)) {
            (Some(types), _) => types.len(),
            (_, op::IF) => self
                .subgraph(node, op::IF_TRUE)
                .map_or_else(in_use, |it| self.graph_outputs(it).len()),
            (_, op::WHILE) => self.inputs(node).len(),
            (_, op::SWITCH) => 2,
            (_, op::NO_OP) => 0,
            (_, name) => table.find(name).map_or_else(in_use, |id| table[id].outputs),
        }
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
            Some(port) if port.index > 0 || model.op(port.node) != op::NEXT_ITERATION => {
                let found =
                    self.state.lookup(port).filter(|_| model.op(port.node) != op::NEXT_ITERATION);
                found.unwrap_or_else(|| {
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
        let is_loop = model.op(node) == op::WHILE;
        let mut arguments = match model.op(node) {
            op::IF => inputs.get(1..).unwrap_or_default().to_vec(),
            op::WHILE => inputs.to_vec(),
            _ => Vec::new(),
        };
        let body = model.subgraph(node, op::BODY).filter(|_| is_loop);
        // Each round makes the state less precise, so there are few.
        while let Some(body) = body {
            self.call(body, &arguments)?;
            let mut is_stable = true;
            for (state, next) in arguments.iter_mut().zip(self.read_inputs(model.sink(body))) {
                if let (Ok(state), Ok(next)) = (state, next)
                    && !state.differs_in_dtype(&next)
                {
                    let covering = state.either(&next);
                    is_stable &= *state == covering;
                    *state = covering;
                }
            }
            if is_stable {
                break;
            }
        }
        for &graph in model.subgraphs(node) {
            self.call(graph, &arguments)?;
        }
        Ok(arguments)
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
        a.iter().zip(&b).map(|(a, b)| self.either(a, b, "its branches yield")).collect()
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
        let enters =
            |source: Option<Port>| source.is_some_and(|it| model.op(it.node) != op::NEXT_ITERATION);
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

fn known(found: Vec<Found>) -> Result<Vec<TensorType>, Stop> {
    found.into_iter().collect::<Result<_, _>>().map_err(Stop::Upstream)
}

fn exactly<const COUNT: usize>(inputs: Vec<TensorType>) -> Result<[TensorType; COUNT], String> {
    let plural = if COUNT == 1 { "" } else { "s" };
    inputs
        .try_into()
        .map_err(|it: Vec<_>| format!("it takes {COUNT} input{plural}, not {}", it.len()))
}
