use crate::scoring_args::{MachineArgs, ThresholdArgs};

#[derive(clap::Args)]
pub struct Args {
    /// A run or an export: a path or a storage URL
    pub run: String,
    /// Give clue maps too
    #[arg(long)]
    pub maps: bool,
    #[command(flatten)]
    pub threshold: ThresholdArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}
