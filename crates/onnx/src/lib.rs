//! ONNX models that take `crops` and give `scores`. This crate knows nothing of libtorch, or of any one network.
//!
//! Build a [`Graph`], and [`Graph::encode`] gives its file. [`quantise()`] gives the same graph in int8, and a
//! [`Runner`] runs a file on this machine's cores.

mod file;
mod graph;
mod quantise;
mod runner;

pub use graph::{Attribute, Constant, Graph, Id, Node, Values};
pub use quantise::quantise;
pub use runner::Runner;

/// RGB bytes, as `[images, side, side, 3]`.
pub const INPUT: &str = "crops";
/// One number for each image. Higher means spoof.
pub const OUTPUT: &str = "scores";
