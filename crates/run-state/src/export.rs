//! The format of an export: `cluemap.json`, and the two files of weights that it lists.

use anyhow::Result;
use common::fault::{refusal, refuse};
use config::{Job, JobBuilder, Score};
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use shards::Split;
use shards::format::{Codec, Description, StoredFile};
use storage::{Bytes, Store};

pub const FILE: &str = "cluemap.json";
/// The newest format that this release reads, and the one that it writes.
pub const FORMAT: u32 = 1;
/// The encoder, under timm's names.
pub const ENCODER_FILE: &str = "model.safetensors";
/// Whatever turns the encoder's tokens into a score.
pub const HEAD_FILE: &str = "head.safetensors";
pub const ONNX_FILE: &str = "model.onnx";

#[derive(Serialize, Deserialize)]
pub struct Package {
    pub format: u32,
    /// The id of the run that it came from.
    pub run: String,
    pub step: u64,
    /// The ids of the runs whose weights started that one, nearest first.
    #[serde(default)]
    pub parents: Vec<String>,
    /// A score of this or more means spoof.
    pub threshold: f64,
    pub threshold_origin: String,
    pub score: Score,
    pub has_decoders: bool,
    pub preprocessing: Preprocessing,
    /// The job's settings that shape the network, and the weights that its encoder first had.
    pub settings: Value,
    pub weights: Vec<StoredFile>,
    /// The rest of what `export` wrote, so that the next one can tell what the user has changed. 0.2 listed none.
    #[serde(default)]
    pub other_files: Vec<StoredFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub onnx: Option<Onnx>,
}

/// What is particular to [`ONNX_FILE`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Onnx {
    pub threshold: f64,
    pub is_int8: bool,
    pub costs: Vec<Cost>,
}

/// What int8 changes on one split. Each model is rated at its own threshold.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cost {
    pub split: Split,
    pub samples: usize,
    pub fp32: Rates,
    pub int8: Rates,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Rates {
    pub eer: Option<f64>,
    pub acer: Option<f64>,
}

/// From a picture to the network's input: crop, resize, divide RGB by 255, subtract `mean` and divide by `std`.
#[derive(Serialize, Deserialize)]
pub struct Preprocessing {
    pub cropping: Value,
    /// How the training crops were stored. With JPEG, a crop passes through it once.
    pub codec: Codec,
    /// The side of the training crops.
    #[serde(default = "default_side")]
    pub crop_side: usize,
    /// The side of the network's input.
    pub side: usize,
    pub mean: [f64; 3],
    pub std: [f64; 3],
}

fn default_side() -> usize {
    config::DEFAULT_SIDE
}

impl Package {
    /// Nothing if `store` holds no export.
    pub fn read(store: &Store) -> Result<Option<Package>> {
        let Some(bytes) = store.get(FILE)? else { return Ok(None) };
        let damaged =
            |error| refusal!("{}/{FILE} is damaged ({error}); export the run into a new folder", store.location());
        let document: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(format) = document["format"].as_u64().filter(|&format| format > FORMAT.into()) {
            let location = store.location();
            refuse!(
                "the export at {location} has format {format}, and this cluemap reads up to {FORMAT}; upgrade cluemap"
            );
        }
        serde_json::from_value(document).map_err(damaged)
    }

    pub fn job(&self) -> Result<Job> {
        let mut builder = JobBuilder::with_preset(config::BASE_PRESET);
        builder.extend(self.settings.clone(), None)?;
        builder.resolve()
    }

    pub fn description(&self) -> Description {
        let Preprocessing { cropping, codec, crop_side, .. } = &self.preprocessing;
        Description { cropping: cropping.clone(), codec: *codec, side: *crop_side, ..Description::default() }
    }

    /// All the weights, verified, as one safetensors file.
    pub fn weights(&self, store: &Store) -> Result<Bytes> {
        let contents: Vec<Bytes> = self.weights.iter().map(|file| read(store, file)).collect::<Result<_>>()?;
        let files: Vec<_> = contents.iter().map(|bytes| SafeTensors::deserialize(bytes)).collect::<Result<_, _>>()?;
        Ok(safetensors::serialize(files.iter().flat_map(SafeTensors::tensors), None)?.into())
    }

    /// The ONNX model, verified, and its threshold.
    pub fn onnx(&self, store: &Store) -> Result<(Bytes, f64)> {
        let file = self.other_files.iter().find(|file| file.name == ONNX_FILE);
        let Some((file, onnx)) = file.zip(self.onnx.as_ref()) else {
            refuse!("the export at {} has no ONNX model; export its run again with --onnx", store.location());
        };
        Ok((read(store, file)?, onnx.threshold))
    }
}

fn read(store: &Store, file: &StoredFile) -> Result<Bytes> {
    store.get(&file.name)?.filter(|bytes| file.matches(bytes)).ok_or_else(|| {
        let location = store.location();
        refusal!("{location}/{} is missing or damaged; copy it again, or delete it and export again", file.name)
    })
}

/// Splits one safetensors file into two: the encoder's tensors, and all the others.
pub fn split_weights(weights: &[u8]) -> Result<[(&'static str, Vec<u8>); 2]> {
    let mut encoder = Vec::new();
    let mut head = Vec::new();
    for (name, tensor) in SafeTensors::deserialize(weights)?.tensors() {
        match name.strip_prefix("encoder.") {
            Some(timm_name) => encoder.push((timm_name.to_owned(), tensor)),
            None => head.push((name, tensor)),
        }
    }
    Ok([(ENCODER_FILE, safetensors::serialize(encoder, None)?), (HEAD_FILE, safetensors::serialize(head, None)?)])
}
