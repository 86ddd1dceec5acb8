//! What to rate a run on, and how.

use shards::Split;

use crate::ThresholdRule;

#[derive(Debug, Clone)]
pub struct RunOptions {
    /// Another prepared data set than the run's own.
    pub data: Option<String>,
    pub protocol: Option<String>,
    /// `None` is every split.
    pub split: Option<Split>,
    pub threshold: ThresholdRule,
    /// Sets the threshold on the dev split of `data` rather than of the run's own data.
    pub recalibrate: bool,
    /// How many samples the clue maps are measured on. With 0 the decoders are not run.
    pub maps: usize,
    /// Whether the report shows faces.
    pub faces: bool,
    /// Whether to list the likeliest wrong labels.
    pub suspects: bool,
}

impl RunOptions {
    pub const DEFAULT_MAPS: usize = 48;

    pub fn names_other_data(&self) -> bool {
        self.data.is_some() || self.protocol.is_some()
    }

    pub fn split_name(&self) -> &'static str {
        self.split.map_or("all", Split::name)
    }

    /// Ends the name of the usual folder, so that rates at another threshold never replace those at the run's own.
    pub fn threshold_suffix(&self) -> String {
        let recalibrated = if self.recalibrate { "-recalibrated" } else { "" };
        recalibrated.to_owned() + &self.threshold.suffix()
    }
}

impl Default for RunOptions {
    fn default() -> RunOptions {
        RunOptions {
            data: None,
            protocol: None,
            split: Some(Split::Test),
            threshold: ThresholdRule::Usual,
            recalibrate: false,
            maps: RunOptions::DEFAULT_MAPS,
            faces: true,
            suspects: false,
        }
    }
}
