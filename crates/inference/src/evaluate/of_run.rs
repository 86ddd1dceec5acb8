//! Evaluating a run's best weights, on its own data or on another data set.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use common::fault::refuse;
use config::Job;
use evaluation::eval_report::{EvalReport, stored_results};
use evaluation::provenance::Provenance;
use evaluation::selection::Selection;
use evaluation::{Machine, RunOptions, Threshold, ThresholdRule};
use report::{Epoch, Results, RunFacts, Training};
use run_state::{Outcome, Run, StepRecord, Weights};
use shards::format::{MANIFEST, Manifest};
use shards::{Data, Dataset, Split};
use storage::Store;

use crate::evaluate::candidate::{Candidate, crop_note};
use crate::evaluate::{Progress, lean_weights};

const OWN_CAMERAS: &str = "These samples come from the data that the model was trained on, so the rates hold only for \
    its cameras. On other cameras they are usually far worse.";

/// A run with its best weights, ready to score on this machine.
pub struct TrainedRun {
    pub run: Run,
    pub weights: Weights,
    /// The run's job, changed to score here.
    pub job: Job,
    machine: Machine,
}

impl TrainedRun {
    /// Unless `with_maps`, the weights may lack decoders that the score does not need.
    pub fn open(location: &str, machine: Machine, with_maps: bool) -> Result<TrainedRun> {
        let run = Run::open(location)?;
        let lean = if with_maps { None } else { lean_weights::read(&run) };
        let weights = lean.map_or_else(|| run.weights(), Ok)?;
        Ok(TrainedRun { weights, job: machine.adapt(&run.record.job), run, machine })
    }

    /// Whether its weights gave every dev sample the same score.
    pub fn has_constant_scores(&self) -> bool {
        self.weights.evaluation.as_ref().is_some_and(|evaluation| evaluation.rates.is_constant)
    }

    pub fn evaluate(&self, options: &RunOptions, progress: Progress) -> Result<EvalReport> {
        let sets = self.sets(options)?;
        let threshold = || self.threshold(&options.threshold, progress);
        let mut evaluation =
            self.candidate().rate(&sets, &Provenance::of_run(&self.run)?, threshold, options, progress)?;
        evaluation.training = self.training()?;
        let notes =
            [self.notes(options), self.notes_on_data(&sets, options), untested_attacks(&sets, &evaluation, options)?];
        evaluation.results.notes.extend(notes.concat());
        Ok(evaluation)
    }

    /// The results saved at `location`, or in their usual place, if these weights and options would give them again.
    pub fn stored_results(&self, location: Option<&str>, options: &RunOptions) -> Result<Option<Results>> {
        let sets = self.sets(options)?;
        let stored = stored_results(location.unwrap_or(&self.candidate().usual_location(&sets, options)))?;
        let threshold = self.threshold(&options.threshold, &|_, _| ())?.value;
        let facts = self.candidate().facts(&sets, options)?;
        // Releases up to 0.2 looked for no leaks.
        let is_current = |stored: &Results| {
            let stored_facts = stored.run.clone().map(|facts| RunFacts { images_per_second: 0.0, ..facts });
            stored.threshold == threshold && stored_facts.as_ref() == Some(&facts) && stored.leaks.is_some()
        };
        Ok(stored.filter(is_current))
    }

    /// Unless the rule says otherwise, the threshold from the run's own dev split. The split is scored again only if the
    /// rule has another aim than the stored threshold, or if none is stored.
    pub fn threshold(&self, rule: &ThresholdRule, progress: Progress) -> Result<Threshold> {
        let name = if self.job.domain.holdout.is_some() { "the run's held-out domain" } else { "the run's dev split" };
        if let Some(ready) = self.candidate().ready_threshold(rule)? {
            return Ok(ready);
        }
        if let Some(stored) = self.weights.evaluation.as_ref().filter(|_| *rule == ThresholdRule::Usual) {
            return Ok(Threshold::from_dev(name, stored.rates.threshold, run_state::aim(&self.job)));
        }
        self.candidate().threshold_on(&self.deciding_dev()?, name, rule.aim(), progress)
    }

    /// The dev samples that set the threshold.
    pub(crate) fn deciding_dev(&self) -> Result<Selection> {
        let data = self.own_data()?;
        Ok(Selection::new(data.sets(), &[Split::Dev])?.select(&data.deciding_dev_rows()))
    }

    /// The test samples of its own data that it has not seen, if there are any.
    pub(crate) fn own_test(&self) -> Result<Option<Selection>> {
        let data = self.own_data()?;
        if data.count(Split::Test) == 0 {
            return Ok(None);
        }
        let test = Selection::new(data.sets(), &[Split::Test])?;
        let is_seen = Provenance::of_run(&self.run)?.has_seen(&test.signatures()?, true);
        let unseen = Vec::from_iter((0..is_seen.len()).filter(|&row| !is_seen[row]));
        Ok((!unseen.is_empty()).then(|| test.select(&unseen)))
    }

    fn candidate(&self) -> Candidate<'_> {
        Candidate {
            is_export: false,
            store: &self.run.store,
            id: &self.run.record.id,
            step: self.weights.step,
            dev: self.weights.evaluation.as_ref(),
            job: &self.job,
            weights: &self.weights.bytes,
            has_decoders: self.job.loss.needs_decoders(),
            machine: self.machine,
        }
    }

    fn sets(&self, options: &RunOptions) -> Result<Vec<Dataset>> {
        if !options.names_other_data() {
            return Ok(self.own_data()?.sets().to_vec());
        }
        let own = &self.job.data[0];
        let store = Store::open(options.data.as_ref().unwrap_or(&own.path))?;
        // A copy of the run's own data must be seen through the run's protocol, or test would hold training samples.
        let manifest = Manifest::read(&store)?;
        let own_protocol = own.protocol.as_deref().or(self.job.protocol.as_deref());
        let own_protocol = own_protocol.filter(|name| manifest.protocol_position(Some(name)).is_ok());
        let set = Dataset::in_store(store, options.protocol.as_deref().or(own_protocol), &self.job.cache)?;
        Ok(vec![set.resized(self.job.model.side())])
    }

    fn own_data(&self) -> Result<Data> {
        let data =
            Data::open(&self.job).context("cannot open the run's data (if it has moved, name it with --data)")?;
        if data.fingerprint() != self.run.record.data {
            let path = &self.job.data[0].path;
            refuse!(
                "the data at {path} has changed since the run was trained, so its test split may hold training \
                 samples; put the old data back, or pass `--data {path}` to evaluate on it as it is"
            );
        }
        Ok(data)
    }

    /// The manifest of one of the run's data sets, and where it lies. The run keeps a copy, so the data may be gone.
    pub(crate) fn training_data(&self, position: usize) -> Result<(Store, Manifest)> {
        let copy = Store::open(&format!("{}/data/{position}", self.run.store.location()))?;
        let store = if copy.size(MANIFEST)?.is_some() { copy } else { Store::open(&self.job.data[position].path)? };
        let manifest = Manifest::read(&store).context("cannot tell how the run's faces were cropped")?;
        Ok((store, manifest))
    }

    fn notes(&self, options: &RunOptions) -> Vec<String> {
        let is_finished = self.run.record.ending.as_ref().is_some_and(|ending| ending.outcome == Outcome::Finished);
        let notes = [
            (!is_finished, "The run has not finished. These are its best weights so far."),
            (
                options.split == Some(Split::Dev),
                "A dev split chooses the weights and the threshold. If this one did, the rates flatter the run.",
            ),
            (
                options.data.is_none() && options.protocol.is_some(),
                "Another protocol's test split may hold people that the run was trained on.",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
    }

    /// How the rated data stands to the training data.
    fn notes_on_data(&self, sets: &[Dataset], options: &RunOptions) -> Vec<String> {
        let trained_on =
            Vec::from_iter((0..self.job.data.len()).filter_map(|position| Some(self.training_data(position).ok()?.1)));
        let rated = sets[0].manifest();
        let mut notes = Vec::new();
        if options.data.is_none() || trained_on.iter().any(|manifest| manifest.index == rated.index) {
            notes.push(OWN_CAMERAS.to_owned());
        }
        notes.extend(trained_on.iter().find_map(|manifest| crop_note(&rated.description, &manifest.description)));
        notes
    }

    fn training(&self) -> Result<Training> {
        let history = self.run.history()?;
        let curve = |value: &dyn Fn(&StepRecord) -> Option<f64>| {
            Vec::from_iter(history.iter().filter_map(|entry| Some((entry.step as f64, value(entry)?))))
        };
        let terms = config::LOSSES.iter().map(|term| (term.title, curve(&|entry| entry.terms.get(term.name))));
        let losses = [("Total", curve(&|entry| entry.loss))].into_iter().chain(terms);
        let losses = losses.filter(|(_, points)| !points.is_empty());
        let epochs = self.run.record.evaluations.iter().map(|evaluation| Epoch {
            number: evaluation.epoch,
            dev: evaluation.rates,
            is_chosen: evaluation.step == self.weights.step,
        });
        Ok(Training { losses: losses.collect(), epochs: epochs.collect(), settings: self.run.record.job.to_yaml()? })
    }
}

/// Names the attack types that the training split has and the rated test split lacks.
fn untested_attacks(sets: &[Dataset], evaluation: &EvalReport, options: &RunOptions) -> Result<Vec<String>> {
    let mut types = BTreeSet::new();
    for set in sets.iter().filter(|_| options.split == Some(Split::Test)) {
        types.extend(set.attack_types(Split::Train)?);
    }
    let rated = &evaluation.results.per_frame.attacks;
    let untested = Vec::from_iter(types.into_iter().filter(|name| rated.iter().all(|group| group.name != *name)));
    let note = format!(
        "No rated sample is of these attack types, so the worst type may be among them: {}.",
        untested.join(", ")
    );
    Ok(Vec::from_iter((!untested.is_empty()).then_some(note)))
}
