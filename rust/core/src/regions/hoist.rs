//! Moves work that is the same in every iteration out of its loop.
//!
//! Nothing that can fail is moved, and nothing leaves a branch.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BufferId, Control, Graph, Node, Op, Region, SymbolId};

/// A map that costs no more than this is repeated rather than stored larger than its inputs.
const CHEAP: u32 = 3;

pub fn hoist_invariants(graph: &mut Graph) {
    let mut root = Region { nodes: std::mem::take(&mut graph.nodes), ..Region::default() };
    hoist_into(graph, &mut root);
    graph.nodes = root.nodes;
}

/// Inner loops go first, so that work can leave a whole nest.
fn hoist_into(graph: &Graph, outer: &mut Region) {
    if !outer.nodes.iter().any(Node::has_open_regions) {
        return;
    }
    for mut node in std::mem::take(&mut outer.nodes) {
        if let Op::Control(control) = &mut node.op {
            control.regions_mut().for_each(|region| hoist_into(graph, region));
            if !matches!(**control, Control::If { .. }) {
                let changes = Changes::of(control);
                control.regions_mut().for_each(|region| hoist(graph, &changes, region, outer));
            }
        }
        outer.nodes.push(node);
    }
}

/// What one iteration of a loop changes.
#[derive(Default)]
struct Changes {
    writers: FxHashMap<BufferId, usize>,
    symbols: FxHashSet<SymbolId>,
}

impl Changes {
    fn of(control: &Control) -> Self {
        let mut changes = Self::default();
        changes.symbols.extend(control.index());
        for region in control.regions() {
            Node::walk(&region.nodes, &mut |node| {
                changes.symbols.extend(node.bound_symbol());
                for view in &node.outputs {
                    *changes.writers.entry(view.buffer).or_default() += 1;
                }
            });
        }
        changes
    }
}

fn hoist(graph: &Graph, changes: &Changes, region: &mut Region, outer: &mut Region) {
    let locals: FxHashSet<BufferId> = region.locals.iter().copied().collect();
    let mut invariant: FxHashSet<BufferId> = FxHashSet::default();
    for node in region.nodes.iter().filter(|node| !node.can_fail()) {
        let [output] = node.outputs.as_slice() else { continue };
        let mut steady = node.input_views().all(|view| {
            invariant.contains(&view.buffer) || !changes.writers.contains_key(&view.buffer)
        });
        node.for_each_symbol(&mut |symbol| steady &= !changes.symbols.contains(&symbol));
        if steady && locals.contains(&output.buffer) && changes.writers[&output.buffer] == 1 {
            invariant.insert(output.buffer);
        }
    }

    let defined = |node: &Node| node.outputs.first().map(|view| view.buffer);
    let mut moved: FxHashSet<BufferId> = FxHashSet::default();
    for node in region.nodes.iter().rev() {
        if let Some(buffer) = defined(node).filter(|buffer| invariant.contains(buffer))
            && (moved.contains(&buffer) || pays(graph, node))
        {
            let inputs = node.input_views().map(|view| view.buffer);
            moved.extend(inputs.filter(|input| invariant.contains(input)).chain([buffer]));
        }
    }
    let leaves = |node: &mut Node| defined(node).is_some_and(|buffer| moved.contains(&buffer));
    outer.nodes.extend(region.nodes.extract_if(.., leaves));
    outer.locals.extend(region.locals.extract_if(.., |buffer| moved.contains(buffer)));
}

/// Fills, plain copies and cheap broadcasts are left to vanish into the kernels that read them.
fn pays(graph: &Graph, node: &Node) -> bool {
    let largest = node.input_views().map(|view| graph.widest(view).footprint()).max().unwrap_or(0);
    match node.op {
        Op::Copy => false,
        Op::Elementwise(_) => {
            graph.cost(node) > CHEAP || graph.widest(&node.outputs[0]).size() <= largest
        }
        _ => true,
    }
}
