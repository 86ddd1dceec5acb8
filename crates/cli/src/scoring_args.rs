//! The options that `eval`, `predict` and `export` share.

use evaluation::{Machine, ThresholdRule};
use scoring::Aim;
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct ThresholdArgs {
    /// A score of this or more means spoof [default: the threshold set on dev data]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    threshold: Option<f64>,
    /// Set the threshold where this share of live dev samples is rejected, such as 0.01
    #[arg(long, value_name = "SHARE")]
    bpcer: Option<f64>,
    /// Set the threshold where this share of the dev attacks is accepted, such as 0.01
    #[arg(long, value_name = "SHARE")]
    apcer: Option<f64>,
    /// Use the threshold that `eval --recalibrate` stored under this name
    #[arg(long, value_name = "NAME")]
    calibration: Option<String>,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub struct MachineArgs {
    /// auto, cpu or cuda
    #[arg(long, value_parser = choice::<config::Device>)]
    device: Option<config::Device>,
    /// auto, bf16 or fp32 [default: the run's]
    #[arg(long, value_parser = choice::<config::Precision>)]
    precision: Option<config::Precision>,
}

impl ThresholdArgs {
    pub fn rule(self) -> ThresholdRule {
        let aimed = self.bpcer.map(Aim::Bpcer).or(self.apcer.map(Aim::Apcer)).map(ThresholdRule::Aimed);
        self.threshold
            .map(ThresholdRule::Given)
            .or(aimed)
            .or(self.calibration.map(ThresholdRule::Calibration))
            .unwrap_or_default()
    }
}

impl MachineArgs {
    pub fn machine(self) -> Machine {
        Machine { device: self.device, precision: self.precision, trainers: None }
    }
}

/// One of a setting's words, as a job file spells it.
fn choice<T: DeserializeOwned>(word: &str) -> Result<T, Error> {
    T::deserialize(StrDeserializer::new(word))
}
