//! Scope trees, the two ways of matching, and replacement. Each walk runs without the GIL.

use anabranch_core::model::scopes::{self as core, Count, Pattern, Replacement, Term};
use anabranch_core::model::{Error, Kind};
use pyo3::prelude::*;

use super::passes::update;
use super::values::{self, Text};
use super::{Model, PortFields, ids, port_fields, raise};
use crate::ops::OpTable;
use crate::signals::interruptibly;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ScopeTree>()?;
    module.add_class::<Wiring>()?;
    module.add_function(wrap_pyfunction!(fuse, module)?)
}

#[pyclass(frozen, module = "anabranch._native.scopes")]
struct ScopeTree(core::ScopeTree);

/// `(name, num, step)`.
type Counts = Vec<(Text, usize, usize)>;
/// `(sub type, ops, attributes, sub types, suffix, mask)`.
type PatternFields<'py> = (Text, Counts, Vec<(Text, Text, Bound<'py, PyAny>)>, Counts, Text, Text);
/// The scopes that match, and the stamps.
type MatchFields = (Vec<usize>, Vec<(usize, String)>);

fn pattern(
    (sub_type, ops, attributes, sub_types, suffix, mask): PatternFields,
) -> PyResult<Pattern> {
    let counts = |all: Counts| all.into_iter().map(|(it, num, step)| (it.0, Count { num, step }));
    let attributes =
        attributes.into_iter().map(|(op, key, it)| Ok((op.0, key.0, values::attribute(&it)?)));
    Ok(Pattern {
        sub_type: sub_type.0,
        ops: counts(ops).collect(),
        attributes: attributes.collect::<PyResult<_>>()?,
        sub_types: counts(sub_types).collect(),
        suffix: suffix.0,
        mask: mask.0,
    })
}

#[pymethods]
impl ScopeTree {
    #[new]
    fn new(py: Python<'_>, model: &Model, graph: u32) -> PyResult<Self> {
        let graph = model.graph_id(graph)?;
        Ok(Self(py.detach(|| core::ScopeTree::new(&model.graph, graph))))
    }

    fn path(&self, scope: usize) -> String {
        self.0.path(scope)
    }

    fn last_name(&self, scope: usize) -> &str {
        self.0.last_name(scope)
    }

    fn parent(&self, scope: usize) -> Option<usize> {
        self.0.parent(scope)
    }

    fn children(&self, scope: usize) -> Vec<usize> {
        self.0.children(scope).collect()
    }

    fn nodes(&self, scope: usize, recursive: bool) -> Vec<u32> {
        if recursive { ids(self.0.all_nodes(scope)) } else { ids(self.0.nodes(scope).to_vec()) }
    }

    fn counts(&self, scope: usize) -> Vec<(&str, usize)> {
        self.0.counts(scope).collect()
    }

    fn matches(
        &self,
        py: Python<'_>,
        model: &Model,
        top: usize,
        alternatives: Vec<Vec<Vec<PatternFields>>>,
    ) -> PyResult<MatchFields> {
        let batch = |it: Vec<_>| it.into_iter().map(pattern).collect();
        let batches = |it: Vec<_>| it.into_iter().map(batch).collect();
        let alternatives: Vec<_> =
            alternatives.into_iter().map(batches).collect::<PyResult<_>>()?;
        let found = py.detach(|| self.0.matches(&model.graph, top, &alternatives));
        Ok((found.scopes, found.stamps.into_iter().map(|(at, it)| (at, it.into())).collect()))
    }
}

#[pyclass(frozen, module = "anabranch._native.scopes")]
struct Wiring(Vec<Term>);

/// `(kind, names, the terms inside, number)`.
type TermFields = (String, Vec<String>, Vec<usize>, Option<f64>);
/// `(nodes, named values, is closed)`.
type WiredFields = (Vec<u32>, Vec<(String, PortFields)>, bool);

#[pymethods]
impl Wiring {
    #[new]
    fn new(terms: Vec<TermFields>) -> Self {
        let term = |(kind, ops, inputs, number): TermFields| match kind.as_str() {
            "any" => Term::Any,
            "number" => Term::Number(number),
            "either" => Term::Either(inputs),
            "named" => Term::Named(ops.concat(), inputs[0]),
            _ => Term::Op { ops, inputs, commutes: kind == "commuting", is_open: kind == "open" },
        };
        Self(terms.into_iter().map(term).collect())
    }

    fn find(
        &self,
        py: Python<'_>,
        model: &mut Model,
        graph: u32,
        table: &OpTable,
    ) -> PyResult<Vec<WiredFields>> {
        let graph = model.graph_id(graph)?;
        update(py, model, table)?;
        let Model { graph: nodes, types } = &*model;
        let found = stoppably(py, |poll| nodes.find_wired(graph, &self.0, types, &table.0, poll))?;
        let fields = |core::Wired { nodes, values, is_closed }| {
            let values = values.into_iter().map(|(name, it)| (name.into(), port_fields(it)));
            (ids(nodes), values.collect(), is_closed)
        };
        Ok(found.into_iter().map(fields).collect())
    }
}

/// `(name, nodes, body, inputs, outputs)`.
type ReplacementFields<'py> =
    (Text, Vec<u32>, PyRef<'py, Model>, Vec<PortFields>, Vec<(PortFields, usize)>);

/// For each replacement, None or the reason why it was refused.
#[pyfunction]
fn fuse(
    py: Python<'_>,
    model: &mut Model,
    replacements: Vec<ReplacementFields>,
    table: &OpTable,
) -> PyResult<Vec<Option<String>>> {
    update(py, model, table)?;
    let replacement = |(name, nodes, body, inputs, outputs): ReplacementFields| {
        let outputs = outputs.into_iter().map(|(port, index)| Ok((model.port(port)?, index)));
        Ok(Replacement {
            name: name.0,
            nodes: model.node_ids(nodes)?,
            body: body.graph.clone(),
            inputs: model.ports(inputs)?,
            outputs: outputs.collect::<PyResult<_>>()?,
        })
    };
    let replacements = replacements.into_iter().map(replacement).collect::<PyResult<_>>()?;
    let Model { graph, types } = model;
    stoppably(py, |poll| graph.fuse(replacements, types, &table.0, poll))
}

fn stoppably<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(&dyn Fn() -> Result<(), Error>) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let stopped = || Err(Error::new(Kind::Aborted, ""));
    interruptibly(py, |stop| work(&|| if stop() { stopped() } else { Ok(()) }))?.map_err(raise)
}
