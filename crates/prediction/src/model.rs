//! All that predicting needs of a model, apart from its network.

use anyhow::Result;
use ingest::DETECTOR_FILE;
use run_state::export::Package;
use serde::{Deserialize, Serialize};
use shards::format::Description;
use storage::Store;

#[derive(Clone, Serialize, Deserialize)]
pub struct Model {
    /// The id of the run that the weights come from, and their step. A run that still trains gets other weights.
    pub run: String,
    pub step: u64,
    /// The side of the network's input.
    pub side: usize,
    pub threshold: f64,
    pub cropping: Cropping,
    pub has_decoders: bool,
}

/// How the training faces were cropped.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cropping {
    pub description: Description,
    /// Where the detector that found them is.
    pub detector: Option<String>,
}

impl Model {
    pub fn of_export(store: &Store, package: &Package) -> Result<Model> {
        Ok(Model {
            run: package.run.clone(),
            step: package.step,
            side: package.preprocessing.side,
            threshold: package.threshold,
            cropping: Cropping::stored_in(store, package.description())?,
            has_decoders: package.has_decoders,
        })
    }

    /// Whether it was trained on ready-made crops, and so cannot find a face in a picture.
    pub fn expects_crops(&self) -> bool {
        self.cropping.description.margin().is_none()
    }
}

impl Cropping {
    /// With the detector that `store` keeps, if it has one.
    pub fn stored_in(store: &Store, description: Description) -> Result<Cropping> {
        let detector = store.size(DETECTOR_FILE)?.map(|_| format!("{}/{DETECTOR_FILE}", store.location()));
        Ok(Cropping { description, detector })
    }
}
