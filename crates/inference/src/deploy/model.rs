//! All that scoring a new file needs, from a run or from an export.

use anyhow::{Context, Result};
use config::Job;
use evaluation::{Machine, Threshold, ThresholdRule};
use ingest::DETECTOR_FILE;
use serde_json::json;
use shards::format::{Description, Manifest};
use storage::{Bytes, Store};

use crate::evaluate::{Progress, StoredExport, TrainedRun};

pub struct Model {
    pub(crate) job: Job,
    /// A safetensors file.
    pub(crate) weights: Bytes,
    pub(crate) threshold: Threshold,
    pub(crate) cropping: Cropping,
    pub(crate) has_decoders: bool,
}

/// How the training faces were cropped.
pub(crate) struct Cropping {
    pub description: Description,
    /// Where the detector that found them is.
    pub detector: Option<String>,
}

impl Model {
    /// Opens a run or an export. `with_maps` says that clue maps will be asked of it.
    pub fn open(
        location: &str,
        machine: Machine,
        with_maps: bool,
        rule: &ThresholdRule,
        progress: Progress,
    ) -> Result<Model> {
        let Some(export) = StoredExport::open(location, machine)? else {
            let run = TrainedRun::open(location, machine, with_maps)?;
            if run.has_constant_scores() {
                tracing::warn!("this run gave every dev sample the same score, so its decisions mean nothing");
            }
            return Model::of_run(&run, run.threshold(rule, progress)?);
        };
        Ok(Model {
            threshold: export.threshold(rule)?,
            cropping: Cropping { description: export.package.description(), detector: detector_in(&export.store)? },
            has_decoders: export.package.has_decoders,
            job: export.job,
            weights: export.weights,
        })
    }

    /// Whether it was trained on ready-made crops, and so cannot find a face in a picture.
    pub fn expects_crops(&self) -> bool {
        !has_detector(&self.cropping.description)
    }

    fn of_run(run: &TrainedRun, threshold: Threshold) -> Result<Model> {
        Ok(Model {
            job: run.job.clone(),
            weights: run.weights.bytes.clone(),
            threshold,
            cropping: Cropping::of_run(run)?,
            has_decoders: run.job.loss.needs_decoders(),
        })
    }
}

impl Cropping {
    /// The crop settings of the run's largest data set. Data sets whose faces were detected take precedence over
    /// ready-made crops, so that `predict` looks for a face whenever it can. The order of the data sets never matters.
    pub fn of_run(run: &TrainedRun) -> Result<Cropping> {
        let sets = (0..run.job.data.len()).map(|position| run.training_data(position)).collect::<Result<Vec<_>>>()?;
        let precedence = |(_, manifest): &(Store, Manifest)| {
            let Manifest { description, protocols, .. } = manifest;
            let train = protocols[0].splits.train;
            let settings = json!([description.cropping, description.codec]).to_string();
            (has_detector(description), train.live + train.spoof, settings)
        };
        let (store, manifest) = sets.into_iter().max_by_key(precedence).context("the run names no data set")?;
        Ok(Cropping { description: manifest.description, detector: detector_in(&store)? })
    }
}

fn has_detector(description: &Description) -> bool {
    !description.cropping["detector"].is_null()
}

fn detector_in(store: &Store) -> Result<Option<String>> {
    Ok(store.size(DETECTOR_FILE)?.map(|_| format!("{}/{DETECTOR_FILE}", store.location())))
}
