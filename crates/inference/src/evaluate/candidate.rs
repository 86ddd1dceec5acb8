//! Rating a model on prepared data, whether it is a run or an export.

use std::time::Instant;

use anyhow::Result;
use common::fault::refuse;
use config::Job;
use engine::Scorer;
use evaluation::eval_report::{EvalReport, hardest_rows};
use evaluation::provenance::Provenance;
use evaluation::selection::Selection;
use evaluation::suspects::Suspects;
use evaluation::{Machine, RunOptions, Threshold, ThresholdRule, score_file};
use report::{HardCase, NonResponse, RunFacts};
use run_state::Evaluation;
use scoring::{Aim, LIVE, SPOOF};
use shards::format::Description;
use shards::{Dataset, Split};
use storage::Store;

use crate::evaluate::calibration::Calibrations;
use crate::evaluate::{Progress, clue_maps, scores};

pub(crate) struct Candidate<'a> {
    pub is_export: bool,
    pub store: &'a Store,
    /// Of the run, or of the run that the export came from.
    pub id: &'a str,
    pub step: u64,
    pub dev: Option<&'a Evaluation>,
    pub job: &'a Job,
    pub weights: &'a [u8],
    pub has_decoders: bool,
    pub machine: Machine,
}

impl Candidate<'_> {
    /// `own_threshold` is asked for unless the options recalibrate.
    pub fn rate(
        &self,
        sets: &[Dataset],
        provenance: &Provenance,
        own_threshold: impl FnOnce() -> Result<Threshold>,
        options: &RunOptions,
        progress: Progress,
    ) -> Result<EvalReport> {
        if options.recalibrate && options.split != Some(Split::Test) {
            refuse!("--recalibrate rates only the test split; drop --split");
        }
        let selection = Selection::new(sets, &options.split.map_or(Split::ALL.into(), |split| vec![split]))?;
        let signatures = selection.signatures()?;
        let is_seen = provenance.has_seen(&signatures, options.split != Some(Split::Dev));
        let seen_count = is_seen.iter().filter(|is_seen| **is_seen).count();
        // Whoever asks for the training split means to see it.
        let is_training = options.split == Some(Split::Train);
        let rated = Vec::from_iter((0..is_seen.len()).filter(|&row| is_training || !is_seen[row]));
        if rated.is_empty() {
            refuse!(
                "the model was trained or tuned on the pictures of all {seen_count} samples, so none is left to rate; \
                 choose other data with --data"
            );
        }
        let threshold =
            if options.recalibrate { self.recalibrated(&sets[0], options, progress)? } else { own_threshold()? };

        let started = Instant::now();
        let scores = scores::of(self.machine, self.job, self.weights, &selection, progress)?;
        let images_per_second = scores.len() as f64 / started.elapsed().as_secs_f64();
        let all = selection.samples(scores);

        let mut evaluation = EvalReport::new(self.title(sets, options), all.select(&rated), threshold.clone())?;
        evaluation.count_leaks(seen_count, (rated.len() < is_seen.len()).then_some(&all))?;
        evaluation.keys = rated.iter().map(|&row| selection.name(row)).collect();
        evaluation.score_file = Some(score_file::write(&all, &selection, &rated, threshold.value)?);
        evaluation.suspects =
            options.suspects.then(|| Suspects::of(&selection, &all.scores, threshold.value)).transpose()?;
        evaluation.usual_location = Some(self.usual_location(sets, options) + &options.threshold_suffix());
        self.add_pictures(&mut evaluation, &selection.select(&rated), options)?;

        let results = &mut evaluation.results;
        results.skipped = Some(selection.skipped);
        results.non_response = Some(non_response(&selection));
        results.run = Some(RunFacts { images_per_second, ..self.facts(sets, options)? });
        results.notes.extend(is_training.then(|| {
            format!(
                "This is a training split. The model was trained or tuned on the pictures of {seen_count} of its {} samples, \
                 and the rates count those, which flatters it.",
                is_seen.len()
            )
        }));
        results.notes.extend(provenance.blind_spot(&signatures).map(String::from));
        if options.recalibrate {
            let stored = self.calibrations().save(&threshold, &sets[0], &options.threshold);
            results.calibration =
                stored.inspect_err(|error| tracing::warn!("the threshold was not stored: {error:#}")).ok();
        }
        Ok(evaluation)
    }

    pub fn calibrations(&self) -> Calibrations<'_> {
        Calibrations { store: self.store, run: self.id, step: self.step }
    }

    /// The threshold, if the rule needs no dev scores.
    pub fn ready_threshold(&self, rule: &ThresholdRule) -> Result<Option<Threshold>> {
        match rule {
            ThresholdRule::Calibration(name) => self.calibrations().load(name).map(Some),
            _ => rule.given(),
        }
    }

    /// `name` says what `dev` is.
    pub fn threshold_on(&self, dev: &Selection, name: &str, aim: Option<Aim>, progress: Progress) -> Result<Threshold> {
        let aim = aim.unwrap_or(run_state::aim(self.job));
        Threshold::check_aim(name, &dev.labels(), aim)?;
        Threshold::on_dev(name, &scores::of(self.machine, self.job, self.weights, dev, progress)?, &dev.labels(), aim)
    }

    /// Its origin names no path, since an export may carry it.
    fn recalibrated(&self, set: &Dataset, options: &RunOptions, progress: Progress) -> Result<Threshold> {
        let dev = Selection::new(std::slice::from_ref(set), &[Split::Dev])?;
        self.threshold_on(
            &dev,
            &format!("the dev split of {}", last_part(set.location())),
            options.threshold.aim(),
            progress,
        )
    }

    fn add_pictures(&self, evaluation: &mut EvalReport, selection: &Selection, options: &RunOptions) -> Result<()> {
        let hard_case = |row| HardCase { row, name: selection.name(row), face: None, clue_map: None };
        evaluation.hard_cases = hardest_rows(&evaluation.samples).into_iter().map(hard_case).collect();
        let mut scorer = None;
        if options.maps > 0 && self.has_decoders {
            engine::set_threads(std::thread::available_parallelism()?.get());
            let loaded = Scorer::load(self.job, engine::device(self.job.device, 0)?, self.weights, true)?;
            evaluation.results.clue_maps = Some(clue_maps::brightness(scorer.insert(loaded), selection, options.maps)?);
        }
        if options.faces {
            clue_maps::illustrate(&mut evaluation.hard_cases, selection, scorer.as_ref())?;
        }
        Ok(())
    }

    fn title(&self, sets: &[Dataset], options: &RunOptions) -> String {
        let data = Vec::from_iter(sets.iter().map(|set| last_part(set.location()))).join(" and ");
        let part = options.split.map_or("all".into(), |split| format!("the {split} split"));
        let kind = if self.is_export { "Export" } else { "Run" };
        format!("{kind} {}, on {part} of {data}", last_part(self.store.location()))
    }

    /// A folder for each data set, protocol and split, at the model's own threshold.
    pub fn usual_location(&self, sets: &[Dataset], options: &RunOptions) -> String {
        let data =
            if options.names_other_data() { format!("-{:08x}", sets[0].fingerprint() as u32) } else { String::new() };
        // An export is made to be handed on, so no faces are put into it.
        let folder = if self.is_export { "-eval" } else { "/eval" };
        format!("{}{folder}/{}{data}", self.store.location(), options.split_name())
    }

    pub fn facts(&self, sets: &[Dataset], options: &RunOptions) -> Result<RunFacts> {
        let precision = engine::precision(self.job, engine::device(self.job.device, 0)?);
        Ok(RunFacts {
            location: self.store.location().to_owned(),
            id: self.id.to_owned(),
            step: self.step,
            epoch: self.dev.map(|evaluation| evaluation.epoch),
            dev: self.dev.map(|evaluation| evaluation.rates),
            data: Selection::facts(sets),
            split: options.split_name().into(),
            precision: format!("{precision:?}").to_lowercase(),
            images_per_second: 0.0,
        })
    }
}

/// Says so if the rated data was cropped otherwise than the training data.
pub(crate) fn crop_note(rated: &Description, trained_on: &Description) -> Option<String> {
    rated.differs_in_crop(trained_on).then(|| {
        format!(
            "This data was prepared with {} and the training data with {}, so the rates are not those that predict would give.",
            rated.crop_flags(),
            trained_on.crop_flags()
        )
    })
}

fn non_response(selection: &Selection) -> NonResponse {
    let labels = selection.labels();
    let share = |skipped: u64, label: u8| {
        let all = skipped + labels.iter().filter(|&&other| other == label).count() as u64;
        (all > 0).then(|| skipped as f64 / all as f64)
    };
    NonResponse { apnrr: share(selection.skipped.spoof, SPOOF), bpnrr: share(selection.skipped.live, LIVE) }
}

fn last_part(location: &str) -> &str {
    location.rsplit('/').next().unwrap_or_default()
}
