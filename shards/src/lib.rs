//! The shard format, the batch plan, decoding and augmentation.
//!
//! - To get a step's augmented images for training: open the job's [`Data`], and ask a [`Loader`].
//! - To read one prepared data set as it is stored: [`Dataset`].
//! - To write a data set: [`mod@format`]. For tests, [`synthetic`] writes a small one.
//!
//! Pixels are `u8` in the order image, row, column, channel. Label 0 is live and 1 is spoof.
//!
//! ```
//! use std::time::Duration;
//!
//! use shards::synthetic::{self, Sizes};
//! use shards::{Data, Loader};
//!
//! # let folder = tempfile::tempdir()?;
//! # let location = folder.path().to_str().unwrap();
//! synthetic::write(location, Sizes { train: 16, dev: 2, test: 2 })?;
//! let data = format!("data={location}");
//! let job = config::Job::from_preset("tiny", &[&data, "batch.global=16", "batch.micro=4"])?;
//! let loader = Loader::new(Data::open(&job)?, &job);
//!
//! // Lanes 2 and 3 of step 0. Any trainer that asks for them gets the same pixels.
//! let lanes = loader.lanes(0, &[2, 3], Duration::from_secs(60))?.expect("a folder is read in time");
//! assert_eq!(lanes[0].pixels.len(), 4 * job.model.image_bytes());
//! # anyhow::Ok(())
//! ```

mod augment;
pub mod bench;
mod copies;
pub mod crop;
mod data;
mod dataset;
mod domains;
mod fetch;
pub mod format;
mod loader;
mod mixing;
mod plan;
mod shares;
pub mod synthetic;
mod windows;

pub use augment::Augmenter;
pub use copies::CopyFinder;
pub use data::Data;
pub use dataset::Dataset;
pub use domains::{Domains, set_names};
pub use format::{Sample, Skip, Split};
pub use loader::{Lane, Loader, digest};
