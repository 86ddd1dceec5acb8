//! Folders and buckets behind one URL.
//!
//! - To read and write named files in a folder, S3, GCS or Azure: [`Store`]. For a single file, [`read_file`].
//! - To write a command's result without replacing a user's own file: [`OutputFile`].
//! - To keep ranges of remote files on the local disk: [`DiskCache`].
//! - To download pretrained weights: [`hub`].
//!
//! Every call blocks. Make them from any thread that is not a tokio worker.

mod atomic_write;
mod aws_login;
mod aws_profile;
mod aws_role;
mod bucket;
mod cache;
mod clouds;
mod counters;
mod credentials;
mod failure;
mod folder;
pub mod hub;
mod location;
mod network;
mod output_file;
mod retry;
mod store;
mod watchdog;

pub use bytes::Bytes;
pub use cache::{CachedFile, DiskCache, user_cache_folder};
pub use counters::{cache_lookups as count_cache_lookups, register_metrics};
pub use location::absolute;
pub use output_file::OutputFile;
pub use store::{ListedFile, Store, read_file};

/// A large part that starts at a multiple of this, in memory and in its file, is written with little CPU time.
pub const PAGE_BYTES: usize = 4096;
