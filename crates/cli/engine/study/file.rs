//! The study file.

use std::path::Path;

use anyhow::Result;
use common::fault::{refusal, refuse};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::study::values;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StudyFile {
    #[serde(deserialize_with = "values::text")]
    pub title: Option<String>,
    /// Shown below the table.
    #[serde(deserialize_with = "values::texts")]
    pub notes: Vec<String>,
    /// The settings of every run.
    pub job: Value,
    pub rows: Vec<RowFile>,
    /// Settings with their values. Each row is repeated for every combination.
    pub grid: Map<String, Value>,
    /// Unset means the job's seed.
    #[serde(deserialize_with = "values::seeds")]
    pub seeds: Vec<u64>,
    /// Each of the job's data sets in turn is left out of training, and all of it is rated.
    #[serde(deserialize_with = "values::flag")]
    pub leave_one_out: bool,
    pub test: Test,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a row, such as `{name: Slow, job: {optimizer.rate: 0.0001}}`")]
pub struct RowFile {
    #[serde(deserialize_with = "values::text")]
    pub name: String,
    #[serde(default)]
    pub job: Value,
    /// Folds: the row is the mean over these protocols. Unset means the job's protocol.
    #[serde(default, deserialize_with = "values::list")]
    pub protocols: Vec<Value>,
}

/// How each run is rated.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys, such as `{data: OTHER, per: video}`")]
pub struct Test {
    /// Another prepared data set than the one trained on.
    #[serde(deserialize_with = "values::text")]
    pub data: Option<String>,
    /// The protocol of that data set.
    pub protocol: Option<Value>,
    /// Refuses to run without such a data set.
    pub other_data: bool,
    pub per: Level,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    #[serde(alias = "image")]
    Frame,
    Video,
}

impl StudyFile {
    pub fn read(path: &Path) -> Result<StudyFile> {
        let name = path.display();
        let mut file = config::read_yaml(path)?;
        if file.is_null() {
            return Ok(StudyFile::default());
        }
        if !file.is_object() {
            refuse!("{name} is not a study file, which is lines of `key: value`, such as `seeds: [0, 1, 2]`");
        }
        values::drop_empty(&mut file);
        file.get_mut("test").into_iter().for_each(values::drop_empty);
        file.get_mut("rows").and_then(Value::as_array_mut).into_iter().flatten().for_each(values::drop_empty);
        serde_path_to_error::deserialize(file).map_err(|error| {
            let cause = error.inner().to_string();
            let is_stray_key = cause.starts_with("unknown field") && !error.path().to_string().starts_with("test.");
            let advice = if is_stray_key { "; a job's settings go under `job:`" } else { "" };
            refusal!("{name} has a mistake at `{}`: {cause}{advice}", error.path())
        })
    }
}
