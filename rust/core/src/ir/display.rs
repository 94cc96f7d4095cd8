//! A graph as text, for people who look between the passes. Nothing parses it.

use std::fmt::{self, Display, Formatter};

use super::{Atom, Closed, Control, Expr, Graph, Node, Op, Operand, View};

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut used: Vec<_> = Vec::new();
        Node::walk(&self.nodes, &mut |node| used.extend(node.views().map(|view| view.buffer)));
        used.sort();
        used.dedup();
        for id in used {
            let buffer = self.buffers[id];
            writeln!(f, "b{}: {:?}, {} bytes", id.0, buffer.storage, buffer.bytes)?;
        }
        self.list(&self.nodes, 0, f)
    }
}

impl Graph {
    fn list(&self, nodes: &[Node], indent: usize, f: &mut Formatter<'_>) -> fmt::Result {
        for node in nodes {
            let outputs: Vec<_> = node.outputs.iter().map(View::to_string).collect();
            let inputs: Vec<_> = node.inputs.iter().map(Operand::to_string).collect();
            let (outputs, inputs, name) = (outputs.join(", "), inputs.join(", "), self.name(node));
            let sign = if outputs.is_empty() { "" } else { " = " };
            writeln!(f, "{:indent$}{outputs}{sign}{name}({inputs})  # {}", "", node.origin.0)?;
            if let Op::Control(control) = &node.op {
                for region in control.regions() {
                    writeln!(f, "{:indent$}{{", "")?;
                    self.list(&region.nodes, indent + 2, f)?;
                    writeln!(f, "{:indent$}}}", "")?;
                }
            }
        }
        Ok(())
    }

    fn name(&self, node: &Node) -> String {
        fn header<R>(control: &Control<R>) -> String {
            match control {
                Control::If { .. } => "if".into(),
                Control::While { .. } => "while".into(),
                Control::For { index, start, stop, step, .. } => {
                    format!("for s{} in {start}:{stop}:{step} ", index.0)
                }
            }
        }
        let function = node.function().map_or("", |(op, _)| &self.ops[op].name);
        match &node.op {
            Op::Elementwise(_) => function.into(),
            Op::Reduce { axes, .. } => format!("reduce {function} over {axes:#b} "),
            Op::Scan { axis, .. } => format!("scan {function} along {axis} "),
            Op::Scatter { .. } => format!("scatter {function}"),
            Op::Index(symbol) => format!("s{} = index", symbol.0),
            Op::Control(control) => header(control),
            Op::Closed(closed) => match &**closed {
                Closed::Control(control) => header(control),
                Closed::Switch(symbol) => format!("s{} = switch", symbol.0),
                Closed::Activate { switch, side, .. } => format!("activate s{} {side} ", switch.0),
                Closed::Merge(_) => "merge".into(),
            },
            plain => format!("{plain:?}").to_lowercase(),
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::View(view) => view.fmt(f),
            Self::Literal(literal) => {
                write!(f, "{} 0x", literal.dtype.name())?;
                literal.bytes().iter().rev().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }
    }
}

/// Each axis is an extent and, after `*`, a stride in bytes.
impl Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let axes: Vec<_> =
            self.axes.iter().map(|axis| format!("{}*{}", axis.extent, axis.stride)).collect();
        write!(f, "b{}+{}:{}[{}]", self.buffer.0, self.offset, self.dtype.name(), axes.join(" "))
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(constant) = self.as_constant() {
            return constant.fmt(f);
        }
        write!(f, "({}", self.constant_term())?;
        for (atom, factor) in self.terms() {
            match atom {
                Atom::Symbol(symbol) => write!(f, "{factor:+}s{}", symbol.0),
                Atom::Product(a, b) => write!(f, "{factor:+}*{a}*{b}"),
                Atom::Minimum(a, b) => write!(f, "{factor:+}min({a}, {b})"),
                Atom::Maximum(a, b) => write!(f, "{factor:+}max({a}, {b})"),
                Atom::Quotient(a, divisor) => write!(f, "{factor:+}({a}//{divisor})"),
            }?;
        }
        write!(f, ")")
    }
}
