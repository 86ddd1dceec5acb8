//! All that scoring a new file needs, from a run or from an export.

use anyhow::{Context, Result};
use common::fault::refuse;
use config::Job;
use engine::Scorer;
use evaluation::{Machine, ThresholdRule};
use prediction::{Cropping, Scored};
use serde_json::json;
use shards::format::Manifest;
use storage::{Bytes, Store};

use crate::evaluate::{Progress, StoredExport, TrainedRun};

/// A model that is ready to score.
pub struct Model {
    pub facts: prediction::Model,
    scorer: Scorer,
    with_maps: bool,
}

impl Model {
    /// Opens a run or an export. If `with_maps`, it gives clue maps too.
    pub fn open(
        location: &str,
        machine: Machine,
        with_maps: bool,
        rule: &ThresholdRule,
        progress: Progress,
    ) -> Result<Model> {
        if let Some(export) = StoredExport::open(location, machine)? {
            let mut facts = prediction::Model::of_export(&export.store, &export.package)?;
            facts.threshold = export.threshold(rule)?.value;
            return Model::load(facts, &export.job, &export.weights, with_maps);
        }
        let run = TrainedRun::open(location, machine, with_maps)?;
        if run.has_constant_scores() {
            tracing::warn!("this run gave every dev sample the same score, so its decisions mean nothing");
        }
        let facts = prediction::Model {
            run: run.run.record.id.clone(),
            step: run.weights.step,
            side: run.job.model.side(),
            threshold: run.threshold(rule, progress)?.value,
            cropping: cropping_of(&run)?,
            has_decoders: run.job.loss.needs_decoders(),
        };
        Model::load(facts, &run.job, &run.weights.bytes, with_maps)
    }

    fn load(facts: prediction::Model, job: &Job, weights: &Bytes, with_maps: bool) -> Result<Model> {
        if with_maps && !facts.has_decoders {
            refuse!("this model has no decoders, so no clue maps; drop --maps, or export its run with --decoders");
        }
        Ok(Model { facts, scorer: Scorer::load(job, engine::device(job.device, 0)?, weights, with_maps)?, with_maps })
    }

    pub fn score(&self, pixels: &[u8]) -> Result<Scored> {
        let outputs = self.scorer.score(pixels, self.with_maps)?;
        Ok(Scored { scores: outputs.scores, maps: outputs.maps.unwrap_or_default() })
    }
}

/// The crop settings of the run's largest data set. Data sets whose faces were detected take precedence over
/// ready-made crops, so that `predict` looks for a face whenever it can. The order of the data sets never matters.
pub(crate) fn cropping_of(run: &TrainedRun) -> Result<Cropping> {
    let sets = (0..run.job.data.len()).map(|position| run.training_data(position)).collect::<Result<Vec<_>>>()?;
    let precedence = |(_, manifest): &(Store, Manifest)| {
        let Manifest { description, protocols, .. } = manifest;
        let train = protocols[0].splits.train;
        let settings = json!([description.cropping, description.codec]).to_string();
        (description.margin().is_some(), train.live + train.spoof, settings)
    };
    let (store, manifest) = sets.into_iter().max_by_key(precedence).context("the run names no data set")?;
    Cropping::stored_in(&store, manifest.description)
}
