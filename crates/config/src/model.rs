//! What follows from a job's `model` settings.

use std::ops::RangeInclusive;

use crate::settings::{Encoder, Model};

/// The side of a crop and of a model's input, in pixels, unless the user chose another.
pub const DEFAULT_SIDE: usize = 224;
/// The sides that a user may choose.
pub const SIDES: RangeInclusive<usize> = 32..=1024;

/// What `model.weights` names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WeightSource<'a> {
    Random,
    /// The encoder's usual weights on the hub.
    Usual,
    /// A repository on the hub, as `owner/name`.
    Hub(&'a str),
    /// A path or a storage URL.
    File(&'a str),
}

impl WeightSource<'_> {
    /// ```
    /// use config::WeightSource;
    ///
    /// assert_eq!(WeightSource::of("timm/resnet.a1"), WeightSource::Hub("timm/resnet.a1"));
    /// assert_eq!(WeightSource::of("hf-hub:lab/faces"), WeightSource::Hub("lab/faces"));
    /// assert_eq!(WeightSource::of("timm/model.safetensors"), WeightSource::File("timm/model.safetensors"));
    /// ```
    pub fn of(text: &str) -> WeightSource<'_> {
        match text {
            "random" => WeightSource::Random,
            "hub" => WeightSource::Usual,
            _ if let Some(repository) = text.strip_prefix("hf-hub:") => WeightSource::Hub(repository),
            _ if text.starts_with("timm/") && !text.ends_with(".safetensors") => WeightSource::Hub(text),
            _ => WeightSource::File(text),
        }
    }

    pub fn is_file(self) -> bool {
        matches!(self, WeightSource::File(_))
    }
}

impl Model {
    pub fn weight_source(&self) -> WeightSource<'_> {
        WeightSource::of(&self.weights)
    }

    /// The side of the images that the network takes.
    pub fn side(&self) -> usize {
        self.size.unwrap_or(DEFAULT_SIDE)
    }

    /// The size of one such image, in RGB bytes.
    pub fn image_bytes(&self) -> usize {
        3 * self.side() * self.side()
    }
}

impl Encoder {
    /// What a job calls it.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().expect("a choice is a word").to_owned()
    }

    /// The side that it can take which is nearest to `side`.
    pub fn nearest_side(self, side: usize) -> usize {
        let step = self.side_step();
        let steps = ((side + step / 2) / step).clamp(SIDES.start().div_ceil(step), SIDES.end() / step);
        steps * step
    }

    /// Its input's side is a multiple of this.
    pub(crate) fn side_step(self) -> usize {
        use Encoder::*;
        match self {
            Dinov2S | Dinov2B | Dinov2L | Dinov2SReg | Dinov2BReg | Dinov2LReg | ClipL14 => 14,
            ClipB16 | VitNano => 16,
            ClipB32 => 32,
            Mobilenetv4S | Mobilenetv4M | Mobilenetv4L => 1,
            _ => DEFAULT_SIDE,
        }
    }

    /// The numbers of blocks that it can be cut after. A MobileNet can lose its last stage, and a Swin nothing.
    pub fn cuts(self) -> Option<RangeInclusive<usize>> {
        use Encoder::*;
        match self {
            SwinNano | SwinT | SwinS | SwinB => None,
            VitNano => Some(1..=2),
            Dinov2S | Dinov2B | Dinov2SReg | Dinov2BReg | ClipB32 | ClipB16 => Some(1..=12),
            Dinov2L | Dinov2LReg | ClipL14 => Some(1..=24),
            Mobilenetv4S => Some(10..=10),
            Mobilenetv4M => Some(11..=11),
            Mobilenetv4L => Some(14..=14),
        }
    }

    pub(crate) fn is_convolutional(self) -> bool {
        matches!(self, Encoder::Mobilenetv4S | Encoder::Mobilenetv4M | Encoder::Mobilenetv4L)
    }
}
