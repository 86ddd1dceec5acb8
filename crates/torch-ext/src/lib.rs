//! What tch lacks, as a thin bridge to libtorch.

mod allocator;
pub mod cpu;
pub mod cuda;
mod error;
pub mod group;
pub mod kernel;
mod profile;
pub mod trace;
mod training;

pub use allocator::use_caching_allocator;
pub use error::catch;
pub use profile::{Calls, profile};
pub use training::{Adam, gradients};
