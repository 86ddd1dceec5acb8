//! Each command's arguments. A command that needs no tensor has its `run` here too.

pub mod bench;
pub mod check;
pub mod completions;
pub mod coordinator;
pub mod demo;
pub mod eval;
pub mod export;
pub mod history;
pub mod inspect;
pub mod predict;
pub mod preflight;
pub mod prepare;
pub mod schema;
pub mod scorer;
pub mod status;
pub mod stop;
pub mod study;
pub mod train;
pub mod trainer;
pub mod update;
