//! Using a trained model: a [`Model`] scores new crops, and an [`Export`] writes it for other programs.

mod card;
mod destination;
mod export;
mod model;
mod onnx_file;
mod test_vectors;

pub use export::{Export, Exported};
pub use model::Model;
pub use onnx_file::{OnnxFile, Quantisation};
