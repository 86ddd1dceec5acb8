//! Records which trials are done. The record is stored apart from the run, so a finished run may be deleted.

use anyhow::Result;
use config::Job;
use report::Results;
use serde::{Deserialize, Serialize};
use storage::{OutputFile, Store};

use crate::study::Trial;

const FILE: &str = "trial.json";

/// Results, and all that they depend on.
#[derive(Serialize, Deserialize)]
struct TrialRecord {
    job: Job,
    data: String,
    results: Results,
}

impl Trial {
    /// The recorded results, if they come from the same job and from data whose fingerprint is `data`.
    pub fn recorded(&self, data: &str) -> Result<Option<Results>> {
        let record = self.read_record()?;
        let length = |job: &Job| (job.epochs, job.max_steps);
        let is_current = |record: &TrialRecord| {
            record.data == data
                && length(&record.job) == length(&self.job)
                && self.job.conflicts(&record.job).is_empty()
        };
        Ok(record.filter(is_current).map(|record| record.results))
    }

    /// The job that gave the recorded results, whether or not it is this trial's.
    pub(crate) fn recorded_job(&self) -> Result<Option<Job>> {
        Ok(self.read_record()?.map(|record| record.job))
    }

    fn read_record(&self) -> Result<Option<TrialRecord>> {
        let stored = Store::open(&self.results)?.get(FILE)?;
        Ok(stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn record(&self, data: &str, results: &Results) -> Result<()> {
        let record = TrialRecord { job: self.job.clone(), data: data.to_owned(), results: results.clone() };
        let is_record = |start: &[u8]| start.starts_with(b"{\"job\":");
        let file = OutputFile::claim_in(&Store::open(&self.results)?, FILE, "--out", is_record)?;
        file.write(serde_json::to_vec(&record)?).map(drop)
    }
}
