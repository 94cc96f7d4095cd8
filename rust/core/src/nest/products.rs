//! Spells matrix products out as loops, since a nest calls no library.

use smallvec::smallvec;

use crate::ir::{Axis, Expr, Graph, Literal, Node, Op, OpId, Operand, Region, View};

/// The multiplication and the addition.
pub fn arithmetic(graph: &Graph) -> Option<[OpId; 2]> {
    Some([graph.ops.find("multiply")?, graph.ops.find("add")?])
}

pub fn spell_out(graph: &mut Graph, region: &mut Region) {
    for mut node in std::mem::take(&mut region.nodes) {
        match &mut node.op {
            Op::MatMul => {
                let [terms, sum] = as_loops(graph, &node);
                region.locals.push(terms.outputs[0].buffer);
                region.nodes.extend([terms, sum]);
                continue;
            }
            Op::Control(control) => control.regions_mut().for_each(|it| spell_out(graph, it)),
            _ => {}
        }
        region.nodes.push(node);
    }
}

/// Two nodes over `(batch..., m, k, n)`, which fusion joins.
fn as_loops(graph: &mut Graph, product: &Node) -> [Node; 2] {
    let [multiply, add] = arithmetic(graph).expect("a product without them is in no nest");
    let [a, b, c] = [0, 1, 2].map(|at| product.views().nth(at).expect("the node is verified"));
    let m = c.axes.len() - 2;
    let repeated = |view: &View, at: usize, like: &Axis| {
        let mut view = view.clone();
        view.axes.edit(|axes| axes.insert(at, Axis { stride: Expr::default(), ..like.clone() }));
        view
    };
    let factors = [repeated(a, m + 2, &c.axes[m + 1]), repeated(b, m, &c.axes[m])];
    let terms = graph.add_bounded_array(c.dtype, &factors[0].extents());
    let zero = Literal::new(c.dtype, &vec![0; c.dtype.size() as usize]).expect("it is one element");
    [
        Node {
            op: Op::Elementwise(multiply),
            inputs: factors.map(Operand::View).into(),
            outputs: smallvec![terms.clone()],
            origin: product.origin,
        },
        Node {
            op: Op::Reduce { op: add, axes: 1 << (m + 1) },
            inputs: smallvec![Operand::View(terms), Operand::Literal(zero)],
            outputs: smallvec![repeated(c, m + 1, &a.axes[m + 1])],
            origin: product.origin,
        },
    ]
}
