//! `cluemap prepare`

use std::sync::OnceLock;

use anyhow::Result;
use clap::value_parser;
use ingest::{Labels, Options, Part, SplitNames, limits};
use shards::format::Codec;

use crate::output::{Output, Progress};

#[derive(clap::Args)]
pub struct Args {
    /// A data set as downloaded, a list or a folder of class folders: a path or a storage URL
    source: String,
    /// Where the prepared data set goes: a path or a storage URL. The same command resumes
    #[arg(long, value_name = "DATA")]
    out: String,
    /// YuNet's ONNX file, as a path or a storage URL [default: from Hugging Face]
    #[arg(long, value_name = "FILE")]
    detector: Option<String>,
    /// The images are face crops already, so only resize them
    #[arg(long)]
    cropped: bool,
    /// The width and height of a crop, in pixels
    #[arg(long, value_name = "PIXELS", default_value_t = config::DEFAULT_SIDE, value_parser = size)]
    size: usize,
    /// How many times as wide and high as the face a crop is
    #[arg(long, value_name = "FACTOR", default_value_t = Options::DEFAULT_MARGIN, value_parser = margin)]
    #[arg(conflicts_with = "cropped")]
    margin: f64,
    /// Store crops as JPEG of this quality instead of PNG: a quarter of the size, but it alters their texture
    #[arg(long, value_name = "QUALITY", num_args = 0..=1, default_missing_value = "95")]
    #[arg(value_parser = value_parser!(u8).range(1..=100))]
    jpeg: Option<u8>,
    /// Evenly spaced frames to take from each video
    #[arg(long, value_name = "N", default_value_t = Options::DEFAULT_FRAMES)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(limits::FRAMES)))]
    frames: u32,
    /// Do one of N parts of the work, counted from 0 or from 1. The part that ends last finishes the data set
    #[arg(long, value_name = "I/N", default_value = "1/1")]
    part: Part,
    /// The share of any class of any split that may be skipped, from 0 to 1 [default: 0.05, or three files]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    max_skipped: Option<f64>,
    #[command(flatten)]
    own: OwnData,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Lists and class folders")]
pub struct OwnData {
    /// Labels or folder names that mean live. Given a number, all other numbers mean spoof
    #[arg(long, value_name = "LABEL", value_delimiter = ',', allow_negative_numbers = true)]
    live: Vec<String>,
    /// Labels or folder names that mean spoof
    #[arg(long, value_name = "LABEL", value_delimiter = ',', allow_negative_numbers = true)]
    spoof: Vec<String>,
    #[command(flatten)]
    splits: SplitArgs,
    /// A regular expression whose first group picks the subject out of each path, such as '([^/]+)/[^/]+$'
    #[arg(long, value_name = "PATTERN")]
    subject_pattern: Option<String>,
    /// The folder below a spoof folder names the attack type, as in spoof/print_a4/
    #[arg(long)]
    attack_folders: bool,
    /// No two files show the same person, so splits may be cut by file
    #[arg(long)]
    independent: bool,
    /// Further columns of the list to keep as labels, which `eval` breaks the error rates down by
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    keep: Vec<String>,
}

/// What a source calls its splits, where that is none of the usual words.
#[derive(clap::Args)]
pub struct SplitArgs {
    /// Names or values that mean the training split
    #[arg(long, value_name = "NAME", value_delimiter = ',', allow_negative_numbers = true)]
    train: Vec<String>,
    /// Names or values that mean the dev split
    #[arg(long, value_name = "NAME", value_delimiter = ',', allow_negative_numbers = true)]
    dev: Vec<String>,
    /// Names or values that mean the test split
    #[arg(long, value_name = "NAME", value_delimiter = ',', allow_negative_numbers = true)]
    test: Vec<String>,
    /// Act as if there were no splits in the columns or folders
    #[arg(long, conflicts_with_all = ["train", "dev", "test"])]
    ignore_splits: bool,
}

impl OwnData {
    pub fn options(self, source: &str, out: &str) -> Options {
        let OwnData { live, spoof, splits, subject_pattern, attack_folders, independent, keep } = self;
        let labels = Labels { live, spoof };
        Options {
            labels,
            splits: splits.names(),
            keep,
            subject_pattern,
            attack_folders,
            independent,
            ..Options::new(source, out)
        }
    }
}

impl SplitArgs {
    pub fn names(self) -> SplitNames {
        SplitNames { train: self.train, dev: self.dev, test: self.test, ignored: self.ignore_splits }
    }
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("write a share from 0 to 1, such as 0.1 for 10%")
}

fn size(text: &str) -> Result<usize, String> {
    let advice = || {
        format!("write one number from {} to {}, since crops are square", config::SIDES.start(), config::SIDES.end())
    };
    text.parse().ok().filter(|size| config::SIDES.contains(size)).ok_or_else(advice)
}

fn margin(text: &str) -> Result<f64, String> {
    let range = limits::MARGINS;
    let advice = || format!("write a factor from {} to {}, where 1 is the face alone", range.start(), range.end());
    common::table::number(text).filter(|margin| range.contains(margin)).ok_or_else(advice)
}

pub fn run(args: Args, output: Output) -> Result<()> {
    let Args { source, out, detector, cropped, size, margin, jpeg, frames, part, max_skipped, own } = args;
    let options = Options {
        detector,
        cropped,
        codec: jpeg.map_or(Codec::Png, |quality| Codec::Jpeg { quality }),
        side: size,
        margin,
        frames,
        part,
        max_skipped,
        ..own.options(&source, &out)
    };
    let bar = OnceLock::new();
    let summary = ingest::prepare(&options, &|done, total| {
        bar.get_or_init(|| Progress::new("files", total)).update(done, total);
    })?;
    drop(bar);
    output.print(&summary, || summary.to_string())
}
