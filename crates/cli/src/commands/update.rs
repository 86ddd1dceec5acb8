//! `cluemap update`

use std::sync::OnceLock;

use anyhow::Result;
use clap::ArgGroup;
use ingest::{Options, Update};

use crate::commands::prepare::{OwnData, share};
use crate::output::{Output, Progress};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// A prepared data set, which stays as it is: a path or a storage URL
    data: String,
    /// Where the new data set goes: a path or a storage URL. The same command resumes
    #[arg(long, value_name = "NEW")]
    out: String,
    /// A list or a folder of files to crop and add. Files that the data set has already are passed over
    #[arg(long, value_name = "SOURCE", group = "what")]
    add: Option<String>,
    /// A CSV file with `source,new_label`, where a label is live, spoof or drop. `eval --suspects` writes one
    #[arg(long, value_name = "FILE", group = "what")]
    changes: Option<String>,
    /// Drop every sample of this subject. It may be repeated
    #[arg(long, value_name = "NAME", group = "what")]
    drop_subject: Vec<String>,
    /// The share of any class of the added files that may be skipped [default: 0.05, or three files]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    max_skipped: Option<f64>,
    #[command(flatten)]
    own: OwnData,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let options =
        Options { max_skipped: args.max_skipped, ..args.own.options(&args.add.unwrap_or_default(), &args.out) };
    let update =
        Update { data: &args.data, options, changes: args.changes.as_deref(), dropped_subjects: &args.drop_subject };
    let bar = OnceLock::new();
    let updated = ingest::update(&update, &|done, total| {
        bar.get_or_init(|| Progress::new("files", total)).update(done, total);
    })?;
    drop(bar);
    output.print(&updated, || updated.to_string())
}
