//! From a run or an export and some data to an [`evaluation::EvalReport`].

mod calibration;
mod candidate;
mod clue_maps;
mod lean_weights;
mod of_export;
mod of_run;
mod scores;

pub use of_export::StoredExport;
pub use of_run::TrainedRun;

/// Told how many samples have been scored, and how many there are.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);
