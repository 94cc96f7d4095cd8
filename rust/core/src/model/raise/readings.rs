//! Pins down when a predicate that may be written in place is read.
//!
//! One Switch can become several Ifs. If each read the variable for itself, a write in between
//! would let both sides run.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{GraphId, Model, NewNode, NodeId, Order, Port, Position, Result, op};
use crate::ops::OpTable;

/// Makes the Switches on such a predicate read it through an `identity`, which those with no write
/// between them share. Returns the variables and inputs that may be written.
pub fn pin_readings(model: &mut Model, table: &OpTable) -> Result<FxHashSet<NodeId>> {
    model.sort(GraphId::ROOT, Order::Stable, None)?;
    let nodes: Vec<NodeId> = model.all_nodes(GraphId::ROOT).collect();
    let mut sources: FxHashMap<NodeId, NodeId> = FxHashMap::default();
    let mut written_ops = FxHashSet::default();
    let mut switches = Vec::new();
    let mut writes = 0;
    for &node in &nodes {
        let source = |index: usize| {
            model.input(node, index).map(|it| sources.get(&it.node).copied().unwrap_or(it.node))
        };
        if let Some(id) = table.find(model.op(node)) {
            for source in table[id].effects.writes.iter().filter_map(|&index| source(index)) {
                written_ops.insert(model.op(source).to_owned());
                writes += 1;
            }
        }
        if model.op(node) == op::SWITCH {
            switches.extend(source(1).map(|predicate| (node, predicate, writes)));
        }
        if [op::SWITCH, op::ENTER, op::EXIT].contains(&model.op(node)) {
            sources.extend(source(0).map(|source| (node, source)));
        }
    }
    // Variables can share memory, and the input of a branch can be any of them.
    let may_change = |node: &NodeId| match model.op(*node) {
        op::VARIABLE => writes > 0,
        op::DATA if model.graph_of(*node) == GraphId::ROOT => written_ops.contains(op::DATA),
        op => op == op::DATA && writes > 0,
    };
    let changing: FxHashSet<NodeId> = nodes.into_iter().filter(may_change).collect();

    let mut readings: FxHashMap<(GraphId, Option<Port>, usize), NodeId> = FxHashMap::default();
    for (switch, _, writes) in switches.into_iter().filter(|it| changing.contains(&it.1)) {
        let (graph, predicate) = (model.graph_of(switch), model.input(switch, 1));
        let reading = match readings.get(&(graph, predicate, writes)) {
            Some(&reading) => reading,
            None => {
                let (inputs, position) = (&[predicate], Position::Before(switch));
                model.add(
                    graph,
                    NewNode { op: op::IDENTITY, inputs, position, ..Default::default() },
                )?
            }
        };
        readings.insert((graph, predicate, writes), reading);
        model.connect(Some(reading.port(0)), switch.port(1))?;
    }
    Ok(changing)
}
