//! Lets elementwise work read the pieces of a rolled or concatenated array where they lie.
//!
//! Such an array is a temporary assembled by copies, one per box. The expression that reads it is
//! cut along the boxes' edges into cells. Each cell lies in one box, so it can read that box's
//! source directly, and the copies die. A periodic stencil becomes one kernel for the interior and
//! small ones for the edges.
//!
//! Cutting is always legal: a map's inputs equal its output or miss it, and the cells of a node
//! take the node's place in the program.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{BufferId, Dims, Expr, Graph, IdVec, Node, Op, Operand, Storage, View, Writers};

/// Every cell is more code, so an expression's nodes times its cells may not exceed this.
const MOST_CELL_NODES: usize = 700;
/// Cells must average this many elements, or their launches cost more than the copies did.
const LEAST_CELL_SIZE: i64 = 128;

/// A box of the domain.
#[derive(Clone)]
struct Cell {
    start: Dims,
    shape: Dims,
}

/// One copy into an assembled array. The source has the rank of the domain.
struct Piece {
    cell: Cell,
    source: Operand,
}

/// Maps over one domain, joined by temporaries that nothing else reads.
#[derive(Default)]
struct Expression {
    nodes: Vec<usize>,
    assembled: FxHashMap<BufferId, Vec<Piece>>,
}

pub fn read_pieces_in_place(graph: &mut Graph) {
    let writers = graph.writers();
    if writers.as_slice().iter().all(|writes| writes.len() < 2) {
        return;
    }
    let mut readers: IdVec<BufferId, SmallVec<[(usize, &View); 1]>> = graph.buffers.side_table();
    for (position, node) in graph.nodes.iter().enumerate() {
        node.input_views().for_each(|view| readers[view.buffer].push((position, view)));
    }
    // The readers of a temporary, provided that all are maps with one view of the whole of it.
    let whole_readers = |buffer: BufferId| {
        let (_, view) = *readers[buffer].first()?;
        let alike =
            readers[buffer].iter().all(|&(at, other)| graph.nodes[at].is_map() && other == view);
        let usable =
            graph.is_temporary(buffer) && graph.is_whole(view) && view.footprint() == view.size();
        (usable && alike)
            .then(|| (view, readers[buffer].iter().map(|&(at, _)| at).collect::<Vec<_>>()))
    };

    let mut neighbours: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    let mut join = |members: &[usize]| {
        for pair in members.windows(2) {
            neighbours.entry(pair[0]).or_default().push(pair[1]);
            neighbours.entry(pair[1]).or_default().push(pair[0]);
        }
    };
    let mut assembled = Vec::new();
    let mut is_source: IdVec<BufferId, bool> = graph.buffers.side_table();
    for (buffer, _) in writers.iter().filter(|(_, writes)| writes.len() > 1) {
        if let Some((view, members)) = whole_readers(buffer)
            && let Some(pieces) = pieces(graph, view, &members, &writers)
        {
            pieces
                .iter()
                .filter_map(|piece| piece.source.view())
                .for_each(|source| is_source[source.buffer] = true);
            join(&members);
            assembled.push((buffer, pieces, members[0]));
        }
    }
    if assembled.is_empty() {
        return;
    }
    // A source is about to get new readers, so it has to stay in one piece.
    let mut private: IdVec<BufferId, bool> = graph.buffers.side_table();
    for (buffer, writes) in writers.iter().filter(|(buffer, _)| !is_source[*buffer]) {
        if let &[writer] = writes.as_slice()
            && let Some((view, mut members)) = whole_readers(buffer)
            && graph.nodes[writer].is_map()
            && graph.nodes[writer].outputs[0] == *view
        {
            private[buffer] = true;
            members.push(writer);
            join(&members);
        }
    }

    drop(readers);
    let mut cut: FxHashMap<usize, Vec<Node>> = FxHashMap::default();
    for expression in expressions(assembled, &neighbours) {
        for cell in cells(graph, &expression) {
            let mut temporaries = FxHashMap::default();
            for &position in &expression.nodes {
                let node =
                    restrict(graph, position, &cell, &expression, &private, &mut temporaries);
                cut.entry(position).or_default().push(node);
            }
        }
    }
    let nodes = std::mem::take(&mut graph.nodes).into_iter().enumerate();
    graph.nodes = nodes
        .flat_map(|(position, node)| cut.remove(&position).unwrap_or_else(|| vec![node]))
        .collect();
}

/// The copies that tile `whole`, if their sources stay unchanged until it has been read.
fn pieces(graph: &Graph, whole: &View, readers: &[usize], writers: &Writers) -> Option<Vec<Piece>> {
    let (shape, strides, writes) = (whole.shape(), whole.strides(), &writers[whole.buffer]);
    let last_read = *readers.last()?;
    if writes.len() > MOST_CELL_NODES || *writes.last()? >= readers[0] {
        return None;
    }
    let version = |writes: &[usize], position: usize| writes.partition_point(|&at| at < position);
    let mut pieces: Vec<Piece> = Vec::new();
    for &position in writes {
        let node = Some(&graph.nodes[position]).filter(|node| node.op == Op::Copy)?;
        node.views().all(View::has_fixed_layout).then_some(())?;
        let (target, mut source) = (&node.outputs[0], node.inputs[0].clone());
        let offset =
            target.offset.as_constant().filter(|offset| offset % whole.dtype.size() == 0)?;
        let start: Dims =
            shape.iter().zip(&strides).map(|(extent, stride)| offset / stride % extent).collect();
        // The copy has lost its axes of extent 1, so its axes are matched by stride.
        let axes: Vec<Option<usize>> = strides
            .iter()
            .map(|stride| target.strides().iter().position(|it| it == stride))
            .collect();
        let along = |dims: Dims, absent: i64| -> Dims {
            axes.iter().map(|axis| axis.map_or(absent, |axis| dims[axis])).collect()
        };
        let cell = Cell { start, shape: along(target.shape(), 1) };
        if let Operand::View(view) = &mut source {
            let changes = version(&writers[view.buffer], position)
                != version(&writers[view.buffer], last_read + 1);
            let is_counter = graph.buffers[view.buffer].storage == Storage::Counter;
            if changes || is_counter {
                return None;
            }
            *view = View::new(
                view.buffer,
                view.dtype,
                view.offset.clone(),
                &cell.shape,
                &along(view.strides(), 0),
            );
        }
        let inside =
            (0..shape.len()).all(|axis| cell.start[axis] + cell.shape[axis] <= shape[axis]);
        let is_box =
            target.dtype == whole.dtype && axes.iter().flatten().count() == target.axes.len();
        if !inside || !is_box || pieces.iter().any(|other| other.cell.meets(&cell)) {
            return None;
        }
        pieces.push(Piece { cell, source });
    }
    let covered: i64 = pieces.iter().map(|piece| piece.cell.shape.iter().product::<i64>()).sum();
    (covered == whole.size()).then_some(pieces)
}

/// Groups the assembled arrays, each given with one of its readers, by the expression they are in.
fn expressions(
    assembled: Vec<(BufferId, Vec<Piece>, usize)>,
    neighbours: &FxHashMap<usize, Vec<usize>>,
) -> Vec<Expression> {
    let mut found: Vec<Expression> = Vec::new();
    let mut owners: FxHashMap<usize, usize> = FxHashMap::default();
    for (buffer, pieces, reader) in assembled {
        if !owners.contains_key(&reader) {
            let (mut pending, mut nodes) = (vec![reader], Vec::new());
            while let Some(node) = pending.pop() {
                if owners.insert(node, found.len()).is_none() {
                    nodes.push(node);
                    pending.extend(neighbours.get(&node).into_iter().flatten());
                }
            }
            nodes.sort_unstable();
            found.push(Expression { nodes, ..Expression::default() });
        }
        found[owners[&reader]].assembled.insert(buffer, pieces);
    }
    found
}

/// The grid of all the pieces' edges, or nothing if cutting would not pay.
fn cells(graph: &Graph, expression: &Expression) -> Vec<Cell> {
    let domain = &graph.nodes[expression.nodes[0]].outputs[0];
    let mut cells = vec![Cell { start: Dims::new(), shape: Dims::new() }];
    for (axis, extent) in domain.shape().into_iter().enumerate() {
        let starts = expression.assembled.values().flatten().map(|piece| piece.cell.start[axis]);
        let mut edges: Vec<i64> = starts.chain([extent]).collect();
        edges.sort_unstable();
        edges.dedup();
        let count = cells.len() * (edges.len() - 1);
        if count * expression.nodes.len() > MOST_CELL_NODES
            || count as i64 * LEAST_CELL_SIZE > domain.size()
        {
            return Vec::new();
        }
        let extend = |cell: &Cell, edge: &[i64]| {
            let mut cell = cell.clone();
            cell.start.push(edge[0]);
            cell.shape.push(edge[1] - edge[0]);
            cell
        };
        cells = cells
            .iter()
            .flat_map(|cell| edges.windows(2).map(move |edge| extend(cell, edge)))
            .collect();
    }
    cells
}

/// The part of a node that lies in a cell. Private temporaries are replaced by the cell's own.
fn restrict(
    graph: &mut Graph,
    position: usize,
    cell: &Cell,
    expression: &Expression,
    private: &IdVec<BufferId, bool>,
    temporaries: &mut FxHashMap<BufferId, View>,
) -> Node {
    let mut node = graph.nodes[position].clone();
    let origin = Dims::from_elem(0, cell.start.len());
    let mut part = |view: &View| match private[view.buffer] {
        true => temporaries
            .entry(view.buffer)
            .or_insert_with(|| graph.add_array(view.dtype, &cell.shape))
            .clone(),
        false => cell.of(view, &origin),
    };
    for input in &mut node.inputs {
        let Operand::View(view) = input else { continue };
        let pieces = expression.assembled.get(&view.buffer);
        *input = match pieces.and_then(|pieces| pieces.iter().find(|piece| piece.cell.meets(cell)))
        {
            Some(Piece { source: Operand::View(source), cell: whole }) => {
                Operand::View(cell.of(source, &whole.start))
            }
            Some(Piece { source, .. }) => source.clone(),
            None => Operand::View(part(view)),
        };
    }
    node.outputs[0] = part(&node.outputs[0]);
    node
}

impl Cell {
    fn meets(&self, other: &Self) -> bool {
        let before =
            |a: &Self, b: &Self, axis: usize| a.start[axis] + a.shape[axis] <= b.start[axis];
        (0..self.start.len()).all(|axis| !before(self, other, axis) && !before(other, self, axis))
    }

    /// This cell of a view whose first element is at the point `origin` of the domain.
    fn of(&self, view: &View, origin: &[i64]) -> View {
        let strides = view.strides();
        let shift: i64 =
            (0..strides.len()).map(|axis| (self.start[axis] - origin[axis]) * strides[axis]).sum();
        View::new(view.buffer, view.dtype, &view.offset + &Expr::from(shift), &self.shape, &strides)
    }
}
