//! A trainer process, and the supervisor that keeps one running per device.
//!
//! Start reading at `training.rs` for the step, then `worker.rs` for what happens between generations. `link/` talks to
//! the coordinator, `process.rs` ends the process, and `supervisor.rs` starts it again.

mod evaluation;
mod exit;
mod heal;
mod link;
mod machine;
mod metrics;
mod oom;
mod peers;
mod process;
mod replica;
mod restart;
mod restore;
mod saver;
mod snapshot;
mod supervisor;
mod supervisor_channel;
mod training;
mod upload_schedule;
mod worker;

pub use link::Contact;
pub use machine::{check_locked_memory, check_shared_memory};
pub use process::work;
pub use restore::check_first_weights;
pub use supervisor::Supervisor;
pub use worker::Options;
