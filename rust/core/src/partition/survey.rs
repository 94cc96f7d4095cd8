//! What placing and cutting need to know of one graph. Its subgraphs count as their owners.

use rustc_hash::FxHashMap;

use super::effects::effects;
use super::{Net, PLACEHOLDER};
use crate::model::{
    Attribute, GraphId, Inference, Model, NodeId, Order, Port, Result, TensorType, op,
};
use crate::ops::{Class, OpTable};

/// Costs take a dimension without a value to be this long, and an unknown rank to be 2.
const UNKNOWN_EXTENT: f64 = 128.0;
/// Keeps sums of costs finite, whatever the shapes.
const MOST_ELEMENTS: f64 = 1e30;
/// Per element, as for an op that is registered without a cost.
const UNDECLARED_COST: f64 = 20.0;

/// Edges, nets and snapshots number the nodes by their place in `working`.
pub struct Survey {
    /// The inputs, constants and variables that wait for nothing. No engine runs them.
    pub data: Vec<NodeId>,
    /// The others, in the serial order.
    pub working: Vec<NodeId>,
    /// Every dependency, those of effects included. Each leads to a higher number.
    pub edges: Vec<(u32, u32)>,
    pub nets: Vec<Net>,
    /// Views that must keep what they saw when a write follows.
    pub snapshots: Vec<u32>,
}

/// `regions` gives Variable nodes one number if their bytes may overlap. `types` is up to date.
pub fn survey(
    model: &Model,
    types: &mut Inference,
    graph: GraphId,
    regions: &FxHashMap<NodeId, u32>,
    table: &OpTable,
) -> Result<Survey> {
    let is_data = |&node: &NodeId| {
        [op::DATA, op::CONST, op::VARIABLE].contains(&model.op(node))
            && model.incoming(node).next().is_none()
    };
    let (data, working): (Vec<_>, Vec<_>) =
        model.sorted(graph, Order::Stable, None)?.into_iter().partition(is_data);
    let positions: FxHashMap<NodeId, u32> = working.iter().copied().zip(0..).collect();
    let effects = effects(model, graph, &working, regions, table);
    let (mut edges, mut nets) = (effects.edges, Vec::new());
    let mut net_of: FxHashMap<Port, usize> = FxHashMap::default();
    for &node in working.iter().chain([&model.sink(graph)]) {
        let reader = positions.get(&node).copied();
        for edge in model.incoming(node) {
            let maker = positions.get(&edge.source.node).copied();
            edges.extend(maker.zip(reader).filter(|_| !model.is_back_edge(edge)));
            // An engine takes its constants once, when it compiles.
            if edge.target.is_control() || constant(model, edge.source.node).is_some() {
                continue;
            }
            let at = *net_of.entry(edge.source).or_insert(nets.len());
            if at == nets.len() {
                let tensor = types.type_of(model, edge.source)?;
                let bytes = elements(&tensor) * tensor.dtype.map_or(4, |it| it.size()) as f64;
                nets.push(Net { bytes, nodes: Vec::from_iter(maker), on_host: maker.is_none() });
            }
            nets[at].nodes.extend(reader);
            nets[at].on_host |= reader.is_none();
        }
    }
    let snapshots = effects.snapshots.iter().map(|node| positions[node]).collect();
    Ok(Survey { data, working, edges, nets, snapshots })
}

/// The value of a constant, or of the placeholder for one.
pub fn constant(model: &Model, node: NodeId) -> Option<&Attribute> {
    model
        .attributes(node)
        .get(op::VALUE)
        .filter(|_| [op::CONST, PLACEHOLDER].contains(&model.op(node)))
}

/// Roughly the additions that the node takes as long as, with one run of each of its subgraphs.
pub fn work(model: &Model, types: &mut Inference, node: NodeId, table: &OpTable) -> Result<f64> {
    let inner = model.subgraphs(node).iter().flat_map(|&graph| model.all_nodes(graph));
    let mut total = 0.0;
    for node in inner.chain([node]).filter(|&it| !op::is_structural(model.op(it))) {
        let results = (0..model.output_count(node, table) as u32).map(|index| node.port(index));
        let operands = model.inputs(node).flatten().chain(results);
        let operands: Vec<_> =
            operands.map(|it| types.type_of(model, it)).collect::<Result<_>>()?;
        let largest = operands.iter().map(elements).fold(0.0, f64::max);
        total += match (table.find(model.op(node)).map(|id| &table[id]), &operands[..]) {
            (Some(op), [left, _, result]) if op.class == Class::MatMul => {
                largest.max(elements(result) * extents(left).last().unwrap_or(1.0))
            }
            (declared, _) => largest * declared.map_or(UNDECLARED_COST, |op| op.cost.into()),
        };
    }
    Ok(total)
}

fn extents(tensor: &TensorType) -> impl Iterator<Item = f64> {
    let shape = tensor.shape.as_deref().unwrap_or(&[None, None]);
    shape.iter().map(|it| {
        it.as_ref().and_then(|it| it.as_constant()).map_or(UNKNOWN_EXTENT, |it| it as f64)
    })
}

fn elements(tensor: &TensorType) -> f64 {
    extents(tensor).fold(1.0, |count, extent| (count * extent).min(MOST_ELEMENTS))
}
