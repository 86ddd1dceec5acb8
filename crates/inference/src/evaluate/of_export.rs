//! Evaluating an export on prepared data.

use anyhow::Result;
use common::fault::refuse;
use config::Job;
use evaluation::provenance::Provenance;
use evaluation::{EvalReport, Machine, RunOptions, Threshold, ThresholdRule};
use run_state::export::Package;
use shards::Dataset;
use storage::{Bytes, Store};

use crate::evaluate::Progress;
use crate::evaluate::candidate::{Candidate, crop_note};

/// An export with its weights, ready to score on this machine.
pub struct StoredExport {
    pub(crate) store: Store,
    pub(crate) package: Package,
    pub(crate) job: Job,
    pub(crate) weights: Bytes,
    machine: Machine,
}

impl StoredExport {
    /// `None` if there is no export at `location`.
    pub fn open(location: &str, machine: Machine) -> Result<Option<StoredExport>> {
        let store = Store::open(location)?;
        let Some(package) = Package::read(&store)? else { return Ok(None) };
        let job = machine.adapt(&package.job()?);
        Ok(Some(StoredExport { job, weights: package.weights(&store)?, store, package, machine }))
    }

    pub fn evaluate(&self, options: &RunOptions, progress: Progress) -> Result<EvalReport> {
        let Some(data) = &options.data else {
            refuse!("{} is an export, which does not name its data; give --data DATA", self.store.location());
        };
        let sets = [Dataset::open(data, options.protocol.as_deref(), &self.job.cache)?.resized(self.job.model.side())];
        let provenance = Provenance::of_export(&self.package);
        let threshold = || self.threshold(&options.threshold);
        let mut evaluation = self.candidate().rate(&sets, &provenance, threshold, options, progress)?;
        evaluation.results.notes.extend(crop_note(&sets[0].manifest().description, &self.package.description()));
        Ok(evaluation)
    }

    pub(crate) fn threshold(&self, rule: &ThresholdRule) -> Result<Threshold> {
        let ready = self.candidate().ready_threshold(rule)?;
        if rule.aim().is_some() {
            refuse!(
                "an export has no dev data to meet --bpcer or --apcer on; export the run again with it, give --threshold, \
                 or run `cluemap eval` with --data DATA --recalibrate"
            );
        }
        Ok(ready.unwrap_or(Threshold { value: self.package.threshold, origin: self.package.threshold_origin.clone() }))
    }

    fn candidate(&self) -> Candidate<'_> {
        Candidate {
            is_export: true,
            store: &self.store,
            id: &self.package.run,
            step: self.package.step,
            dev: None,
            job: &self.job,
            weights: &self.weights,
            has_decoders: self.package.has_decoders,
            machine: self.machine,
        }
    }
}
