use crate::job_args::JobArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub job: JobArgs,
}
