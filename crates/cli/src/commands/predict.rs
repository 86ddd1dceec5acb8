use std::path::PathBuf;

use crate::scoring_args::{MachineArgs, ThresholdArgs};

#[derive(clap::Args)]
pub struct Args {
    /// A run or an export: a path or a storage URL
    pub run: String,
    /// Images, videos and folders of them
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Also write the results to this CSV file
    #[arg(long, value_name = "FILE")]
    pub csv: Option<String>,
    /// Write each face beside its clue map into this folder
    #[arg(long, value_name = "DIR")]
    pub maps: Option<String>,
    /// The files are face crops already, so look for no face in them
    #[arg(long)]
    pub cropped: bool,
    /// The face detector's weights [default: the copy that the run keeps]
    #[arg(long, value_name = "FILE", conflicts_with = "cropped")]
    pub detector: Option<String>,
    #[command(flatten)]
    pub threshold: ThresholdArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}
