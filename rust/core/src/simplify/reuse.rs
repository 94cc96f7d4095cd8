//! Common subexpressions and needless copies: a temporary whose bytes already stand elsewhere,
//! and stay there until its last read, is read from there.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::ir::{BufferId, Expr, Graph, IdVec, Node, Op, Operand, Storage, View};

pub fn reuse_values(graph: &mut Graph) {
    let writers = graph.writers();
    let mut last_read: IdVec<BufferId, usize> = graph.buffers.side_table();
    for (position, node) in graph.nodes.iter().enumerate() {
        node.input_views().for_each(|view| last_read[view.buffer] = position);
    }
    let version =
        |buffer: BufferId, position: usize| writers[buffer].partition_point(|&at| at < position);

    let mut moved: IdVec<BufferId, Option<(BufferId, Expr)>> = graph.buffers.side_table();
    // By the hash of a recipe: where its latest node is now, and where it was in the program.
    let mut computed: FxHashMap<u64, (usize, usize)> = FxHashMap::default();
    let kept = Vec::with_capacity(graph.nodes.len());
    for (position, mut node) in std::mem::replace(&mut graph.nodes, kept).into_iter().enumerate() {
        for view in node.input_views_mut() {
            if let Some((home, offset)) = &moved[view.buffer] {
                view.buffer = *home;
                view.offset = &view.offset + offset;
            }
        }
        if let [output] = node.outputs.as_slice()
            && node.overwrites()
            && writers[output.buffer].len() == 1
            && !graph.is_given(output.buffer)
            && graph.is_whole(output)
        {
            let unchanged = |source: &&View| {
                version(source.buffer, position)
                    == version(source.buffer, last_read[output.buffer] + 1)
            };
            let home = match verbatim_source(graph, &node).filter(unchanged) {
                Some(source) => (source.buffer, source.offset.clone()),
                None => {
                    let same = |&(index, at): &(usize, usize)| {
                        let same_version = |view: &View| {
                            version(view.buffer, at) == version(view.buffer, position)
                        };
                        recipe(&graph.nodes[index]) == recipe(&node)
                            && node.input_views().all(same_version)
                    };
                    let key = FxBuildHasher.hash_one(recipe(&node));
                    match computed.get(&key).copied().filter(same) {
                        Some((index, _)) => (graph.nodes[index].outputs[0].buffer, Expr::default()),
                        None => {
                            computed.insert(key, (graph.nodes.len(), position));
                            (output.buffer, Expr::default())
                        }
                    }
                }
            };
            if home.0 != output.buffer && graph.is_temporary(output.buffer) {
                moved[output.buffer] = Some(home);
                continue;
            }
        }
        graph.nodes.push(node);
    }
}

/// The source of a copy that keeps the layout, if it is real memory.
fn verbatim_source<'a>(graph: &Graph, node: &'a Node) -> Option<&'a View> {
    match (&node.op, node.inputs.as_slice()) {
        (Op::Copy, [Operand::View(source)]) if source.axes == node.outputs[0].axes => {
            Some(source).filter(|source| graph.buffers[source.buffer].storage != Storage::Counter)
        }
        _ => None,
    }
}

/// All that decides what a node computes.
fn recipe(node: &Node) -> impl Hash + Eq {
    (&node.op, &node.inputs, node.outputs[0].dtype, &node.outputs[0].axes)
}
