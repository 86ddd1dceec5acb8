//! The presets as a study first used them. They are stored with it, so that a new release changes none of its runs,
//! and the rows and seeds that are added later stay comparable with the others.

use std::collections::BTreeMap;

use anyhow::Result;
use common::fault::refusal;
use config::{Job, JobBuilder};
use serde::{Deserialize, Serialize};
use storage::Store;

use crate::study::{Study, Trial};

const FILE: &str = "presets.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct Presets {
    /// The preset of a row that names none.
    pub default: String,
    /// Every setting of each preset, by the preset's name.
    settings: BTreeMap<String, JobBuilder>,
    /// Releases up to 0.2.0 wrote a table, and no presets.
    #[serde(skip)]
    began_without_them: bool,
}

impl Presets {
    /// Those of the study at `out`, which may be new.
    pub fn read(out: &str) -> Result<Presets> {
        let store = Store::open(out)?;
        // Another part of the study may be starting. It stores the presets and then a table, so look in the other order.
        let has_table = store.size("table.md")?.is_some();
        if let Some(bytes) = store.get(FILE)? {
            return serde_json::from_slice(&bytes).map_err(|error| {
                refusal!("{out}/{FILE} is damaged ({error}); put back a good copy, or choose another --out")
            });
        }
        let default = if has_table { config::BASE_PRESET } else { config::DEFAULT_PRESET };
        Ok(Presets { default: default.into(), settings: BTreeMap::new(), began_without_them: has_table })
    }

    /// Takes in the presets that are new, and resolves each trial's job again.
    pub fn apply(&mut self, trials: &mut [Trial]) -> Result<()> {
        for trial in &*trials {
            let name = &trial.job.preset;
            if !self.settings.contains_key(name) {
                let mut settings = trial.builder.preset_settings()?;
                if self.began_without_them {
                    settings.recover_preset(&stored_jobs(trials, name)?);
                }
                self.settings.insert(name.clone(), settings);
            }
        }
        for trial in trials {
            let job = trial.builder.resolve_over(&self.settings[&trial.job.preset])?;
            trial.job = Job { out: trial.job.out.take(), ..job };
        }
        Ok(())
    }
}

impl Study {
    /// Stores the presets. Call it before the first table is written.
    pub fn save_presets(&self, out: &str) -> Result<()> {
        Store::open(out)?.put(FILE, serde_json::to_vec_pretty(&self.presets)?.into())
    }
}

/// The jobs with which trials of `preset` were finished or begun, each with the settings that the study gives it.
fn stored_jobs<'a>(trials: &'a [Trial], preset: &str) -> Result<Vec<(&'a JobBuilder, Job)>> {
    let mut jobs = Vec::new();
    for trial in trials.iter().filter(|trial| trial.job.preset == preset) {
        let job = match trial.recorded_job()? {
            Some(job) => Some(job),
            None => run_state::record::latest(&run_state::store(&trial.job)?)?.1.map(|record| record.job),
        };
        jobs.extend(job.filter(|job| job.preset == preset).map(|job| (&trial.builder, job)));
    }
    Ok(jobs)
}
