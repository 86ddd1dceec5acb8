//! Where the threshold comes from. It is never the data that is being rated.

use anyhow::Result;
use common::fault::{refusal, refuse};
use scoring::Aim;
use serde::{Deserialize, Serialize};

/// What the user asked for.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum ThresholdRule {
    /// As the run chose it or, for a file of scores, the dev scores' equal-error point.
    #[default]
    Usual,
    /// A fixed BPCER or APCER on the dev samples.
    Aimed(Aim),
    Given(f64),
    /// The one that `eval --recalibrate` stored under this name.
    Calibration(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Threshold {
    pub value: f64,
    /// How it was chosen, in words.
    pub origin: String,
}

impl ThresholdRule {
    pub fn aim(&self) -> Option<Aim> {
        if let ThresholdRule::Aimed(aim) = self { Some(*aim) } else { None }
    }

    /// The threshold, if the rule is one. Refuses a rule that cannot be met, before any work is done.
    pub fn given(&self) -> Result<Option<Threshold>> {
        match *self {
            ThresholdRule::Given(value) if value.is_finite() => {
                Ok(Some(Threshold { value, origin: "the threshold that was asked for".into() }))
            }
            ThresholdRule::Given(value) => refuse!("{}", scoring::Error::ThresholdNotFinite(value)),
            ThresholdRule::Aimed(aim) => aim.check_range().map(|()| None).map_err(|error| refusal!("{error}")),
            _ => Ok(None),
        }
    }

    /// Ends the name of a folder or of a calibration.
    pub fn suffix(&self) -> String {
        match self {
            ThresholdRule::Aimed(Aim::Bpcer(share)) => format!("-bpcer-{share:?}"),
            ThresholdRule::Aimed(Aim::Apcer(share)) => format!("-apcer-{share:?}"),
            ThresholdRule::Given(value) => format!("-threshold-{value:?}"),
            ThresholdRule::Calibration(name) => format!("-calibration-{name}"),
            _ => String::new(),
        }
    }
}

impl Threshold {
    /// Refuses an aim that the dev samples, which `dev` names, are too few for.
    pub fn check_aim(dev: &str, labels: &[u8], aim: Aim) -> Result<()> {
        aim.check_support(labels).map_err(|error| {
            refusal!("cannot set the threshold on {dev}: {error}. Aim for a higher rate, or add dev samples")
        })
    }

    /// Fixes the threshold on dev scores, which `dev` names.
    pub fn on_dev(dev: &str, scores: &[f64], labels: &[u8], aim: Aim) -> Result<Threshold> {
        Threshold::check_aim(dev, labels, aim)?;
        let result = scoring::dev_result(scores, labels, aim)
            .map_err(|error| refusal!("cannot set the threshold on {dev}: {error}; give one with --threshold"))?;
        Ok(Threshold::from_dev(dev, result.threshold, aim))
    }

    pub fn from_dev(dev: &str, value: f64, aim: Aim) -> Threshold {
        let origin = match aim {
            Aim::EqualError { anchor: None } => format!("the equal-error point of {dev}"),
            Aim::EqualError { anchor: Some(anchor) } => {
                format!("the equal-error point of {dev}, drawn towards {anchor} as far as chance allows")
            }
            Aim::Bpcer(0.0) => format!("the point that just rejects no live sample of {dev}"),
            Aim::Apcer(0.0) => format!("the point that just accepts no attack of {dev}"),
            Aim::Bpcer(bpcer) => format!("the point of {}% BPCER on {dev}", (100.0 * bpcer) as f32),
            Aim::Apcer(apcer) => format!("the point of {}% APCER on {dev}", (100.0 * apcer) as f32),
        };
        Threshold { value, origin }
    }
}
