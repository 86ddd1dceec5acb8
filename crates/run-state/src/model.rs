//! A trained network from a run or an export, and the copy that a distilling run keeps of its teacher.

use anyhow::Result;
use common::fault::refusal;
use config::{Job, Score};
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};
use shards::format::StoredFile;
use storage::{Bytes, Store};

use crate::Run;
use crate::export::Package;

const TEACHER_FILE: &str = "teacher/teacher.json";
const TEACHER_WEIGHTS: &str = "teacher/weights.safetensors";

pub struct StoredModel {
    pub job: Job,
    /// A safetensors file.
    pub weights: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Teacher {
    job: Job,
    weights: StoredFile,
}

impl StoredModel {
    /// An export, or a run's best weights.
    pub fn open(location: &str) -> Result<StoredModel> {
        let store = Store::open(location)?;
        if let Some(package) = Package::read(&store)? {
            return Ok(StoredModel { job: package.job()?, weights: package.weights(&store)? });
        }
        let run = Run::open(location)?;
        Ok(StoredModel { weights: run.weights()?.bytes, job: run.record.job })
    }

    /// Copies it into a new run, which then has the same teacher whatever becomes of the original.
    pub fn keep_as_teacher(&self, run: &Store) -> Result<()> {
        let needs_decoders = self.job.loss.score() != Score::Classifier;
        let mut tensors = SafeTensors::deserialize(&self.weights)?.tensors();
        tensors.retain(|(name, _)| needs_decoders || !name.starts_with("decoders."));
        let weights = safetensors::serialize(tensors, None)?;
        let teacher = Teacher { job: self.job.clone(), weights: StoredFile::describe(TEACHER_WEIGHTS, &weights) };
        run.put(TEACHER_WEIGHTS, weights.into())?;
        run.put(TEACHER_FILE, serde_json::to_vec_pretty(&teacher)?.into())
    }

    /// The teacher that a run keeps.
    pub fn teacher_of(run: &Store) -> Result<StoredModel> {
        let damaged = |name| refusal!("{}/{name} is missing or damaged; put back a good copy", run.location());
        let teacher = run.get(TEACHER_FILE)?.and_then(|bytes| serde_json::from_slice::<Teacher>(&bytes).ok());
        let teacher = teacher.ok_or_else(|| damaged(TEACHER_FILE))?;
        let weights = run.get(TEACHER_WEIGHTS)?.filter(|bytes| teacher.weights.matches(bytes));
        Ok(StoredModel { job: teacher.job, weights: weights.ok_or_else(|| damaged(TEACHER_WEIGHTS))? })
    }
}
