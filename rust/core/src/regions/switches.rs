//! Lowers each If to a switch, an activation per branch, and a merge.
//!
//! A branch gets only its own operands, so it waits only for the values that it touches. Ifs of
//! one group whose predicate has not been written in between share a switch.

use rustc_hash::FxHashMap;

use crate::ir::{Closed, Closure, Control, Graph, Interval, Node, Op, Operand, SymbolId, View};

pub fn lower_branches(graph: &mut Graph) {
    if !graph.nodes.iter().any(|node| matches!(node.op, Op::Closed(_))) {
        return;
    }
    let writers = graph.writers();
    let mut switches: FxHashMap<(View, usize, i64), SymbolId> = FxHashMap::default();
    for (position, mut node) in std::mem::take(&mut graph.nodes).into_iter().enumerate() {
        let effects = node.effects();
        let operands: Vec<View> = node.views().cloned().collect();
        if let Op::Closed(closed) = &mut node.op
            && let Closed::Control(Control::If { group, if_true, if_false }) = &mut **closed
        {
            let predicate = node.inputs.remove(0);
            let version = writers[operands[0].buffer].partition_point(|&at| at < position);
            let key = (operands[0].clone(), version, *group);
            let closed_node = |closed, inputs: Vec<Operand>, outputs: Vec<View>| Node {
                op: Op::Closed(Box::new(closed)),
                inputs: inputs.into(),
                outputs: outputs.into(),
                origin: node.origin,
            };
            let switch = *switches.entry(key).or_insert_with(|| {
                let switch = graph.symbols.push(Interval { low: 0, high: 1 });
                graph.nodes.push(closed_node(Closed::Switch(switch), vec![predicate], vec![]));
                switch
            });
            for (side, branch) in [(true, if_true), (false, if_false)] {
                let mut branch = std::mem::take(branch);
                let (inputs, outputs) = narrow(&mut branch, &operands);
                let activate = Closed::Activate { switch, side, branch };
                graph.nodes.push(closed_node(activate, inputs, outputs));
            }
            **closed = Closed::Merge(effects);
        }
        graph.nodes.push(node);
    }
}

/// The operands that one branch touches. Its captures are renumbered to match.
fn narrow(branch: &mut Closure, operands: &[View]) -> (Vec<Operand>, Vec<View>) {
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    branch.captures.sort_by_key(|capture| capture.written);
    for (position, capture) in branch.captures.iter_mut().enumerate() {
        let view = operands[std::mem::replace(&mut capture.operand, position)].clone();
        if capture.written { outputs.push(view) } else { inputs.push(Operand::View(view)) }
    }
    (inputs, outputs)
}
