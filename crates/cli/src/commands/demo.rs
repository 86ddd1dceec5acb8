use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The folder for the pictures, the prepared data and the run
    #[arg(long, value_name = "DIR", default_value = "cluemap-demo")]
    pub out: PathBuf,
}
