//! From a study file to its jobs.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use common::fault::refuse;
use config::{Job, JobBuilder, Source};
use serde_json::{Map, Value, json};
use shards::Split;

use crate::study::file::{Level, RowFile, StudyFile};
use crate::study::presets::Presets;

const MAX_RUNS: usize = 10_000;

/// What the command line changes.
pub struct Overrides {
    pub out: String,
    /// These replace the settings under the file's `job`, and a row's own replace them.
    pub settings: JobBuilder,
    pub seeds: Vec<u64>,
    pub test_data: Option<String>,
}

pub struct Study {
    pub title: String,
    pub notes: Vec<String>,
    pub rows: Vec<String>,
    /// Every row's first seed comes before any second seed, so a study cut short still has a whole table.
    pub trials: Vec<Trial>,
    pub(crate) level: Level,
    pub(crate) presets: Presets,
}

/// One run of a study.
pub struct Trial {
    /// A position in [`Study::rows`].
    pub row: usize,
    /// Its row, protocol and seed, in words.
    pub name: String,
    pub job: Job,
    /// The settings that the study gives, without those of the preset.
    pub(crate) builder: JobBuilder,
    /// Unset means the test split of its own data.
    pub test: Option<TestSet>,
    /// Where its evaluation goes.
    pub results: String,
}

/// Another data set than a trial is trained on.
#[derive(Clone)]
pub struct TestSet {
    pub data: String,
    pub protocol: Option<String>,
    /// With `leave_one_out`, what the table calls this set.
    pub fold: Option<String>,
}

impl TestSet {
    /// A set that was left out is rated whole.
    pub fn split(&self) -> Option<Split> {
        self.fold.is_none().then_some(Split::Test)
    }
}

/// A row of the file with one combination of the grid's values.
#[derive(Clone)]
struct Row {
    file: RowFile,
    combination: Map<String, Value>,
}

impl Study {
    /// Resolves every job, so that a mistake in the last row shows before the first is trained.
    pub fn read(path: &Path, overrides: &Overrides) -> Result<Study> {
        let file = StudyFile::read(path)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let in_file = || format!("in {}", path.display());
        let mut presets = Presets::read(&overrides.out)?;
        let mut base = JobBuilder::with_preset(&presets.default);
        base.extend(file.job.clone(), Some(folder)).with_context(in_file)?;
        base.overlay(&overrides.settings);

        let anchor = |data: String| {
            let is_relative = !data.contains("://") && !data.starts_with("~/");
            if is_relative { folder.join(data).to_string_lossy().into() } else { data }
        };
        let test_data = overrides.test_data.clone().or(file.test.data.clone().map(anchor));
        if file.leave_one_out && test_data.is_some() {
            refuse!("{} rates each data set that it leaves out, so it takes no other test data", path.display());
        }
        if file.test.other_data && test_data.is_none() {
            refuse!("{} tests on another data set than it trains on; name it with --test-data DATA", path.display());
        }
        let test = test_data.map(|data| TestSet { data, protocol: file.test.protocol.as_ref().map(plain), fold: None });

        let seeds = if overrides.seeds.is_empty() { &file.seeds } else { &overrides.seeds };
        let rows = rows(&file, seeds.len().max(1)).with_context(in_file)?;
        let mut trials = Vec::new();
        for seed in or_unset(seeds) {
            for (position, row) in rows.iter().enumerate() {
                for protocol in or_unset(&row.file.protocols) {
                    let in_row = || format!("in the row `{}`", row.file.name);
                    let builder = row.builder(&base, folder, protocol, seed).with_context(in_row)?;
                    let folds = if file.leave_one_out {
                        folds(&builder).with_context(in_row)?
                    } else {
                        vec![(builder, test.clone())]
                    };
                    for (builder, test) in folds {
                        trials.push(row.trial(position, builder, test, &overrides.out).with_context(in_row)?);
                    }
                }
            }
        }
        check_folders(&trials)?;
        presets.apply(&mut trials)?;

        Ok(Study {
            title: file.title.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into()),
            notes: file.notes,
            rows: rows.into_iter().map(|row| row.file.name).collect(),
            trials,
            level: file.test.per,
            presets,
        })
    }
}

impl Row {
    fn builder(
        &self,
        base: &JobBuilder,
        folder: &Path,
        protocol: Option<&Value>,
        seed: Option<&u64>,
    ) -> Result<JobBuilder> {
        let mut builder = base.clone();
        builder.extend(self.file.job.clone(), Some(folder))?;
        builder.extend(self.combination.clone().into(), Some(folder))?;
        if let Some(protocol) = protocol {
            builder.set("protocol", protocol.clone())?;
        }
        if let Some(&seed) = seed {
            builder.set("seed", seed.into())?;
        }
        Ok(builder)
    }

    /// A trial's folder is named after its row, fold, protocol and seed and not numbered, so rows and
    /// seeds can be added later.
    fn trial(&self, row: usize, builder: JobBuilder, test: Option<TestSet>, out: &str) -> Result<Trial> {
        let mut job = builder.resolve()?;
        let protocol = job.protocol.as_ref().filter(|_| !self.file.protocols.is_empty());
        let parts = [
            test.as_ref().and_then(|test| test.fold.as_ref()).map(|name| format!("without {name}")),
            protocol.map(|name| format!("protocol {name}")),
            Some(format!("seed {}", job.seed)),
        ];
        let run = Vec::from_iter(parts.into_iter().flatten()).join(", ");
        let folder = format!("{}/{}", folder_name(&self.file.name), folder_name(&run));
        job.out = Some(format!("{out}/runs/{folder}"));
        Ok(Trial {
            row,
            name: format!("{}, {run}", self.file.name),
            job,
            builder,
            test,
            results: format!("{out}/results/{folder}"),
        })
    }
}

/// The job without each of its data sets, and that set.
fn folds(builder: &JobBuilder) -> Result<Vec<(JobBuilder, Option<TestSet>)>> {
    let sources = builder.resolve()?.data;
    if sources.len() < 2 {
        refuse!("`leave_one_out` needs two data sets or more; give --data for each");
    }
    let names = shards::set_names(&Vec::from_iter(sources.iter().map(|source| source.path.as_str())));
    let fold = |(position, name): (usize, String)| {
        let mut others = sources.clone();
        let Source { path, protocol, .. } = others.remove(position);
        let mut builder = builder.clone();
        builder.set("data", json!(others))?;
        Ok((builder, Some(TestSet { data: path, protocol, fold: Some(name) })))
    };
    names.into_iter().enumerate().map(fold).collect()
}

fn rows(file: &StudyFile, seeds: usize) -> Result<Vec<Row>> {
    let row = |file: Option<&RowFile>| Row { file: file.cloned().unwrap_or_default(), combination: Map::new() };
    let mut rows = Vec::from_iter(or_unset(&file.rows).into_iter().map(row));
    let mut runs = rows.iter().map(|row| row.file.protocols.len().max(1)).sum::<usize>() * seeds;
    for (key, values) in &file.grid {
        let Some(values) = values.as_array().filter(|values| !values.is_empty()) else {
            refuse!("`{key}` in `grid` must be a list of values, such as `optimizer.rate: [0.0001, 0.0003]`");
        };
        if key == "seed" {
            refuse!("`seed` cannot be in `grid`; write `seeds: [0, 1, 2]` beside it");
        }
        runs = runs.saturating_mul(values.len());
        if runs <= MAX_RUNS {
            rows = rows.iter().flat_map(|row| values.iter().map(|value| with_setting(row, key, value))).collect();
        }
    }
    if runs > MAX_RUNS {
        refuse!("the study has {runs} runs, over the limit of {MAX_RUNS}; shorten its grid or its seeds");
    }
    rows.iter_mut().filter(|row| row.file.name.is_empty()).for_each(|row| row.file.name = "All".into());
    Ok(rows)
}

fn with_setting(row: &Row, key: &str, value: &Value) -> Row {
    let mut row = row.clone();
    let separator = if row.file.name.is_empty() { "" } else { ", " };
    row.file.name += &format!("{separator}{key}={}", plain(value));
    row.combination.insert(key.to_owned(), value.clone());
    row
}

fn check_folders(trials: &[Trial]) -> Result<()> {
    let mut names = HashMap::new();
    for trial in trials {
        if let Some(other) = names.insert(&trial.results, &trial.name) {
            refuse!("the runs `{other}` and `{}` would share a folder; rename a row, or drop the repeat", trial.name);
        }
    }
    Ok(())
}

/// Each of the values or, if there is none, one `None`.
fn or_unset<T>(values: &[T]) -> Vec<Option<&T>> {
    if values.is_empty() { vec![None] } else { values.iter().map(Some).collect() }
}

/// A value as a user would type it.
fn plain(value: &Value) -> String {
    value.to_string().replace('"', "")
}

fn folder_name(name: &str) -> String {
    let words =
        name.split(|letter: char| !letter.is_alphanumeric() && letter != '.').map(|word| word.trim_matches('.'));
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-").to_lowercase();
    if name.is_empty() { "row".into() } else { name }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_shipped_studies_resolve() {
        let mut sizes = Vec::new();
        for entry in fs::read_dir(testkit::repository().join("studies")).unwrap().map(Result::unwrap) {
            let mut settings = JobBuilder::default();
            settings.assign("data=[o, c, i, m]").unwrap();
            let test_data = (entry.file_name() != "ocim.yaml").then(|| "other".into());
            let overrides = Overrides { out: "out".into(), settings, seeds: vec![], test_data };
            let study = Study::read(&entry.path(), &overrides).unwrap();
            sizes.push(format!("{} {}", entry.file_name().display(), study.trials.len()));
        }
        sizes.sort();
        let expected = "faceforensics.yaml 3, losses.yaml 21, ocim.yaml 12, oulu-npu.yaml 14, \
                        table2.yaml 12, table3.yaml 12, table4.yaml 3, table5.yaml 3";
        assert_eq!(sizes.join(", "), expected);
    }
}
