//! The arguments that name a job, and what every command does with one before it starts.

use std::path::PathBuf;

use anyhow::Result;
use common::fault::refuse;
use config::{Job, JobBuilder};
use coordinator::Plan;
use shards::Data;

#[derive(clap::Args)]
pub struct JobArgs {
    /// A YAML job file. Its relative paths start at its own folder
    job: Option<PathBuf>,
    /// Where the run is stored: a path or a storage URL
    #[arg(long, value_name = "RUN")]
    out: Option<String>,
    #[command(flatten)]
    settings: SettingArgs,
}

/// The flags that replace settings of a job file or a study file.
#[derive(clap::Args)]
pub struct SettingArgs {
    /// A prepared data set to train on: a path or a storage URL. Repeat it to mix several
    #[arg(long)]
    data: Vec<String>,
    /// The number of trainer processes, spares included
    #[arg(long, value_name = "N")]
    trainers: Option<usize>,
    /// recommended (the default), finetune, large, mobile, paper or tiny
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// Overrides one setting, as in --set batch.global=64
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl JobArgs {
    /// The job as given, whatever is stored at its `out`.
    pub fn resolve(self) -> Result<Job> {
        self.builder()?.resolve()
    }

    /// The job to train. If its `out` holds a run, that run's job supplies the settings that are not given.
    pub fn resolve_or_resume(self) -> Result<Job> {
        let builder = self.builder()?;
        let stored = match builder.storage_only()? {
            Some(job) => run_state::record::latest(&run_state::store(&job)?)?.1,
            None => None,
        };
        let Some(stored) = stored else {
            return builder.resolve();
        };
        let job = builder.resume(&stored.job)?;
        let inherited = builder.inherited_settings(&job);
        if !inherited.is_empty() {
            tracing::info!("keeping the stored run's settings: {}", inherited.join(", "));
        }
        Ok(job)
    }

    fn builder(self) -> Result<JobBuilder> {
        let mut builder = self.job.as_deref().map(JobBuilder::read).transpose()?.unwrap_or_default();
        builder.overlay(&self.settings.builder()?);
        if let Some(out) = self.out {
            builder.set("out", out.into())?;
        }
        Ok(builder)
    }
}

impl SettingArgs {
    pub fn builder(self) -> Result<JobBuilder> {
        let mut builder = JobBuilder::default();
        self.set.iter().try_for_each(|assignment| builder.assign(assignment))?;
        let flags = [
            ("data", (!self.data.is_empty()).then(|| self.data.into())),
            ("cluster.trainers", self.trainers.map(Into::into)),
            ("preset", self.preset.map(Into::into)),
        ];
        flags
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .try_for_each(|(key, value)| builder.set(key, value))?;
        Ok(builder)
    }
}

/// Opens the job's data, and takes the model's input size from it. Makes the job's locations absolute, so that they mean
/// the same to every trainer.
pub fn plan(mut job: Job) -> Result<(Plan, Data)> {
    if job.data.is_empty() {
        refuse!("the job names no data; pass --data DATA, as `cluemap prepare --out DATA` made it");
    }
    if job.loss.distill > 0.0 && job.distill.from.is_none() {
        refuse!("the job distils, and names no teacher; pass --set distill.from=RUN, with a trained run or an export");
    }
    if job.loss.needs_trained_maps() && job.init_from.is_none() {
        refuse!(
            "clue maps start flat, so triplets alone never train them; raise loss.pixel, or set loss.triplet_on=encoder"
        );
    }
    let weights = job.model.weight_source().is_file().then_some(&mut job.model.weights);
    let optional =
        [job.out.as_mut(), job.init_from.as_mut(), job.distill.from.as_mut(), job.cache.dir.as_mut(), weights];
    for location in job.data.iter_mut().map(|source| &mut source.path).chain(optional.into_iter().flatten()) {
        *location = storage::absolute(location)?;
    }
    let data = Data::open(&job)?;
    if data.side() != job.model.side() {
        job.model.size = Some(data.side());
    }
    Ok((Plan { data: data.fingerprint(), steps_per_epoch: data.steps_per_epoch(), job }, data))
}
