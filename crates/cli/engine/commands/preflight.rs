use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use cli::commands::preflight::Args;
use cli::output::Output;
use common::fault::refuse;

use crate::preflight::{self, Limits, Options};

/// A preflight is there to report an outage, not to wait it out.
const STORAGE_TIMEOUT: Duration = Duration::from_secs(20);

pub fn run(args: Args, output: Output) -> Result<()> {
    let job = args.job.resolve()?;
    let node = args.node.into();
    let nodes = args.nodes.into();
    if node >= nodes {
        refuse!("--node is {node}, and counts from 0 among --nodes {nodes}; correct one of them");
    }
    if nodes > 1 && args.id.is_none() {
        refuse!("the nodes need a name for this preflight; pass them all the same new --id WORD");
    }
    if nodes > 1 && args.bind.is_none() && engine::device(job.device, 0).is_ok_and(|device| !device.is_cuda()) {
        refuse!("without a GPU, pass --bind IP: the address at which the other nodes reach this one");
    }
    let options = Options {
        node,
        nodes,
        name: args.name,
        id: args.id.unwrap_or_else(run_state::unique_id),
        bind: args.bind.unwrap_or(Ipv4Addr::LOCALHOST.into()),
        wait: Duration::from_secs(args.wait.into()),
        timeout: Duration::from_secs(args.timeout.into()),
        limits: Limits {
            share: f64::from(args.slow) / 100.0,
            gbit_per_second: args.min_gbit.into(),
            local_gbit_per_second: args.min_local_gbit.into(),
        },
    };
    let verdict = preflight::run(&job, &run_state::store(&job)?.with_patience(STORAGE_TIMEOUT), &options)?;
    output.print(&verdict, || verdict.to_string())?;
    if !verdict.faults.is_empty() {
        let faults = Vec::from_iter(verdict.faults.iter().map(ToString::to_string));
        refuse!("repair these nodes or leave them out:\n{}", faults.join("\n"));
    }
    Ok(())
}
