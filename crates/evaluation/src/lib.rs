//! From scores to an [`EvalReport`]: error rates, a report and every score. It needs no libtorch.
//!
//! - To rate any model's scores, as `cluemap eval --scores` does: [`of_file()`].
//! - To find out which samples a model has seen: [`provenance`].

pub mod eval_report;
mod machine;
mod of_file;
mod pairing;
pub mod provenance;
mod run_options;
pub mod score_file;
pub mod selection;
pub mod suspects;
mod threshold;

pub use common::table::Labels;
pub use eval_report::EvalReport;
pub use machine::Machine;
pub use of_file::{FileOptions, of_file};
pub use pairing::compare;
pub use run_options::RunOptions;
pub use threshold::{Threshold, ThresholdRule};
