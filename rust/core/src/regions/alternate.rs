//! Lets the iterations of a loop take turns at two buffers.
//!
//! A stencil cannot write over the array that it reads, so `u = step(u)` and `u[1:-1] = step(u)`
//! would compute into a temporary and copy that back. Here the new values go to a spare buffer
//! instead, and the two change roles. The body becomes an If on a flag that says whose turn it is.
//! Its sides name the same locals and symbols, which is safe since they never both run, and ends
//! when they are closed.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use crate::ir::{
    BufferId, Control, DType, Effects, Graph, Literal, Node, Op, Operand, Origin, Region, Storage,
    View,
};

/// Smaller arrays are copied within the nearest cache.
const FEWEST_BYTES: i64 = 32 << 10;
/// The nodes of a loop that may be doubled, which bounds the growth of loops within loops.
const MOST_NODES: usize = 2048;
/// A view with this many times fewer elements than an array, such as a border, costs nothing.
const NEGLIGIBLE: i64 = 8;

/// A buffer that a loop renews, and the one with which it takes turns.
struct Pair {
    /// The part that is renewed. The two buffers are kept equal outside it.
    renewed: View,
    spare: BufferId,
    /// The position in the body of the copy that renews it.
    renewal: usize,
    saving: Saving,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Saving {
    /// The renewal can now share a kernel with what it copies.
    Fusion,
    /// The renewal goes, and the local that it copies becomes the spare.
    Local(BufferId),
    /// The spare is the program's own, as in `old, u = u, new`. The copy into it goes.
    Previous(usize),
}

pub fn alternate_buffers(graph: &mut Graph) {
    let mut root = Region { nodes: std::mem::take(&mut graph.nodes), ..Region::default() };
    alternate_within(graph, &mut root);
    graph.nodes = root.nodes;
}

fn alternate_within(graph: &mut Graph, outer: &mut Region) {
    if outer.mode.is_nest || !outer.nodes.iter().any(Node::has_open_regions) {
        return;
    }
    for mut node in std::mem::take(&mut outer.nodes) {
        let mut restoration = None;
        if let Op::Control(control) = &mut node.op {
            control.regions_mut().for_each(|region| alternate_within(graph, region));
            let pairs = find_pairs(graph, control);
            if !pairs.is_empty() {
                restoration = Some(alternate(graph, control, &pairs, node.origin, outer));
            }
        }
        outer.nodes.push(node);
        outer.nodes.extend(restoration);
    }
}

fn find_pairs(graph: &mut Graph, control: &Control) -> Vec<Pair> {
    let (Control::For { body, .. } | Control::While { body, .. }) = control else {
        return Vec::new();
    };
    let mut count = 0;
    control.regions().for_each(|region| Node::walk(&region.nodes, &mut |_| count += 1));
    let effects: Effects = control.nodes().map(Node::effects).sum();
    if body.mode.is_nest || count > MOST_NODES || effects.calls {
        return Vec::new();
    }
    let locals: FxHashSet<BufferId> = body.locals.iter().copied().collect();
    let mut pairs: Vec<Pair> = Vec::new();
    for (renewal, node) in body.nodes.iter().enumerate() {
        // After a failure the caller's arrays must not be a turn behind.
        let is_free = |buffer: BufferId| {
            !(locals.contains(&buffer)
                || effects.fails && graph.buffers[buffer].storage == Storage::Input
                || pairs.iter().any(|it| it.renewed.buffer == buffer || it.spare == buffer))
        };
        let Some((value, renewed)) = as_copy(node) else { continue };
        let bytes = graph.buffers[renewed.buffer].bytes;
        let fills_most = renewed.has_fixed_layout()
            && renewed.offset.as_constant().is_some()
            && 2 * renewed.footprint() * renewed.dtype.size() > bytes.max(2 * FEWEST_BYTES);
        if !(fills_most && locals.contains(&value.buffer) && is_free(renewed.buffer)) {
            continue;
        }
        let (spare, saving) = match previous(graph, body, renewal).filter(|it| is_free(it.1)) {
            Some((position, spare)) => (spare, Saving::Previous(position)),
            None => match saving(graph, control, body, &locals, renewal) {
                Some(saving) => (graph.add_temporary(bytes), saving),
                None => continue,
            },
        };
        pairs.push(Pair { renewed: renewed.clone(), spare, renewal, saving });
    }
    pairs
}

fn as_copy(node: &Node) -> Option<(&View, &View)> {
    match (&node.op, &*node.inputs, &*node.outputs) {
        (Op::Copy, [Operand::View(source)], [target]) => Some((source, target)),
        _ => None,
    }
}

/// A copy of one whole buffer onto another, byte for byte.
fn as_whole_copy(graph: &Graph, node: &Node) -> Option<(BufferId, BufferId)> {
    let (source, target) = as_copy(node)?;
    (graph.is_whole(source) && graph.is_whole(target) && source.axes == target.axes)
        .then_some((source.buffer, target.buffer))
}

fn touches(nodes: &[Node], buffer: BufferId) -> bool {
    let mut found = false;
    Node::walk(nodes, &mut |node| found |= node.views().any(|view| view.buffer == buffer));
    found
}

/// The copy that keeps a buffer's old values just before all are renewed, and its target.
fn previous(graph: &Graph, body: &Region, renewal: usize) -> Option<(usize, BufferId)> {
    let renewed = &body.nodes[renewal].outputs[0];
    let position = (0..renewal).rfind(|&at| touches(&body.nodes[at..=at], renewed.buffer))?;
    let (source, keeper) = as_whole_copy(graph, &body.nodes[position])?;
    (graph.is_whole(renewed)
        && source == renewed.buffer
        && !touches(&body.nodes[position + 1..=renewal], keeper))
    .then_some((position, keeper))
}

/// What a new spare buffer would save, if anything.
fn saving(
    graph: &Graph,
    control: &Control,
    body: &Region,
    locals: &FxHashSet<BufferId>,
    renewal: usize,
) -> Option<Saving> {
    let (before, after) = body.nodes.split_at(renewal + 1);
    let renewed = &before[renewal].outputs[0];
    if let Some((local, _)) = as_whole_copy(graph, &before[renewal])
        && !touches(after, local)
    {
        let mut is_pieced = false;
        Node::walk(before, &mut |node| {
            is_pieced |= node.outputs.iter().any(|it| it.buffer == local && !graph.is_whole(it));
        });
        return (is_pieced || is_stencil(graph, before, locals)).then_some(Saving::Local(local));
    }
    let can_keep_equal = graph.is_whole(renewed) || {
        let writes = |node: &Node| node.outputs.iter().any(|it| it.buffer == renewed.buffer);
        let is_border = |node: &&Node| {
            node.is_map()
                && writes(node)
                && graph.widest(&node.outputs[0]).size() * NEGLIGIBLE <= renewed.size()
        };
        let mut writers = 0;
        for region in control.regions() {
            Node::walk(&region.nodes, &mut |node| writers += usize::from(writes(node)));
        }
        writers == 1 + body.nodes.iter().filter(is_border).count()
    };
    (can_keep_equal && is_stencil(graph, before, locals)).then_some(Saving::Fusion)
}

/// How a value leads to a renewal. The later kinds prevail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    InStep,
    Shifted,
    /// Through a reduction or the like, so it is finished before the renewal starts.
    Finished,
}

/// Whether one kernel could compute what the last node stores, but for reading other elements of
/// the array that it writes.
fn is_stencil(graph: &Graph, nodes: &[Node], locals: &FxHashSet<BufferId>) -> bool {
    let renewed = &nodes[nodes.len() - 1].outputs[0];
    let mut ways = FxHashMap::default();
    for (age, node) in nodes.iter().rev().enumerate() {
        let known = node.outputs.first().and_then(|view| ways.get(&view.buffer).copied());
        let Some(mut way) = known.or((age == 0).then_some(Way::InStep)) else { continue };
        if !node.is_map() && node.op != Op::Gather {
            way = Way::Finished;
        }
        for view in node.input_views() {
            if locals.contains(&view.buffer) {
                let way = way.max(if graph.is_whole(view) { Way::InStep } else { Way::Shifted });
                ways.entry(view.buffer).and_modify(|it| *it = way.max(*it)).or_insert(way);
            } else if view.buffer == renewed.buffer
                && way != Way::Finished
                && (way == Way::Shifted || view != renewed)
                && graph.widest(view).footprint() * NEGLIGIBLE > renewed.size()
            {
                return true;
            }
        }
    }
    false
}

/// Rewrites the loop and adds what goes ahead of it. Returns the node that has to follow it.
fn alternate(
    graph: &mut Graph,
    control: &mut Control,
    pairs: &[Pair],
    origin: Origin,
    outer: &mut Region,
) -> Node {
    let flag = graph.add_array(DType::Bool, &[]);
    let set_flag = |is_exchanged: bool| {
        let value = Literal::new(DType::Bool, &[is_exchanged.into()]).expect("a bool is a byte");
        Node::copy(Operand::Literal(value), flag.clone(), origin)
    };
    let branch = |if_true, if_false| Node {
        op: Op::Control(Box::new(Control::If { group: 0, if_true, if_false })),
        inputs: smallvec![Operand::View(flag.clone())],
        outputs: smallvec![],
        origin,
    };
    let copy = |view: &View, source, target| {
        let [source, target] = [source, target].map(|buffer| View { buffer, ..view.clone() });
        Node::copy(Operand::View(source), target, origin)
    };

    outer.locals.push(flag.buffer);
    outer.nodes.push(set_flag(false));
    let mut restoration = Region::default();
    for Pair { renewed, spare, saving, .. } in pairs {
        let (home, bytes) = (renewed.buffer, graph.buffers[renewed.buffer].bytes);
        if let Saving::Previous(_) = saving {
            let aside = graph.add_temporary(bytes);
            restoration.locals.push(aside);
            let moves = [(home, aside), (*spare, home), (aside, *spare)];
            restoration.nodes.extend(moves.map(|(from, to)| copy(renewed, from, to)));
            continue;
        }
        outer.locals.push(*spare);
        if !graph.is_whole(renewed) {
            outer.nodes.push(copy(&View::row_major(home, DType::UInt8, &[bytes]), home, *spare));
        }
        restoration.nodes.push(copy(renewed, *spare, home));
    }

    let both_turns = |region: &mut Region| {
        let mut exchanged = region.clone();
        pairs.iter().for_each(|pair| exchange(&mut exchanged.nodes, pair));
        (exchanged, std::mem::take(region))
    };
    if let Control::While { condition, .. } = control {
        let (exchanged, plain) = both_turns(condition);
        condition.nodes.push(branch(exchanged, plain));
    }
    if let Control::For { body, .. } | Control::While { body, .. } = control {
        renew_in_spares(graph, body, pairs);
        let (mut exchanged, mut plain) = both_turns(body);
        exchanged.nodes.push(set_flag(false));
        plain.nodes.push(set_flag(true));
        body.nodes.push(branch(exchanged, plain));
    }
    branch(restoration, Region::default())
}

/// Makes the body that of the first turn, after which each spare holds the array.
fn renew_in_spares(graph: &Graph, body: &mut Region, pairs: &[Pair]) {
    for (position, node) in std::mem::take(&mut body.nodes).into_iter().enumerate() {
        let mut nodes = vec![node];
        for pair in pairs {
            let written = nodes.first().and_then(|node| node.outputs.first());
            let written = written.filter(|view| view.buffer == pair.renewed.buffer).cloned();
            match (pair.saving, written) {
                (Saving::Previous(at), _) if at == position => nodes.clear(),
                (Saving::Local(_), _) if pair.renewal == position => nodes.clear(),
                _ if pair.renewal == position => nodes[0].outputs[0].buffer = pair.spare,
                (_, Some(border)) if !graph.is_whole(&pair.renewed) => {
                    let twin = View { buffer: pair.spare, ..border.clone() };
                    nodes.push(Node::copy(Operand::View(border), twin, nodes[0].origin));
                }
                _ => {}
            }
        }
        for pair in pairs {
            match pair.saving {
                _ if position > pair.renewal => exchange(&mut nodes, pair),
                Saving::Local(local) => swap(&mut nodes, local, pair.spare),
                _ => {}
            }
        }
        body.nodes.append(&mut nodes);
    }
}

fn exchange(nodes: &mut [Node], pair: &Pair) {
    swap(nodes, pair.renewed.buffer, pair.spare);
}

fn swap(nodes: &mut [Node], first: BufferId, second: BufferId) {
    Node::walk_mut(nodes, &mut |node| {
        for view in node.views_mut() {
            if view.buffer == first {
                view.buffer = second;
            } else if view.buffer == second {
                view.buffer = first;
            }
        }
    });
}
