//! Which settings a resumed run keeps, and which may change.

use anyhow::Result;
use serde_json::{Map, Value};

use crate::builder::{JobBuilder, flatten};
use crate::settings::{Job, Schedule};

/// Settings that do not affect the result, so a resumed run may change them. The data may move too, since it is
/// compared by its fingerprint.
const FREE: [&str; 8] = ["preset", "out", "spares", "batch.pass", "checkpoint.", "cache.", "cluster.", "metrics."];

/// These describe one launch and its machines, so a job that leaves them out does not get them from the stored run.
const OF_ONE_LAUNCH: [&str; 5] = ["max_steps", "cluster.trainers", "spares", "cache.dir", "metrics.address"];

/// These say which run and which data are meant. No preset sets them.
const NAMES: [&str; 3] = ["preset", "data", "out"];

impl JobBuilder {
    /// A job with only `out` and the storage timeout taken from this builder, which is enough to look for a stored run.
    /// `None` if the builder has no `out`.
    pub fn storage_only(&self) -> Result<Option<Job>> {
        let mut builder = self.clone();
        builder.0.retain(|key, _| key == "out" || key == "cluster.storage_seconds");
        Ok(Some(builder.resolve()?).filter(|job| job.out.is_some()))
    }

    /// Resolves this builder with the job of a stored run in place of the preset, which a release may have changed.
    pub fn resume(&self, stored: &Job) -> Result<Job> {
        if self.0.get("preset").is_some_and(|preset| *preset != stored.preset) {
            return self.resolve();
        }
        let mut base = stored.settings();
        // A builder that names no data asks for the stored job as it is, launch settings included.
        if self.0.contains_key("data") {
            let length_is_fixed = stored.optimizer.schedule != Schedule::Constant;
            base.retain(|key, _| !OF_ONE_LAUNCH.contains(&key.as_str()) || key == "max_steps" && length_is_fixed);
        }
        self.resolve_over(&JobBuilder(base))
    }

    /// The settings of `job`, as `key=value`, that come from neither this builder nor its preset.
    pub fn inherited_settings(&self, job: &Job) -> Vec<String> {
        let preset = Job::from_preset(&job.preset, &[]).map(|preset| preset.settings()).unwrap_or_default();
        let mut settings = job.settings();
        settings.retain(|key, value| preset.get(key) != Some(value) && !self.0.contains_key(key) && key != "data");
        settings.iter().map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// Reconstructs a preset as an earlier release had it. `self` holds the preset's settings, and `stored` the jobs
    /// that were resolved from it, each with its builder.
    ///
    /// A setting is replaced only if all the jobs whose builders left it unset have the same value.
    pub fn recover_preset(&mut self, stored: &[(&JobBuilder, Job)]) {
        let stored = Vec::from_iter(stored.iter().map(|(builder, job)| (builder, job.settings())));
        for (key, value) in &mut self.0 {
            if OF_ONE_LAUNCH.contains(&key.as_str()) || NAMES.contains(&key.as_str()) {
                continue;
            }
            let from_preset = stored.iter().filter(|(builder, _)| !builder.0.contains_key(key));
            let mut values = from_preset.filter_map(|(_, settings)| settings.get(key));
            if let Some(first) = values.next()
                && values.all(|other| other == first)
            {
                value.clone_from(first);
            }
        }
    }
}

impl Job {
    /// Every setting, by its dotted key.
    pub fn settings(&self) -> Map<String, Value> {
        flatten(serde_json::to_value(self).expect("a job is plain data"))
    }

    /// Describes each change from `stored` that would make this another run.
    pub fn conflicts(&self, stored: &Job) -> Vec<String> {
        let now = self.identity();
        let before = stored.identity();
        let changed = now.iter().filter_map(|(key, value)| Some((key, before.get(key)?, value)));
        changed
            .filter(|(_, old, new)| old != new)
            .map(|(key, old, new)| format!("{key} was {old} and is now {new}"))
            .collect()
    }

    fn identity(&self) -> Map<String, Value> {
        let mut settings = self.settings();
        settings.retain(|key, _| !FREE.iter().any(|free| key.starts_with(free)));
        settings.remove("data");
        settings.insert("model.size".into(), self.model.side().into());
        settings.insert("data.weight".into(), self.data.iter().map(|source| source.weight).collect());
        if self.optimizer.schedule == Schedule::Constant {
            settings.remove("epochs");
            settings.remove("max_steps");
        }
        settings
    }
}
