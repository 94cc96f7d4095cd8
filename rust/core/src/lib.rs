//! The graph of anabranch and every pass over it.
//!
//! A door builds a [`ir::Graph`]; [`pipeline::plan`] turns it into a [`plan::Plan`] that an
//! engine runs. No pass recurses over a graph, and none depends on hash or memory order.
#![forbid(unsafe_code)]

mod assemble;
pub mod checker;
pub mod cluster;
pub mod error;
mod fuse;
pub mod hazards;
pub mod ir;
mod isolate;
pub mod kernel;
pub mod limits;
mod lower;
pub mod model;
mod nest;
pub mod ops;
mod options;
mod order;
pub mod overlap;
pub mod partition;
mod pieces;
pub mod pipeline;
pub mod place;
pub mod plan;
mod rates;
pub mod recorder;
mod regions;
mod rematerialise;
pub mod schedule;
mod simplify;
#[cfg(test)]
mod testing;
pub mod types;
pub mod verify;
