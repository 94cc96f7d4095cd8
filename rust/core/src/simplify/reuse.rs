//! Common subexpressions and needless copies: a temporary whose bytes already stand elsewhere,
//! and stay there until its last read, is read from there.

use rustc_hash::FxHashMap;

use crate::ir::{BufferId, Expr, Graph, IdVec, Node, Op, Operand, Origin, Storage, View};

pub fn reuse_values(graph: &mut Graph) {
    let writers = graph.writers();
    let mut last_read: IdVec<BufferId, usize> = graph.buffers.side_table();
    for (position, node) in graph.nodes.iter().enumerate() {
        node.input_views().for_each(|view| last_read[view.buffer] = position);
    }
    let version =
        |buffer: BufferId, position: usize| writers[buffer].partition_point(|&at| at < position);

    let mut moved: IdVec<BufferId, Option<(BufferId, Expr)>> = graph.buffers.side_table();
    let mut computed: FxHashMap<(Node, Vec<usize>), BufferId> = FxHashMap::default();
    for (position, mut node) in std::mem::take(&mut graph.nodes).into_iter().enumerate() {
        for view in node.input_views_mut() {
            if let Some((home, offset)) = &moved[view.buffer] {
                view.buffer = *home;
                view.offset = &view.offset + offset;
            }
        }
        if let [output] = node.outputs.as_slice()
            && node.accesses().iter().any(|access| access.overwrites)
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
                    let versions =
                        node.input_views().map(|view| version(view.buffer, position)).collect();
                    (
                        *computed.entry((anonymous(&node), versions)).or_insert(output.buffer),
                        Expr::default(),
                    )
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

/// The node without what tells it from another that computes the same.
fn anonymous(node: &Node) -> Node {
    let mut node = Node { origin: Origin(0), ..node.clone() };
    node.outputs[0].buffer = BufferId(0);
    node
}
