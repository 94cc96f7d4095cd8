//! The partitioner, whose arrays `anabranch.partition` and `anabranch.plan` have checked.

use std::collections::BTreeMap;

use anabranch_core::model::{Attribute, GraphId, NodeId};
use anabranch_core::partition::{self as core, Limits, Net, Part, Problem, Rules};
use anabranch_core::schedule::dag::Dag;
use anabranch_core::schedule::partition::Partitions;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::passes::update;
use super::{Model, PortFields, ids, port_fields, raise};
use crate::algorithms::{cycle_error, pairs};
use crate::ops::OpTable;
use crate::room;
use crate::signals::interruptibly;

/// One graph's dependencies and values. Its working nodes are numbered from 0.
#[pyclass(frozen, module = "anabranch._native.partition")]
struct Survey {
    #[pyo3(get)]
    data: Vec<u32>,
    #[pyo3(get)]
    working: Vec<u32>,
    #[pyo3(get)]
    snapshots: Vec<u32>,
    dag: Dag,
    nets: Vec<Net>,
}

/// A group, and the node in its way.
type BrokenFields = (u32, Option<u32>);

#[pymethods]
impl Survey {
    #[new]
    fn new(
        py: Python<'_>,
        model: &mut Model,
        graph: u32,
        regions: BTreeMap<u32, u32>,
        table: &OpTable,
    ) -> PyResult<Self> {
        let graph = model.graph_id(graph)?;
        update(py, model, table)?;
        model.require_room(room::REWRITE)?;
        let regions = regions.into_iter().map(|(node, region)| (NodeId(node), region)).collect();
        let found =
            py.detach(|| core::survey(&model.graph, &mut model.types, graph, &regions, &table.0));
        let core::Survey { data, working, edges, nets, snapshots } = found.map_err(raise)?;
        let dag = Dag::new(working.len(), edges.iter().copied());
        Ok(Self { data: ids(data), working: ids(working), snapshots, dag, nets })
    }

    /// The device of each row of `costs`. `units` has the row of each node.
    fn place(
        &self,
        py: Python<'_>,
        costs: PyReadonlyArray2<f64>,
        units: PyReadonlyArray1<i64>,
        rates: Vec<f64>,
        host: usize,
    ) -> PyResult<Vec<usize>> {
        let (costs, units) = (costs.as_slice()?, units.as_slice()?);
        interruptibly(py, |stop| {
            let mut nets = self.nets.clone();
            nets.iter_mut()
                .flat_map(|net| &mut net.nodes)
                .for_each(|it| *it = units[*it as usize] as u32);
            core::place(costs, &rates, host, &nets, stop)
        })
    }

    /// `rules` has the most nodes of each kind's partitions, and whether they must be connected.
    fn cut(
        &self,
        py: Python<'_>,
        kinds: Vec<u32>,
        rules: Vec<(Option<usize>, bool)>,
        groups: PyReadonlyArray1<i64>,
    ) -> PyResult<(Vec<u32>, Vec<BrokenFields>)> {
        let rules: Vec<_> =
            rules.into_iter().map(|(most, connected)| self::rules(most, connected)).collect();
        let groups = optional(groups.as_slice()?);
        let problem = Problem { dag: &self.dag, kinds: &kinds, rules: &rules, groups: &groups };
        let cut = interruptibly(py, |stop| core::cut(&problem, stop))?;
        let cut = cut.map_err(|cycle| cycle_error(py, cycle))?;
        Ok((cut.partitions.numbers, cut.broken.iter().map(|it| (it.group, it.obstacle)).collect()))
    }

    fn detours(
        &self,
        py: Python<'_>,
        numbers: Vec<u32>,
        pairs: Vec<(u32, u32)>,
    ) -> Vec<Vec<(u32, u32)>> {
        let count = numbers.iter().max().map_or(0, |last| last + 1);
        py.detach(|| core::detours(&self.dag, &Partitions { numbers, count }, &pairs))
    }
}

fn rules(max_size: Option<usize>, connected: bool) -> Rules {
    Rules { max_size: max_size.unwrap_or(usize::MAX), connected }
}

/// A negative number is none.
fn optional(numbers: &[i64]) -> Vec<Option<u32>> {
    numbers.iter().map(|&it| it.try_into().ok()).collect()
}

#[pyclass(frozen, module = "anabranch._native.partition")]
struct Split(core::Split, GraphId);

/// The source, the node that it first leads to, whether by a control edge, and the two parts.
type PairFields = (PortFields, u32, bool, Option<usize>, Option<usize>);

#[pymethods]
impl Split {
    fn pairs(&self, model: &Model) -> Vec<PairFields> {
        let fields = |&core::Pair { edge, producer, consumer }: &core::Pair| {
            let user =
                model.graph.ancestor_in(self.1, edge.target.node).unwrap_or(edge.target.node);
            (port_fields(edge.source), user.0, edge.target.is_control(), producer, consumer)
        };
        self.0.pairs.iter().map(fields).collect()
    }

    /// Each part comes with the string attributes for its new nodes.
    fn merge(
        &self,
        py: Python<'_>,
        target: &mut Model,
        source: &Model,
        parts: Vec<(PyRef<Model>, BTreeMap<String, String>)>,
    ) -> PyResult<()> {
        source.require_room(room::REWRITE)?;
        let graph = source.graph_id(self.1.0)?;
        let parts = parts.iter().map(|(model, labels)| Part {
            model: &model.graph,
            labels: labels
                .iter()
                .map(|(key, it)| (key.clone(), Attribute::String(it.clone())))
                .collect(),
        });
        let parts: Vec<_> = parts.collect();
        py.detach(|| core::merge(&mut target.graph, &source.graph, graph, &self.0, &parts))
            .map_err(raise)
    }
}

#[pyfunction]
fn split(
    py: Python<'_>,
    model: &mut Model,
    graph: u32,
    members: Vec<Vec<u32>>,
    table: &OpTable,
) -> PyResult<(Split, Vec<Model>)> {
    let graph = model.graph_id(graph)?;
    let members: Vec<_> =
        members.into_iter().map(|it| model.node_ids(it)).collect::<PyResult<_>>()?;
    update(py, model, table)?;
    model.require_room(room::REWRITE)?;
    let found = py.detach(|| core::split(&model.graph, &mut model.types, graph, &members));
    let (split, parts) = found.map_err(raise)?;
    Ok((Split(split, graph), parts.into_iter().map(Model::from).collect()))
}

#[pyfunction]
fn work(py: Python<'_>, model: &mut Model, node: u32, table: &OpTable) -> PyResult<f64> {
    let node = model.node_id(node)?;
    update(py, model, table)?;
    core::work(&model.graph, &mut model.types, node, &table.0).map_err(raise)
}

/// On bare arrays. A negative kind, group or partition is none.
#[pyfunction]
fn cut<'py>(
    py: Python<'py>,
    edges: PyReadonlyArray2<u32>,
    kinds: PyReadonlyArray1<i64>,
    groups: PyReadonlyArray1<i64>,
    sizes: (usize, Option<usize>),
    connected: bool,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let edges = pairs(edges.as_slice()?);
    let (kinds, groups) = (optional(kinds.as_slice()?), optional(groups.as_slice()?));
    room::require_room(kinds.len() * room::REWRITE, "partition this graph")?;
    let limits = Limits { rules: rules(sizes.1, connected), min_size: sizes.0 };
    let found =
        interruptibly(py, |stop| core::cut_with_leftovers(edges, &kinds, &groups, &limits, stop))?;
    let numbers = found.map_err(|cycle| cycle_error(py, cycle))?;
    Ok(PyArray1::from_iter(py, numbers.into_iter().map(|it| it.map_or(-1, i64::from))))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Split>()?;
    module.add_class::<Survey>()?;
    module.add_function(wrap_pyfunction!(cut, module)?)?;
    module.add_function(wrap_pyfunction!(split, module)?)?;
    module.add_function(wrap_pyfunction!(work, module)?)
}
