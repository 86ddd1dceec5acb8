//! What an encoder declares.

use common::hub::HubFile;
use serde_json::{Value, json};

use crate::nn::{Chain, Layout};

/// A network from u8 pixels `[images, side, side, 3]` to tokens `[images, GRID, GRID, channels]`.
pub trait Encoder: Sync {
    fn channels(&self, settings: &config::Model) -> i64;

    /// Declares the parameters and masks in `layout`, and gives the layers. A parameter has timm's name, after
    /// `encoder.`. The first layer normalises the pixels by [`Encoder::colours`], into the pass's type.
    /// [`Layout::begin_block`] comes before each block, and a [`super::Regrid`] ends any other grid than `GRID`.
    fn build(&self, layout: &mut Layout, settings: &config::Model) -> Chain;

    /// With this beside the exported weights, `timm.create_model("local-dir:DIR", pretrained=True)` gives the encoder.
    fn timm_config(&self, settings: &config::Model) -> Value;

    /// What `model.weights=hub` starts from.
    fn hub_weights(&self) -> Option<HubFile<'static>> {
        None
    }

    fn colours(&self) -> Colours {
        Colours::IMAGENET
    }
}

/// The mean and standard deviation of red, green and blue, on a scale from 0 to 1.
#[derive(Clone, Copy)]
pub struct Colours {
    pub mean: [f64; 3],
    pub deviation: [f64; 3],
}

impl Colours {
    pub const IMAGENET: Colours = Colours { mean: [0.485, 0.456, 0.406], deviation: [0.229, 0.224, 0.225] };
    pub const CLIP: Colours =
        Colours { mean: [0.48145466, 0.4578275, 0.40821073], deviation: [0.26862954, 0.26130258, 0.27577711] };

    /// What to multiply each colour of a u8 pixel by, and what to add then.
    pub fn scales_and_shifts(self) -> [[f32; 3]; 2] {
        let scales = self.deviation.map(|deviation| (255.0 * deviation as f32).recip());
        let shifts = [0, 1, 2].map(|colour| -(self.mean[colour] as f32) / self.deviation[colour] as f32);
        [scales, shifts]
    }
}

/// An encoder's `config.json`.
pub struct TimmConfig<'a> {
    pub architecture: &'a str,
    /// Where it differs from that architecture.
    pub model_args: Value,
    pub side: usize,
    /// Whether timm builds the network for one side.
    pub fixed_input_size: bool,
    pub colours: Colours,
    pub first_convolution: &'a str,
    pub classifier: &'a str,
}

impl TimmConfig<'_> {
    pub fn to_json(&self) -> Value {
        json!({
            "architecture": self.architecture,
            "num_classes": 0,
            "model_args": self.model_args,
            "pretrained_cfg": {
                "input_size": [3, self.side, self.side],
                "fixed_input_size": self.fixed_input_size,
                "crop_pct": 1.0,
                "mean": self.colours.mean,
                "std": self.colours.deviation,
                "first_conv": self.first_convolution,
                "classifier": self.classifier,
            },
        })
    }
}
