//! From a data set as people have it to shards of face crops.
//!
//! - To prepare a data set: [`prepare()`], with [`Options`].
//! - To add files to one, or to drop or relabel some: [`update()`].
//! - To crop a new file as the training data was cropped: [`Cropper`].
//! - To see what a prepared data set holds: [`inspect`].
//! - To support another published data set: add a file under `readers/`, as `readers/mod.rs` describes.
//!
//! A reader (`readers`) lists a `Source`'s files in a `Catalog`. Then `splits` cuts any splits that it lacks, `plan`
//! assigns the files to shards, and `workers` crop them and store the shards.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let source = folder.path().join("faces");
//! # let out = folder.path().join("data");
//! # for (number, name) in ["train/live", "train/spoof", "dev/live", "dev/spoof"].into_iter().enumerate() {
//! #     std::fs::create_dir_all(source.join(name))?;
//! #     image::RgbImage::from_pixel(32, 32, image::Rgb([number as u8; 3])).save(source.join(name).join("1.png"))?;
//! # }
//! # let source = source.to_str().unwrap();
//! # let out = out.to_str().unwrap();
//! // `source` has one ready-made crop in each of train/live, train/spoof, dev/live and dev/spoof.
//! let options = ingest::Options { cropped: true, ..ingest::Options::new(source, out) };
//! let summary = ingest::prepare(&options, &|_done, _total| {})?;
//! assert_eq!(summary.splits.train.total(), 2);
//! # anyhow::Ok(())
//! ```

mod catalog;
mod changes;
mod crop;
mod cropper;
pub mod demo;
mod face;
mod groups;
pub mod inspect;
pub mod limits;
mod media_kind;
mod memory;
mod options;
mod overlap;
mod picture;
mod plan;
mod prepare;
mod readers;
pub mod sheet;
mod skips;
mod source;
mod split_column;
mod split_names;
mod splits;
mod summary;
mod unchanged;
mod update;
mod video;
mod workers;

pub use common::table::Labels;
pub use crop::{Ambiguity, Crop, Frame, Input, Miss, OtherFace};
pub use cropper::{Cropper, Cropping, DETECTOR_FILE, cut_out};
pub use media_kind::MediaKind;
pub use options::{Options, Part};
pub use overlap::{Overlap, PictureCopy};
pub use prepare::prepare;
pub use source::is_media;
pub use split_column::SplitColumn;
pub use split_names::SplitNames;
pub use summary::Summary;
pub use update::{Update, Updated, update};
