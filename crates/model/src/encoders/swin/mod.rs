//! The Swin Transformer. Tokens are `[images, side, side, channels]`.

pub mod layers;
pub mod window;

use common::hub::{HubFile, Pin};
use serde_json::{Value, json};

use self::layers::{Attention, HEAD, Merge};
use self::window::{WINDOW, Windows};
use super::interface::{Encoder, TimmConfig};
use super::mlp::{BlockStyle, Mlp};
use super::pixels::Patches;
use super::regrid::Regrid;
use crate::GRID;
use crate::nn::{Chain, Init, LayerNorm, Layout, Linear};

pub struct Swin {
    /// The size that timm builds it from.
    timm_size: &'static str,
    /// The side of a patch, in pixels.
    patch: i64,
    /// Each later stage has twice as many channels as the one before.
    first_channels: i64,
    /// The blocks of each stage.
    depths: &'static [usize],
    hub_weights: Option<HubFile<'static>>,
}

/// Our own size, for tests and the demo.
pub const NANO: Swin = Swin { timm_size: "tiny", patch: 16, first_channels: 32, depths: &[2, 1], hub_weights: None };

pub const TINY: Swin = Swin {
    timm_size: "tiny",
    patch: 4,
    first_channels: 96,
    depths: &[2, 2, 6, 2],
    hub_weights: Some(HubFile::weights(
        "timm/swin_tiny_patch4_window7_224.ms_in1k",
        Some(Pin {
            commit: "4cc3a7275b50b53a7bec45f32c236ebe64227cff",
            sha256: "fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1",
        }),
    )),
};

pub const SMALL: Swin = Swin {
    timm_size: "small",
    patch: 4,
    first_channels: 96,
    depths: &[2, 2, 18, 2],
    hub_weights: Some(HubFile::weights(
        "timm/swin_small_patch4_window7_224.ms_in1k",
        Some(Pin {
            commit: "b59828b00f6fac85d99c8eac48094b605b6e7ec3",
            sha256: "8fa31b116680e02e4ad6ad06eb29a1b9ca56bd93a2e88510a0bc7e82e0e2024f",
        }),
    )),
};

pub const BASE: Swin = Swin {
    timm_size: "base",
    patch: 4,
    first_channels: 128,
    depths: &[2, 2, 18, 2],
    hub_weights: Some(HubFile::weights(
        "timm/swin_base_patch4_window7_224.ms_in1k",
        Some(Pin {
            commit: "160443c7878650977f11a3a89d4ed685b001a304",
            sha256: "6544e46498082f24e90b3e5269d909dad03aa016db8711777313c162e136420c",
        }),
    )),
};

impl Encoder for Swin {
    fn channels(&self, _: &config::Model) -> i64 {
        self.first_channels << (self.depths.len() - 1)
    }

    fn build(&self, layout: &mut Layout, settings: &config::Model) -> Chain {
        let mut chain = Chain::default();
        let mut channels = self.first_channels;
        let mut side = settings.side() as i64 / self.patch;
        chain.push(layout, |layout| Patches::new(layout, self.patch, channels, self.colours(), true));
        chain.push(layout, |layout| LayerNorm::new(layout, "encoder.patch_embed.norm", channels));
        let block_count: usize = self.depths.iter().sum();
        for (stage, &depth) in self.depths.iter().enumerate() {
            layout.begin_block();
            if stage > 0 {
                let name = format!("encoder.layers.{stage}.downsample");
                let shape = [2 * channels, 4 * channels];
                chain.push(layout, |_| Merge);
                chain.push(layout, |layout| LayerNorm::new(layout, &format!("{name}.norm"), 4 * channels));
                chain.push(layout, |layout| {
                    Linear::new(layout, &format!("{name}.reduction"), &shape, Init::Normal, None)
                });
                side /= 2;
                channels *= 2;
            }
            for index in 0..depth {
                if index > 0 {
                    layout.begin_block();
                }
                let name = format!("encoder.layers.{stage}.blocks.{index}");
                let windows = Windows { side, shift: if index % 2 == 1 && side > WINDOW { WINDOW / 2 } else { 0 } };
                let blocks_before = self.depths[..stage].iter().sum::<usize>() + index;
                let drop_rate = settings.drop_path * blocks_before as f64 / (block_count - 1) as f64;
                chain.push(layout, |layout| Attention::new(layout, &name, channels, windows, drop_rate));
                chain.push(layout, |layout| Mlp::new(layout, &name, channels, BlockStyle::PLAIN, drop_rate));
            }
        }
        chain.push(layout, |layout| LayerNorm::new(layout, "encoder.norm", channels));
        if side != GRID {
            chain.push(layout, |_| Regrid::new(side, 0));
        }
        chain
    }

    fn timm_config(&self, settings: &config::Model) -> Value {
        let side = settings.side();
        let heads = Vec::from_iter((0..self.depths.len()).map(|stage| (self.first_channels << stage) / HEAD));
        // The published sizes are timm's own, and need no changes.
        let mut model_args = match self.hub_weights {
            Some(_) => json!({}),
            None => json!({
                "patch_size": self.patch,
                "embed_dim": self.first_channels,
                "depths": self.depths,
                "num_heads": heads,
            }),
        };
        if side != config::DEFAULT_SIDE {
            model_args["img_size"] = side.into();
        }
        let config = TimmConfig {
            architecture: &format!("swin_{}_patch4_window7_224", self.timm_size),
            model_args,
            side,
            fixed_input_size: true,
            colours: self.colours(),
            first_convolution: "patch_embed.proj",
            classifier: "head.fc",
        };
        config.to_json()
    }

    fn hub_weights(&self) -> Option<HubFile<'static>> {
        self.hub_weights
    }
}
