//! Builds a job from layers: the preset, the job file and the command line.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use common::fault::{refusal, refuse};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::losses::Loss;
use crate::model::WeightSource;
use crate::settings::Job;
use crate::sources::{self, make_text};
use crate::yaml::read_yaml;

/// The preset of a new job that names none.
pub const DEFAULT_PRESET: &str = "recommended";
/// It has every setting, and the others hold only their changes to it. It was the default up to release 0.2.
pub const BASE_PRESET: &str = "paper";

/// Each preset's name and settings, starting with the base.
pub const PRESETS: [(&str, &str); 6] = [
    ("paper", include_str!("../presets/paper.yaml")),
    ("recommended", include_str!("../presets/recommended.yaml")),
    ("finetune", include_str!("../presets/finetune.yaml")),
    ("large", include_str!("../presets/large.yaml")),
    ("mobile", include_str!("../presets/mobile.yaml")),
    ("tiny", include_str!("../presets/tiny.yaml")),
];

/// Keys whose value is a path or a URL, `data` aside.
const LOCATIONS: [&str; 5] = ["out", "init_from", "distill.from", "model.weights", "cache.dir"];

/// Every setting by its dotted key, with its default.
static DEFAULTS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    let mut settings = preset(PRESETS[0].1);
    // A loss that the preset does not name is off, and its settings have their own defaults.
    let loss = Loss::deserialize(&settings["loss"]).expect("presets are tested");
    for (key, value) in flatten(json!(loss)) {
        if settings["loss"].get(&key).is_none() {
            settings["loss"][key] = value;
        }
    }
    flatten(settings)
});

/// The settings that a user gave, by dotted key. A later one replaces an earlier one.
///
/// ```
/// use config::JobBuilder;
///
/// let mut builder = JobBuilder::default();
/// builder.extend(serde_json::json!({ "preset": "tiny", "batch": { "global": 32 } }), None)?;
/// builder.assign("batch.global=64")?;
/// assert_eq!(builder.resolve()?.batch.global, 64);
///
/// let mistake = builder.assign("epoch=3").unwrap_err();
/// assert!(mistake.to_string().contains("did you mean `epochs`"));
/// # anyhow::Ok(())
/// ```
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JobBuilder(pub(crate) Map<String, Value>);

impl JobBuilder {
    /// A builder that names a preset, until a later setting names another.
    pub fn with_preset(name: &str) -> JobBuilder {
        JobBuilder(Map::from_iter([("preset".into(), name.into())]))
    }

    /// Reads a job file. Its relative paths start at its own folder.
    pub fn read(path: &Path) -> Result<JobBuilder> {
        let mut builder = JobBuilder::default();
        let settings = read_yaml(path)?;
        builder.extend(settings, path.parent()).map_err(|error| refusal!("{}: {error}", path.display()))?;
        Ok(builder)
    }

    /// Adds a mapping of settings, nested or by dotted key, whose relative paths start at `folder`.
    pub fn extend(&mut self, settings: Value, folder: Option<&Path>) -> Result<()> {
        if !settings.is_object() && !settings.is_null() {
            refuse!("a job is lines of `key: value`, such as `epochs: 30`, with a space after each colon");
        }
        let mut added = JobBuilder::default();
        for (key, value) in settings.as_object().into_iter().flatten() {
            let mut one = JobBuilder::default();
            one.set(key, value.clone())?;
            if let Some(twice) = one.0.keys().find(|key| added.0.contains_key(*key)) {
                refuse!("`{twice}` is set twice; keep one");
            }
            added.0.extend(one.0);
        }
        if let Some(folder) = folder {
            added.locations().for_each(|location| anchor(location, folder));
        }
        self.0.extend(added.0);
        Ok(())
    }

    /// Takes over every setting of `later`.
    pub fn overlay(&mut self, later: &JobBuilder) {
        self.0.extend(later.0.clone());
    }

    /// Applies one `key=value` of the command line.
    pub fn assign(&mut self, assignment: &str) -> Result<()> {
        let Some((key, text)) = assignment.split_once('=') else {
            refuse!("`--set {assignment}` lacks a value; write it as `--set key=value`");
        };
        let key = key.trim();
        let is_plain_text = is_text(key) || key == "data" && !text.starts_with(['[', '{']);
        if is_plain_text && !matches!(text, "null" | "") {
            return self.set(key, text.into());
        }
        let value = serde_saphyr::from_str(text).map_err(|error| refusal!("`--set {assignment}`: {error}"))?;
        self.set(key, value)
    }

    /// Sets one key, or the keys of a group.
    pub fn set(&mut self, key: &str, mut value: Value) -> Result<()> {
        if !DEFAULTS.contains_key(key) {
            return self.set_group(key, value);
        }
        match key {
            "data" => value = sources::entries(value).into(),
            "augment" if value.is_string() => value = vec![value].into(),
            _ if is_text(key) => make_text(&mut value),
            // Templates often put quotes around numbers and booleans, so text that parses as JSON is taken as JSON.
            _ => value = value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value),
        }
        self.0.insert(key.to_owned(), value);
        Ok(())
    }

    fn set_group(&mut self, group: &str, value: Value) -> Result<()> {
        let prefix = format!("{group}.");
        let Some(example) = DEFAULTS.keys().find(|known| known.starts_with(&prefix)) else {
            let first_inner = value.as_object().and_then(|inner| inner.keys().next());
            let typed = first_inner.map_or(group.to_owned(), |inner| prefix + inner);
            refuse!("unknown key `{typed}`; did you mean `{}`?", nearest_key(&typed));
        };
        match value {
            Value::Null => Ok(()),
            Value::Object(inner) => {
                inner.into_iter().try_for_each(|(key, value)| self.set(&(prefix.clone() + &key), value))
            }
            _ => refuse!("`{group}` is a group of settings; set one of its keys, such as `{example}`"),
        }
    }

    fn locations(&mut self) -> impl Iterator<Item = &mut Value> {
        self.0.iter_mut().flat_map(|(key, value)| match (key.as_str(), value) {
            ("data", Value::Array(sources)) => sources.iter_mut().filter_map(|source| source.get_mut("path")).collect(),
            ("model.weights", Value::String(word)) if !WeightSource::of(word).is_file() => Vec::new(),
            (key, value) if LOCATIONS.contains(&key) => vec![value],
            _ => Vec::new(),
        })
    }

    /// Fills in the preset's settings and checks the result.
    pub fn resolve(&self) -> Result<Job> {
        self.resolve_over(&self.preset_settings()?)
    }

    /// Every setting of the preset that this builder names, as this release has it.
    pub fn preset_settings(&self) -> Result<JobBuilder> {
        let name = self.0.get("preset").and_then(Value::as_str).unwrap_or(DEFAULT_PRESET);
        let Some((_, settings)) = PRESETS.iter().find(|(known, _)| *known == name) else {
            refuse!("unknown preset `{name}`; choose one of {}", PRESETS.map(|(name, _)| name).join(", "));
        };
        let mut all = DEFAULTS.clone();
        all.extend(flatten(preset(settings)));
        all.insert("preset".into(), name.into());
        Ok(JobBuilder(all))
    }

    /// Like [`JobBuilder::resolve`], with `base` in place of the preset.
    pub fn resolve_over(&self, base: &JobBuilder) -> Result<Job> {
        let mut nested = Value::Null;
        for (key, value) in DEFAULTS.iter().chain(&base.0).chain(&self.0) {
            *key.split('.').fold(&mut nested, |group, part| &mut group[part]) = value.clone();
        }
        if !nested["distill"]["from"].is_null()
            && !self.0.contains_key("loss.distill")
            && nested["loss"]["distill"] == 0.0
        {
            nested["loss"]["distill"] = 1.into();
        }
        let job: Job = serde_path_to_error::deserialize(nested)
            .map_err(|error| refusal!("the setting `{}` is wrong: {}", error.path(), error.inner()))?;
        job.check()?;
        Ok(job)
    }
}

impl Job {
    /// A preset with `key=value` overrides. It need not name data.
    ///
    /// ```
    /// let job = config::Job::from_preset("tiny", &["batch.global=64", "batch.micro=8", "epochs=2"])?;
    /// assert_eq!(job.batch.lanes(), 8);
    /// assert_eq!(job.total_steps(100), 200);
    /// # anyhow::Ok(())
    /// ```
    pub fn from_preset(preset: &str, overrides: &[&str]) -> Result<Job> {
        let mut builder = JobBuilder::with_preset(preset);
        for assignment in overrides {
            builder.assign(assignment)?;
        }
        builder.resolve()
    }
}

fn preset(text: &str) -> Value {
    serde_saphyr::from_str(text).expect("presets are tested")
}

/// Settings by dotted key. Groups nest one level deep.
pub(crate) fn flatten(settings: Value) -> Map<String, Value> {
    let mut flat = Map::new();
    for (key, value) in settings.as_object().into_iter().flatten() {
        match value {
            Value::Object(group) => {
                flat.extend(group.iter().map(|(name, value)| (format!("{key}.{name}"), value.clone())))
            }
            _ => drop(flat.insert(key.clone(), value.clone())),
        }
    }
    flat
}

fn is_text(key: &str) -> bool {
    LOCATIONS.contains(&key) || ["protocol", "metrics.address", "domain.by", "domain.holdout"].contains(&key)
}

fn anchor(location: &mut Value, folder: &Path) {
    if let Some(path) = location.as_str().filter(|text| !text.contains("://") && !text.is_empty()) {
        let home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        *location = home.unwrap_or_else(|| folder.join(path)).to_string_lossy().into();
    }
}

/// Compares with each whole key and with its last part, so that `dropout` finds `model.dropout`.
fn nearest_key(typed: &str) -> &'static str {
    let typed = typed.to_lowercase();
    let meant = match typed.rsplit('.').next().unwrap_or_default() {
        "lr" | "learning_rate" => "optimizer.rate",
        "batch_size" => "batch.global",
        "size" if typed.starts_with("batch") => "batch.global",
        _ => &typed,
    };
    let likeness = |known: &str| {
        let last = known.rsplit('.').next().unwrap_or(known);
        strsim::normalized_damerau_levenshtein(meant, known).max(strsim::normalized_damerau_levenshtein(meant, last))
    };
    DEFAULTS.keys().max_by(|left, right| likeness(left).total_cmp(&likeness(right))).expect("there are settings")
}
