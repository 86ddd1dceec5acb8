use crate::scoring_args::{MachineArgs, ThresholdArgs};

#[derive(clap::Args)]
pub struct Args {
    /// The run: a path or a storage URL
    pub run: String,
    /// Where to write the model: a folder or a storage URL
    #[arg(long, value_name = "DIR")]
    pub out: String,
    /// Keep the clue-map decoders even when the score does not need them
    #[arg(long)]
    pub decoders: bool,
    /// Also write the whole model as model.onnx, with test vectors for its crops
    #[arg(long)]
    pub onnx: bool,
    /// Write model.onnx in int8, calibrated on the run's dev samples
    #[arg(long)]
    pub int8: bool,
    /// Do not score the test split for the model card
    #[arg(long)]
    pub no_test: bool,
    #[command(flatten)]
    pub threshold: ThresholdArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}
