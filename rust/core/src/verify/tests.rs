use super::*;
use crate::ir::{Atom, Expr, Interval};
use crate::testing::{control, copy, graph, inputs};

fn cause(graph: &Graph) -> Option<&'static str> {
    verify(graph).err().map(|error| error.cause)
}

/// `for i in range(stop): a[i:] = b[i:]` on ten elements, with `i` declared to stay below ten.
fn triangular_loop(stop: i64) -> Graph {
    let mut graph = graph();
    let index = graph.symbols.push(Interval { low: 0, high: 9 });
    let i = Expr::from(Atom::Symbol(index));
    let [a, b] = inputs(&mut graph, 10).map(|mut view| {
        view.offset = &i * &Expr::from(8);
        view.axes[0].extent = &Expr::from(10) - &i;
        view
    });
    copy(&mut graph, &b, &a);
    let body = std::mem::take(&mut graph.nodes);
    graph.nodes.push(control(
        Control::For { index, start: 0.into(), stop: stop.into(), step: 1, body },
        None,
    ));
    graph
}

#[test]
fn a_loop_must_keep_its_index_in_range() {
    assert_eq!(cause(&triangular_loop(10)), None);
    assert_eq!(cause(&triangular_loop(11)), Some("the operands do not fit the op"));
}

#[test]
fn a_symbol_has_one_binding_and_one_scope() {
    let mut graph = triangular_loop(10);
    graph.nodes.push(graph.nodes[0].clone());
    assert_eq!(cause(&graph), Some("a symbol is bound twice, or after it is used"));
    let Op::Control(first) = graph.nodes[0].op.clone() else { unreachable!() };
    graph.nodes[1] = first.nodes().next().unwrap().clone();
    assert_eq!(cause(&graph), Some("a symbol is used outside its region"));
}

#[test]
fn a_predicate_is_one_bool() {
    let mut graph = graph();
    let [a, b] = inputs(&mut graph, 10);
    copy(&mut graph, &b, &a);
    let body = std::mem::take(&mut graph.nodes);
    let flag = graph.add_array(DType::Bool, &[]);
    let branch = Control::If { if_true: body.clone(), if_false: vec![] };
    for region in [branch, Control::While { condition: vec![], body }] {
        graph.nodes = vec![control(region.clone(), Some(&flag))];
        assert_eq!((cause(&graph), graph.writers()[a.buffer].as_slice()), (None, [0].as_slice()));
        graph.relocate(|buffer| (buffer == a.buffer).then_some((b.buffer, 8)));
        assert_eq!(cause(&graph), Some("a view leaves its buffer"));
        graph.nodes = vec![control(region, Some(&a))];
        assert_eq!(cause(&graph), Some("the operands do not fit the op"));
    }
}
