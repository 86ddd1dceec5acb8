//! A study is a grid of jobs. Each row of its table is one set of settings, run once per protocol and seed.

mod comparison;
mod file;
mod plan;
mod presets;
mod trial_record;
mod values;

pub use comparison::TableFiles;
pub use plan::{Overrides, Study, TestSet, Trial};
