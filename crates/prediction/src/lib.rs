//! From files to decisions. The caller scores the crops, with libtorch or with onnxruntime, so this needs neither.
//!
//! A [`Predictor`] crops each [`Input`] as a [`Model`]'s training data was cropped, and gives [`Predictions`].

mod csv_file;
mod decision;
mod files;
mod map_pictures;
mod model;
mod predict;
mod predictions;

pub use csv_file::CsvFile;
pub use decision::{Decision, Finding};
pub use files::{Listing, list_files};
pub use ingest::Input;
pub use map_pictures::MapPictures;
pub use model::{Cropping, Model};
pub use predict::{Face, Hooks, Predictor, Scored};
pub use predictions::{Prediction, Predictions};
