//! `cluemap inspect`

use anyhow::Result;
use common::fault::refuse;
use config::Job;
use ingest::inspect::{self, Sheet};
use serde_json::json;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// A prepared data set: a path or a storage URL. With several, it also shows what they share
    #[arg(required = true)]
    data: Vec<String>,
    /// The protocol whose splits are looked at [default: the data set's first]
    #[arg(long, value_name = "NAME")]
    protocol: Option<String>,
    /// Write a contact sheet of crops to this PNG file
    #[arg(long, value_name = "FILE")]
    sheet: Option<String>,
    /// Show on the sheet what this preset's augmentations do to the crops
    #[arg(long, value_name = "NAME", requires = "sheet")]
    preset: Option<String>,
    /// Show on the sheet what a setting does to the crops, as in --set simulated_attacks=0.5
    #[arg(long, value_name = "KEY=VALUE", requires = "sheet")]
    set: Vec<String>,
    /// Do not read the shards to check their checksums
    #[arg(long)]
    quick: bool,
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let settings = Vec::from_iter(args.set.iter().map(String::as_str));
    let job = match &args.preset {
        Some(preset) => Some(Job::from_preset(preset, &settings)?),
        None if settings.is_empty() => None,
        // Without a preset, the sheet shows only what the settings turn on.
        None => Some(Job::from_preset("paper", &[&["augment=base"], &settings[..]].concat())?),
    };
    let sheet = args.sheet.as_deref().map(|location| Sheet { location, job: job.as_ref() });
    if sheet.is_some() && args.data.len() > 1 {
        refuse!("a contact sheet shows one data set; name only one, or drop --sheet");
    }
    let protocol = args.protocol.as_deref();
    let sets: Vec<_> =
        args.data.iter().map(|data| inspect::inspect(data, protocol, !args.quick, sheet)).collect::<Result<_>>()?;
    if let [only] = &sets[..] {
        output.print(only, || only.to_string())?;
    } else {
        let together = inspect::overlap(&args.data, protocol)?;
        let each = String::from_iter(sets.iter().map(|set| format!("{set}\n\n")));
        output
            .print(&json!({ "sets": sets, "together": together }), || format!("{each}All sets together\n{together}"))?;
    }
    for set in &sets {
        if let Some(corrupt @ [_, ..]) = set.corrupt_shards.as_deref() {
            refuse!(
                "{} has corrupt or missing shards: {}. Delete them and manifest.json, \
                 and run the same `cluemap prepare` command again to write them anew",
                set.summary.location,
                corrupt.join(", ")
            );
        }
    }
    Ok(())
}
