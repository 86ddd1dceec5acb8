//! What most other crates need, and none of them owns.
//!
//! - To say that the user must change something, and exit with the right code: [`fault`].
//! - To read a table as people save it, or write one for a spreadsheet: [`table`].
//! - To serve metrics and health checks: [`monitor`].
//! - To name a file of pretrained weights: [`hub`].
//! - To draw random numbers that are the same in every release: [`draws`].
//! - To use threads in a process that may have been forked: [`per_process`].

pub mod draws;
pub mod fault;
pub mod hub;
pub mod monitor;
pub mod per_process;
pub mod table;
