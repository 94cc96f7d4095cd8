//! Recomputes cheap values where they are read, instead of storing them.
//!
//! Fusion joins only nodes that meet point for point. A temporary that is read shifted,
//! broadcast, transposed or reshaped would therefore go through memory. This pass clones its
//! producer into the index space of each such read, after which the two do meet point for point.
//! A clone keeps the place of its original in the program, so it sees the same inputs.

mod reindex;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{BufferId, Graph, IdVec, Node, Op, Operand, View, Writers};
use crate::place::has_kernel;
use reindex::reindex;

/// Extra additions per element that are still cheaper than storing a value and loading it again.
const SHIFT_ALLOWANCE: i64 = 12;
/// The dearest expression to repeat at every point that it is broadcast to.
const BROADCAST_ALLOWANCE: i64 = 3;
/// The same for a scalar, which a kernel computes once, ahead of its loops.
const SCALAR_ALLOWANCE: i64 = 16;
/// An expression this many times as large as its largest input is cheaper to repeat than to keep.
const EXPANSION: i64 = 8;
/// Clones read too, so without a limit they would double along a recurrence.
const MOST_CLONES: usize = 32;

/// A node together with the producers that only it reads, which would be cloned along with it.
#[derive(Clone, Copy)]
struct Tree {
    cost: i64,
    largest_input: i64,
    /// The position of the next write to any of its inputs.
    valid_until: usize,
}

/// An operand of a node in `Pass::nodes`.
#[derive(Clone, Copy)]
struct Read {
    node: usize,
    input: usize,
}

struct Pass<'a> {
    graph: &'a mut Graph,
    /// Originals and clones, each with its position in the program.
    nodes: Vec<(usize, Node)>,
    reads: IdVec<BufferId, SmallVec<[Read; 1]>>,
    inflated: Vec<BufferId>,
}

/// Returns the temporaries that are larger than the value they repeat, and so must be fused away.
/// The originals of the clones are left behind, unread.
pub fn rematerialise(graph: &mut Graph) -> Vec<BufferId> {
    let writers = graph.writers();
    let nodes = std::mem::take(&mut graph.nodes).into_iter().enumerate().collect();
    let mut pass = Pass { reads: graph.buffers.side_table(), graph, nodes, inflated: Vec::new() };
    let trees = pass.trees(&writers);
    // Backwards, so that a producer is judged by the reads of its consumers' clones.
    for (position, tree) in trees.into_iter().enumerate().rev() {
        if !tree.is_some_and(|tree| pass.clone_into_readers(position, tree)) {
            pass.note_reads(position);
        }
    }
    drop((writers, pass.reads));
    pass.nodes.sort_by_key(|(position, _)| *position);
    pass.graph.nodes = pass.nodes.into_iter().map(|(_, node)| node).collect();
    pass.inflated
}

impl Pass<'_> {
    /// The tree of each node that alone and wholly defines a temporary.
    fn trees(&self, writers: &Writers) -> Vec<Option<Tree>> {
        let mut read_count: IdVec<BufferId, usize> = self.graph.buffers.side_table();
        for view in self.nodes.iter().flat_map(|(_, node)| node.input_views()) {
            read_count[view.buffer] += 1;
        }
        let mut trees: Vec<Option<Tree>> = Vec::with_capacity(self.nodes.len());
        for (position, node) in &self.nodes {
            let defines = node.is_map() && has_kernel(self.graph, node) && {
                let output = &node.outputs[0];
                self.graph.is_temporary(output.buffer)
                    && writers[output.buffer].len() == 1
                    && self.graph.is_whole(output)
            };
            let mut tree = Tree {
                cost: self.graph.cost(node).into(),
                largest_input: 0,
                valid_until: usize::MAX,
            };
            for view in node.input_views() {
                let (writes, view) = (&writers[view.buffer], self.graph.widest(view));
                let private = read_count[view.buffer] == 1 && view.footprint() == view.size();
                let producer = writes.first().and_then(|&at| *trees.get(at)?).filter(|_| private);
                let input = producer.unwrap_or(Tree {
                    cost: (view.footprint() > 1).into(),
                    largest_input: view.footprint(),
                    valid_until: *writes
                        .get(writes.partition_point(|at| at <= position))
                        .unwrap_or(&usize::MAX),
                });
                tree.cost += input.cost;
                tree.largest_input = tree.largest_input.max(input.largest_input);
                tree.valid_until = tree.valid_until.min(input.valid_until);
            }
            trees.push(defines.then_some(tree));
        }
        trees
    }

    fn note_reads(&mut self, node: usize) {
        for (input, operand) in self.nodes[node].1.inputs.iter().enumerate() {
            if let Operand::View(view) = operand {
                self.reads[view.buffer].push(Read { node, input });
            }
        }
    }

    fn view(&self, read: Read) -> &View {
        self.nodes[read.node].1.inputs[read.input].view().expect("only views are noted as reads")
    }

    /// Replaces the node at `position` by clones, if that is possible for every read and pays.
    fn clone_into_readers(&mut self, position: usize, tree: Tree) -> bool {
        let output = self.nodes[position].1.outputs[0].clone();
        let reads = std::mem::take(&mut self.reads[output.buffer]);
        let size = output.size();
        let expands = tree.largest_input.saturating_mul(EXPANSION) <= size
            && tree.cost <= BROADCAST_ALLOWANCE;
        let in_step = reads.iter().all(|&read| *self.view(read) == output);
        if in_step && !(expands && reads.len() > 1) {
            return false;
        }
        let fusable = |read: &Read| {
            let (at, reader) = &self.nodes[read.node];
            let scatters = matches!(reader.op, Op::Scatter { .. });
            reader.reads_pointwise(read.input)
                && self.view(*read).has_fixed_layout()
                && !scatters
                && has_kernel(self.graph, reader)
                && *at < tree.valid_until
        };
        if !reads.iter().all(fusable) {
            return false;
        }
        let mut by_view: Vec<Vec<Read>> = Vec::new();
        let mut seen: FxHashMap<&View, usize> = FxHashMap::default();
        for &read in &reads {
            let group = *seen.entry(self.view(read)).or_insert(by_view.len());
            by_view.resize_with(by_view.len().max(group + 1), Vec::new);
            by_view[group].push(read);
        }

        let views = || by_view.iter().map(|group| self.view(group[0]));
        let broadcast = views().any(|view| view.footprint() < view.size());
        let pays = in_step
            || if broadcast {
                tree.cost <= if size == 1 { SCALAR_ALLOWANCE } else { BROADCAST_ALLOWANCE }
            } else {
                let extra = views().map(View::size).sum::<i64>() - size;
                extra.saturating_mul(tree.cost) <= size.saturating_mul(SHIFT_ALLOWANCE)
            };
        if !pays {
            return false;
        }
        // A clone with a single reader can always be fused into it.
        let inflates = broadcast || expands;
        let groups: Vec<_> =
            if inflates { reads.iter().map(|&read| vec![read]).collect() } else { by_view };
        if groups.len() > MOST_CLONES {
            return false;
        }
        let producer = &self.nodes[position].1;
        let clones: Option<Vec<Node>> =
            groups.iter().map(|group| reindex(producer, self.view(group[0]))).collect();
        let Some(clones) = clones else { return false };
        for (mut clone, group) in clones.into_iter().zip(groups) {
            let value = self.graph.add_array(output.dtype, &self.view(group[0]).shape());
            for read in group {
                self.nodes[read.node].1.inputs[read.input] = Operand::View(value.clone());
            }
            if inflates {
                self.inflated.push(value.buffer);
            }
            clone.outputs[0] = value;
            self.nodes.push((position, clone));
            self.note_reads(self.nodes.len() - 1);
        }
        true
    }
}
