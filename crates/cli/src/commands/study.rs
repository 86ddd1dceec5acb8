use std::path::PathBuf;

use ingest::Part;

use crate::job_args::SettingArgs;

#[derive(clap::Args)]
pub struct Args {
    /// A YAML study file. Its relative paths start at its own folder, and a row's own settings outrank the flags
    pub file: PathBuf,
    #[command(flatten)]
    pub settings: SettingArgs,
    /// Another prepared data set to test on
    #[arg(long, value_name = "DATA")]
    pub test_data: Option<String>,
    /// Where the runs and the table go: a path or a storage URL [default: the file's name, then -study]
    #[arg(long, value_name = "DIR")]
    pub out: Option<String>,
    /// Replaces the file's seeds, as in --seeds 0,1,2
    #[arg(long, value_delimiter = ',')]
    pub seeds: Vec<u64>,
    /// Train one of N parts of the runs, counted from 0 or from 1. The parts may run side by side, and share the table
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    pub part: Part,
    /// Train at most so many runs now. With 0, check the study and write the table so far
    #[arg(long, value_name = "N")]
    pub max_runs: Option<usize>,
}
