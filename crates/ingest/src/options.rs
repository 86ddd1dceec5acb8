//! What the user says about a source and how to prepare it.

use std::str::FromStr;

use common::table::Labels;
use shards::format::Codec;

use crate::SplitNames;

#[derive(Debug, Clone)]
pub struct Options {
    /// A CSV list or a folder: a path or a storage URL.
    pub source: String,
    pub out: String,
    /// YuNet's weights; unset means the hub's.
    pub detector: Option<String>,
    /// The images are face crops already.
    pub cropped: bool,
    pub codec: Codec,
    /// The width and height of a crop.
    pub side: usize,
    /// How many times as wide and high as the face's box a crop is.
    pub margin: f64,
    /// Frames taken from each video.
    pub frames: u32,
    pub part: Part,
    pub labels: Labels,
    pub splits: SplitNames,
    /// Columns of a list to keep as further labels.
    pub keep: Vec<String>,
    /// A regular expression whose first group picks the subject out of a path.
    pub subject_pattern: Option<String>,
    /// The folder below a spoof folder names the attack type.
    pub attack_folders: bool,
    /// No two files show the same person.
    pub independent: bool,
    /// The share of any class of any split that may be skipped.
    pub max_skipped: Option<f64>,
}

impl Options {
    pub const DEFAULT_FRAMES: u32 = 8;
    pub const DEFAULT_MARGIN: f64 = 1.2;

    pub fn new(source: &str, out: &str) -> Options {
        Options {
            source: source.into(),
            out: out.into(),
            detector: None,
            cropped: false,
            codec: Codec::Png,
            side: config::DEFAULT_SIDE,
            margin: Options::DEFAULT_MARGIN,
            frames: Options::DEFAULT_FRAMES,
            part: Part { index: 0, count: 1 },
            labels: Labels::default(),
            splits: SplitNames::default(),
            keep: Vec::new(),
            subject_pattern: None,
            attack_folders: false,
            independent: false,
            max_skipped: None,
        }
    }
}

/// One of several processes that share the work. It is written `I/N`, and `N/N` is `0/N`, so `I` may count from 0 or 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Part {
    index: u32,
    count: u32,
}

impl Part {
    /// Whether the piece of work with this number, such as a shard, falls to this part.
    pub fn owns(self, number: u32) -> bool {
        number % self.count == self.index
    }
}

impl FromStr for Part {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Part, Self::Err> {
        let numbers = text.split_once('/').map(|(index, count)| (index.trim().parse::<u32>(), count.trim().parse()));
        match numbers {
            Some((Ok(index), Ok(count))) if count > 0 && index <= count => Ok(Part { index: index % count, count }),
            _ => Err("write it as I/N, such as 2/8, with I from 1 to N or from 0 to N-1"),
        }
    }
}
