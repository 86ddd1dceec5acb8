use anyhow::Result;
use cli::commands::demo::Args;
use cli::output::Output;
use config::Job;

use crate::commands::{eval, train};

pub fn run(args: Args, output: Output) -> Result<()> {
    let [data, run] = ["data", "run"].map(|name| args.out.join(name).to_string_lossy().into_owned());
    tracing::info!("drawing synthetic faces, and preparing them into {data}");
    ingest::demo::prepare(&args.out.join("faces"), &data)?;

    // Two trainers would need two GPUs.
    let settings = ["epochs=10", "cluster.trainers=2", "device=cpu", &format!("data={data}"), &format!("out={run}")];
    tracing::info!("training the tiny preset on 2 trainers into {run}");
    train::train(Job::from_preset("tiny", &settings)?)?;
    let results = eval::evaluate_run(&run)?;
    output.print(&results, || results.text())
}
