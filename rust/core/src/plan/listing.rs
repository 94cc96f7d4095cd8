//! A Plan as text: one instruction per line, under its stream.

use std::fmt::{self, Formatter};

use super::{Body, Instruction, Plan};
use crate::ir::Expr;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        list(&self.body, 0, f)
    }
}

fn list(body: &Body, indent: usize, f: &mut Formatter<'_>) -> fmt::Result {
    for (number, stream) in body.streams.iter().enumerate() {
        let label = stream.label.as_ref().map(|label| format!(" {label:?}")).unwrap_or_default();
        writeln!(f, "{:indent$}stream {number}{label}", "")?;
        for instruction in &stream.instructions {
            writeln!(f, "{:indent$}  {instruction}", "")?;
            if let Instruction::While { condition, body, .. } = instruction {
                list(condition, indent + 4, f)?;
                writeln!(f, "{:indent$}  do", "")?;
                list(body, indent + 4, f)?;
            } else {
                instruction.bodies().try_for_each(|body| list(body, indent + 4, f))?;
            }
        }
    }
    Ok(())
}

/// An extent that varies is shown as `?`.
fn shape(extents: &[Expr]) -> String {
    let show = |extent: &Expr| extent.as_constant().map_or("?".into(), |it| it.to_string());
    format!("[{}]", extents.iter().map(show).collect::<Vec<_>>().join(", "))
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launch(launch) => {
                write!(f, "launch k{} {}", launch.kernel.0, shape(&launch.extents))
            }
            Self::Nest(launch) => {
                let threads = if launch.sharing.is_some() { " on all threads" } else { "" };
                write!(f, "nest n{}{threads}", launch.nest.0)
            }
            Self::Tiled(tiled) => {
                let axes = tiled.axes.iter().map(|it| format!("{} of {}", it.chunk, it.extent));
                let stages = tiled.stages.iter().map(|stage| stage.instruction.to_string());
                let [axes, stages]: [Vec<_>; 2] = [axes.collect(), stages.collect()];
                write!(f, "tiles [{}]: {}", axes.join(", "), stages.join("; "))
            }
            Self::MatMul(views) => {
                write!(f, "matmul {} {}", shape(&views[0].extents()), shape(&views[1].extents()))
            }
            Self::Convolution(views) => {
                write!(f, "convolution {:?} {:?}", views[0].shape(), views[1].shape())
            }
            Self::Index { .. } => write!(f, "index"),
            Self::Host { number, .. } => write!(f, "fallback {number}"),
            Self::Record(event) => write!(f, "record e{}", event.0),
            Self::Wait(event) => write!(f, "wait e{}", event.0),
            Self::Switch { switch, .. } => write!(f, "switch s{}", switch.0),
            Self::Activate { switch, side, .. } => write!(f, "activate s{} {side}", switch.0),
            Self::Merge => write!(f, "merge"),
            Self::While { .. } => write!(f, "while"),
            Self::For { .. } => write!(f, "for"),
        }
    }
}
