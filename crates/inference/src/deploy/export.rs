//! Writes a run's best weights with all that another program needs to use them.

use anyhow::Result;
use common::fault::refuse;
use config::{Job, Score, WeightSource};
use evaluation::Threshold;
use evaluation::provenance::Lineage;
use indicatif::HumanBytes;
use ingest::DETECTOR_FILE;
use prediction::Cropping;
use report::Results;
use run_state::export::{self as package, Onnx, Package, Preprocessing};
use serde::Serialize;
use serde_json::json;
use shards::format::{Description, StoredFile};
use storage::Bytes;

use crate::deploy::destination::Destination;
use crate::deploy::model::cropping_of;
use crate::deploy::{OnnxFile, card, test_vectors};
use crate::evaluate::TrainedRun;

const TIMM_CONFIG_FILE: &str = "config.json";

/// An export that lacks only its threshold and error rates, which can take long to find.
pub struct Export<'a> {
    run: &'a TrainedRun,
    destination: Destination,
    description: Description,
    lineage: Lineage,
    keeps_decoders: bool,
    weights: Vec<(&'static str, Bytes)>,
    other_files: Vec<(&'static str, Bytes)>,
}

#[derive(Serialize)]
pub struct Exported {
    pub out: String,
    pub threshold: f64,
    pub has_decoders: bool,
    pub files: Vec<StoredFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub onnx: Option<Onnx>,
}

impl Exported {
    pub fn text(&self) -> String {
        let files = self.files.iter().map(|file| format!("  {:<22} {}\n", file.name, HumanBytes(file.bytes)));
        let costs = self.onnx.iter().flat_map(card::costs).map(|cost| cost + "\n");
        format!("Wrote {}\n{}", self.out, String::from_iter(files.chain(costs)))
    }
}

impl<'a> Export<'a> {
    /// Writes nothing, and refuses a place where the export would replace what it did not write.
    /// `keeps_decoders` keeps them even when the score does not need them.
    pub fn begin(run: &'a TrainedRun, out: &str, keeps_decoders: bool) -> Result<Export<'a>> {
        let destination = Destination::open(out, &run.run.record.id)?;
        if run.has_constant_scores() {
            refuse!(
                "this run gave every dev sample the same score, so it tells nothing apart; \
                 check the data with `cluemap inspect --sheet`, or train again with a lower `optimizer.rate`"
            );
        }
        if keeps_decoders && !run.job.loss.needs_decoders() {
            refuse!("this run was trained without decoders; drop --decoders");
        }
        let Cropping { description, detector } = cropping_of(run)?;
        let weights = package::split_weights(&engine::export_weights(&run.job, &run.weights.bytes, keeps_decoders)?)?;
        let weights = Vec::from(weights.map(|(name, content)| (name, Bytes::from(content))));
        let config = serde_json::to_vec_pretty(&engine::encoder(run.job.model.encoder).timm_config(&run.job.model))?;
        let mut other_files = vec![(TIMM_CONFIG_FILE, config.into())];
        if let Some(detector) = &detector {
            other_files.push((DETECTOR_FILE, storage::read_file(detector)?));
        }
        destination.check(card::FILE, None)?;
        for file in describe(&weights).iter().chain(&describe(&other_files)) {
            destination.check(&file.name, Some(file))?;
        }
        Ok(Export {
            run,
            destination,
            description,
            lineage: Lineage::of_run(&run.run)?,
            keeps_decoders,
            weights,
            other_files,
        })
    }

    /// `results` are the rates for the model card, at this threshold.
    pub fn finish(
        mut self,
        threshold: &Threshold,
        results: Option<&Results>,
        onnx: Option<&OnnxFile>,
    ) -> Result<Exported> {
        let mut package = self.package(threshold);
        if let Some(model) = onnx {
            package.onnx = Some(model.facts.clone());
            self.other_files.push((package::ONNX_FILE, model.encode(&package).into()));
            self.other_files.extend(test_vectors::files(&package.preprocessing, self.description.margin(), model)?);
        }
        self.other_files.push((card::FILE, card::write(self.run, &package, results)?.into()));
        package.other_files = describe(&self.other_files);
        let document = serde_json::to_vec_pretty(&package)?;
        let Package { threshold, has_decoders, weights, other_files, onnx, .. } = package;
        let files = [weights, other_files, vec![StoredFile::describe(package::FILE, &document)]].concat();
        self.destination.write([self.weights, self.other_files].concat(), document.into())?;
        Ok(Exported { out: self.destination.store.location().to_owned(), threshold, has_decoders, files, onnx })
    }

    fn package(&self, threshold: &Threshold) -> Package {
        let Job { loss, model: network, precision, .. } = &self.run.job;
        let score = loss.score();
        let encoder = engine::encoder(network.encoder);
        let colours = encoder.colours();
        let first_weights = match (WeightSource::of(&self.lineage.first_weights), encoder.hub_weights()) {
            (WeightSource::Usual, Some(usual)) => usual.repository.into(),
            _ => self.lineage.first_weights.clone(),
        };
        let mut model = json!({ "encoder": network.encoder, "decoder": network.decoder, "weights": first_weights });
        if let Some(size) = network.size {
            model["size"] = size.into();
        }
        if let Some(blocks) = network.blocks {
            model["blocks"] = blocks.into();
        }
        Package {
            format: package::FORMAT,
            run: self.run.run.record.id.clone(),
            step: self.run.weights.step,
            parents: self.lineage.parents.clone(),
            threshold: threshold.value,
            threshold_origin: threshold.origin.clone(),
            score,
            has_decoders: loss.needs_decoders() && (self.keeps_decoders || score != Score::Classifier),
            preprocessing: Preprocessing {
                cropping: self.description.cropping.clone(),
                codec: self.description.codec,
                crop_side: self.description.side,
                side: network.side(),
                mean: colours.mean,
                std: colours.deviation,
            },
            settings: json!({
                "precision": precision,
                "model": model,
                "loss": loss,
            }),
            weights: describe(&self.weights),
            other_files: Vec::new(),
            onnx: None,
        }
    }
}

fn describe(files: &[(&str, Bytes)]) -> Vec<StoredFile> {
    files.iter().map(|(name, content)| StoredFile::describe(name, content)).collect()
}
