//! Thresholds that were set on other data than a model's own, stored with the run or the export by name.

use anyhow::Result;
use common::fault::refuse;
use evaluation::{Threshold, ThresholdRule};
use serde::{Deserialize, Serialize};
use shards::Dataset;
use storage::Store;

const FOLDER: &str = "calibrations";

/// One model's calibrations.
pub(crate) struct Calibrations<'a> {
    pub store: &'a Store,
    pub run: &'a str,
    pub step: u64,
}

#[derive(Serialize, Deserialize)]
struct Calibration {
    #[serde(flatten)]
    threshold: Threshold,
    /// The weights that it is for.
    run: String,
    step: u64,
    /// The fingerprint of the data that it was set on.
    data: String,
}

impl Calibrations<'_> {
    /// Stores a threshold under the name of its data set's folder, and gives that name. If other data has the name, this
    /// one's fingerprint is added to it.
    pub fn save(&self, threshold: &Threshold, set: &Dataset, rule: &ThresholdRule) -> Result<String> {
        let folder = set.location().rsplit('/').next().unwrap_or_default();
        let data = format!("{:016x}", set.fingerprint());
        let mut name = folder.replace(|letter: char| !letter.is_alphanumeric(), "_") + &rule.suffix();
        if self.store.size(&file(&name))?.is_some() && self.read(&name)?.is_none_or(|earlier| earlier.data != data) {
            name = format!("{name}-{}", &data[8..]);
        }
        let calibration = Calibration { threshold: threshold.clone(), run: self.run.into(), step: self.step, data };
        self.store.put(&file(&name), serde_json::to_vec_pretty(&calibration)?.into())?;
        Ok(name)
    }

    pub fn load(&self, name: &str) -> Result<Threshold> {
        let location = self.store.location();
        let listed = self.store.list(FOLDER)?;
        let names =
            Vec::from_iter(listed.iter().filter_map(|file| file.name.rsplit('/').next()?.strip_suffix(".json")));
        if !names.contains(&name) {
            let others =
                if names.is_empty() { String::new() } else { format!("Choose one of: {}. ", names.join(", ")) };
            refuse!(
                "{location} has no calibration `{name}`. {others}`cluemap eval --data DATA --recalibrate` stores one"
            );
        }
        match self.read(name)? {
            Some(stored) if stored.run == self.run && stored.step == self.step => Ok(stored.threshold),
            stored => {
                let cause = if stored.is_some() { "is of other weights than the best ones now" } else { "is damaged" };
                refuse!("the calibration `{name}` of {location} {cause}; run `cluemap eval --recalibrate` again")
            }
        }
    }

    fn read(&self, name: &str) -> Result<Option<Calibration>> {
        Ok(self.store.get(&file(name))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}

fn file(name: &str) -> String {
    format!("{FOLDER}/{name}.json")
}
