//! A kernel or a matrix product, seen as loops over places in memory.

use smallvec::{SmallVec, smallvec};

use crate::ir::{BufferId, DType, Dims, Graph, Node, Op, View, gcd};
use crate::kernel::Carry;
use crate::lower::body::Body;
use crate::lower::nest::{self, Loop};
use crate::rates::{ADDITION, PRODUCT_TERM};

/// The columns of a product are cut at multiples of this, where its packed panels begin. No
/// kernel's innermost loop is split into pieces shorter than it.
const COLUMN_UNIT: i64 = 64;
/// A product with fewer columns has a kernel of its own, and so has one with a single row.
const FEWEST_COLUMNS: i64 = 8;
/// A product with sums this long and a result no larger than this divides its sums among threads.
const LONG_SUM: i64 = 2048;
const SMALL_RESULT: i64 = 128 * 128;

/// The part of a loop that an axis of the tiles takes. Think of the loop's index as a number in a
/// mixed radix: the axis is one digit of it, whose unit is `scale` iterations.
#[derive(Clone, Copy)]
pub struct Digit {
    pub level: usize,
    pub scale: i64,
}

pub struct Stage {
    /// The number of its group. Stages run in this order.
    pub group: usize,
    pub label: Option<u32>,
    /// Without its places. A product has none.
    pub kernel: Option<(Body, Carry)>,
    pub places: Vec<View>,
    pub writes: SmallVec<[bool; 8]>,
    /// Those of a product are its batch, its rows, its columns and its sums.
    pub loops: Vec<Loop>,
    /// In additions.
    pub work: i64,
}

/// The points of a group's loops or of its result, if it can be a stage. Tiles run in any order,
/// so nothing in them may fail.
pub fn points(graph: &Graph, group: &[usize]) -> Option<i64> {
    let mut nodes = group.iter().map(|&node| &graph.nodes[node]);
    let is_plain = |node: &Node| !node.can_fail() && node.views().all(View::has_fixed_layout);
    let first = &graph.nodes[group[0]];
    let suits = nodes.all(is_plain)
        && if first.op == Op::MatMul { suits_blocks(first) } else { first.domain().is_some() };
    suits.then(|| first.outputs[0].size()).filter(|&points| points > 1)
}

fn suits_blocks(product: &Node) -> bool {
    let [a, b, c] = operands(product);
    let (shape, rank) = (c.shape(), c.axes.len());
    let (m, n, k) = (shape[rank - 2], shape[rank - 1], a.shape()[rank - 1]);
    let may_be_symmetric = a.buffer == b.buffer && a.offset == b.offset && m == n;
    matches!(c.dtype, DType::Float32 | DType::Float64)
        && c.strides()[rank - 1] == c.dtype.size()
        && (m > 1 && n >= FEWEST_COLUMNS)
        && (k < LONG_SUM || m * n > SMALL_RESULT)
        && !may_be_symmetric
}

fn operands(product: &Node) -> [&View; 3] {
    let mut views = product.views();
    [(); 3].map(|()| views.next().expect("the node is verified"))
}

impl Stage {
    /// `is_private` tells the temporaries that no other group touches.
    pub fn new(
        graph: &Graph,
        group: usize,
        members: &[usize],
        is_private: &dyn Fn(BufferId) -> bool,
    ) -> Self {
        let nodes: SmallVec<[&Node; 8]> = members.iter().map(|&node| &graph.nodes[node]).collect();
        let label = graph.labels.of(nodes[0].origin);
        let points = |loops: &[Loop]| loops.iter().map(|it| it.extent as f64).product::<f64>();
        let Some(domain) = nodes[0].domain() else {
            let places: Vec<View> = operands(nodes[0]).into_iter().cloned().collect();
            let loops = product_loops(&places);
            let term = places[2].dtype.size() as f64 * PRODUCT_TERM / ADDITION;
            let (work, writes) = ((points(&loops) * term) as i64, smallvec![false, false, true]);
            return Self { group, label, kernel: None, places, writes, loops, work };
        };
        let (mut body, carry) = (Body::new(graph, &nodes, is_private), Carry::of_all(&nodes));
        let places = std::mem::take(&mut body.places);
        let writes = (0..places.len()).map(|place| body.writes(place)).collect();
        let loops = nest::loops(graph, domain, carry, &places);
        let work = (points(&loops) * f64::from(body.cost)) as i64;
        Self { group, label, kernel: Some((body, carry)), places, writes, loops, work }
    }

    pub fn is_product(&self) -> bool {
        self.kernel.is_none()
    }

    pub fn stride(&self, place: usize, digit: Digit) -> i64 {
        self.loops[digit.level].strides[place] * digit.scale
    }

    /// The positions that a tile takes a multiple of, if a digit of this extent can be an axis.
    pub fn unit(&self, digit: Digit, extent: i64) -> Option<i64> {
        let top = digit.scale * extent;
        let is_leading = top == self.loops[digit.level].extent;
        let from_inside = self.loops.len() - 1 - digit.level;
        let columns = || COLUMN_UNIT / gcd(COLUMN_UNIT.into(), digit.scale.into()) as i64;
        match (self.is_product(), from_inside) {
            // The rows of a block are consecutive, and so are its columns.
            (true, 1) => is_leading.then(columns),
            (true, 2) => is_leading.then_some(1),
            (false, 0) => (is_leading || top >= COLUMN_UNIT).then_some(1),
            _ => Some(1),
        }
    }

    /// The loops, split so that each of the digits, given with its extent, leads one of its own.
    pub fn exposed(&self, digits: &[(Digit, i64)]) -> Vec<Loop> {
        let mut loops = Vec::with_capacity(self.loops.len() + digits.len());
        for (level, whole) in self.loops.iter().enumerate() {
            let here = digits.iter().enumerate().filter(|(_, (digit, _))| digit.level == level);
            let mut here: SmallVec<[_; 4]> =
                here.map(|(axis, &(digit, extent))| (digit.scale, extent, axis)).collect();
            here.sort_unstable();
            let (outside, mut bottom) = (loops.len(), 1);
            let mut add = |bottom: i64, top: i64, cut| {
                let strides = whole.strides.iter().map(|stride| stride * bottom).collect();
                let part = Loop { cut, ..Loop::fixed(top / bottom, whole.carried, strides) };
                loops.insert(outside, part);
            };
            for &(scale, extent, axis) in &here {
                add(bottom, scale * extent, Some((axis, scale / bottom)));
                bottom = scale * extent;
            }
            if here.is_empty() || bottom < whole.extent {
                add(bottom, whole.extent, None);
            }
        }
        loops
    }

    /// The elements of a place, with the digits as its first axes.
    pub fn view(&self, place: usize, digits: &[(Digit, i64)]) -> View {
        let leading = digits.iter().map(|&(digit, extent)| (extent, self.stride(place, digit)));
        let loops = self.exposed(digits);
        let rest = loops.iter().map(|it| (it.cut.map_or(it.extent, |it| it.1), it.strides[place]));
        let (shape, strides): (Dims, Dims) = leading.chain(rest).unzip();
        let View { buffer, dtype, ref offset, .. } = self.places[place];
        View::new(buffer, dtype, offset.clone(), &shape, &strides)
    }
}

/// A batch whose items follow each other and share `b` becomes more rows.
fn product_loops(places: &[View]) -> Vec<Loop> {
    let ([a, b, c], shape) = ([0, 1, 2].map(|it| places[it].strides()), places[2].shape());
    let (rows, columns) = (shape.len() - 2, shape.len() - 1);
    let batch = (0..rows).filter(|&axis| shape[axis] > 1);
    let batch = batch.map(|it| Loop::fixed(shape[it], false, smallvec![a[it], b[it], c[it]]));
    let last = Loop::fixed(shape[rows], false, smallvec![a[rows], 0, c[rows]]);
    let mut loops = nest::coalesce(batch.chain([last]).collect());
    loops.push(Loop::fixed(shape[columns], false, smallvec![0, b[columns], c[columns]]));
    loops.push(Loop::fixed(places[0].shape()[columns], true, smallvec![a[columns], b[rows], 0]));
    loops
}
