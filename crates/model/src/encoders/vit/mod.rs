//! The Vision Transformer, as DINOv2 and CLIP have it.

pub mod layers;

use common::hub::{HubFile, Pin};
use serde_json::{Value, json};

use self::layers::{Attention, HEAD, Positions};
use super::interface::{Colours, Encoder, TimmConfig};
use super::mlp::{BlockStyle, Mlp};
use super::pixels::Patches;
use super::regrid::Regrid;
use crate::nn::{Chain, LayerNorm, Layout};

pub struct Vit {
    /// What timm builds it from.
    architecture: &'static str,
    family: Family,
    /// The side of a patch, in pixels.
    patch: i64,
    channels: i64,
    blocks: usize,
    /// Tokens that belong to no patch, and that no head reads.
    registers: i64,
    hub_weights: Option<HubFile<'static>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Dinov2,
    /// It normalises the embedded patches, which therefore have no bias.
    Clip,
}

pub const DINOV2_S: Vit = Vit {
    architecture: "vit_small_patch14_dinov2",
    family: Family::Dinov2,
    patch: 14,
    channels: 384,
    blocks: 12,
    registers: 0,
    hub_weights: Some(HubFile::weights(
        "timm/vit_small_patch14_dinov2.lvd142m",
        Some(Pin {
            commit: "4610ca143709d58a633b6397a74412c2c3842454",
            sha256: "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
        }),
    )),
};

pub const DINOV2_B: Vit = Vit {
    architecture: "vit_base_patch14_dinov2",
    channels: 768,
    hub_weights: Some(HubFile::weights(
        "timm/vit_base_patch14_dinov2.lvd142m",
        Some(Pin {
            commit: "4685c99dabffe5affac90bd99dbffd25801ae58d",
            sha256: "55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
        }),
    )),
    ..DINOV2_S
};

pub const DINOV2_L: Vit = Vit {
    architecture: "vit_large_patch14_dinov2",
    channels: 1024,
    blocks: 24,
    hub_weights: Some(HubFile::weights("timm/vit_large_patch14_dinov2.lvd142m", None)),
    ..DINOV2_S
};

pub const DINOV2_S_REG: Vit = Vit {
    architecture: "vit_small_patch14_reg4_dinov2",
    registers: 4,
    hub_weights: Some(HubFile::weights(
        "timm/vit_small_patch14_reg4_dinov2.lvd142m",
        Some(Pin {
            commit: "c04b5193082a8d5b0c4856c7937384a48136c5de",
            sha256: "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d",
        }),
    )),
    ..DINOV2_S
};

pub const DINOV2_B_REG: Vit = Vit {
    architecture: "vit_base_patch14_reg4_dinov2",
    registers: 4,
    hub_weights: Some(HubFile::weights("timm/vit_base_patch14_reg4_dinov2.lvd142m", None)),
    ..DINOV2_B
};

pub const DINOV2_L_REG: Vit = Vit {
    architecture: "vit_large_patch14_reg4_dinov2",
    registers: 4,
    hub_weights: Some(HubFile::weights("timm/vit_large_patch14_reg4_dinov2.lvd142m", None)),
    ..DINOV2_L
};

/// Our own size, for tests.
pub const NANO: Vit = Vit { patch: 16, channels: 64, blocks: 2, hub_weights: None, ..DINOV2_S };

pub const CLIP_B16: Vit = Vit {
    architecture: "vit_base_patch16_clip_quickgelu_224",
    family: Family::Clip,
    patch: 16,
    channels: 768,
    blocks: 12,
    registers: 0,
    hub_weights: Some(HubFile::weights("timm/vit_base_patch16_clip_224.openai", None)),
};

pub const CLIP_B32: Vit = Vit {
    architecture: "vit_base_patch32_clip_quickgelu_224",
    patch: 32,
    hub_weights: Some(HubFile::weights("timm/vit_base_patch32_clip_224.openai", None)),
    ..CLIP_B16
};

pub const CLIP_L14: Vit = Vit {
    architecture: "vit_large_patch14_clip_quickgelu_224",
    patch: 14,
    channels: 1024,
    blocks: 24,
    hub_weights: Some(HubFile::weights("timm/vit_large_patch14_clip_224.openai", None)),
    ..CLIP_B16
};

impl Encoder for Vit {
    fn channels(&self, _: &config::Model) -> i64 {
        self.channels
    }

    fn build(&self, layout: &mut Layout, settings: &config::Model) -> Chain {
        let Vit { patch, channels, registers, .. } = *self;
        let is_clip = self.family == Family::Clip;
        let style = match self.family {
            Family::Dinov2 => BlockStyle { epsilon: 1e-6, has_scale: true, ..BlockStyle::PLAIN },
            Family::Clip => BlockStyle { has_quick_gelu: true, ..BlockStyle::PLAIN },
        };
        let norm = |layout: &mut Layout, name| LayerNorm::new(layout, name, channels).with_epsilon(style.epsilon);
        let across = settings.side() as i64 / patch;

        let mut chain = Chain::default();
        chain.push(layout, |layout| Patches::new(layout, patch, channels, self.colours(), !is_clip));
        chain.push(layout, |layout| Positions::new(layout, across, channels, registers));
        if is_clip {
            chain.push(layout, |layout| norm(layout, "encoder.norm_pre"));
        }
        for index in 0..settings.blocks.unwrap_or(self.blocks) {
            let name = format!("encoder.blocks.{index}");
            let drop_rate = settings.drop_path * index as f64 / (self.blocks - 1) as f64;
            layout.begin_block();
            chain.push(layout, |layout| Attention::new(layout, &name, channels, style, drop_rate));
            chain.push(layout, |layout| Mlp::new(layout, &name, channels, style, drop_rate));
        }
        chain.push(layout, |layout| norm(layout, "encoder.norm"));
        // Half-way through, the class token tells less of an attack than the patches do.
        let regrid = Regrid::new(across, 1 + registers);
        chain.push(layout, |_| if settings.blocks.is_some() { regrid } else { regrid.with_class_token() });
        chain
    }

    fn timm_config(&self, settings: &config::Model) -> Value {
        let side = settings.side();
        let config = TimmConfig {
            architecture: self.architecture,
            model_args: json!({
                "img_size": side,
                "patch_size": self.patch,
                "embed_dim": self.channels,
                "depth": settings.blocks.unwrap_or(self.blocks),
                "num_heads": self.channels / HEAD,
            }),
            side,
            fixed_input_size: true,
            colours: self.colours(),
            first_convolution: "patch_embed.proj",
            classifier: "head",
        };
        config.to_json()
    }

    fn hub_weights(&self) -> Option<HubFile<'static>> {
        self.hub_weights
    }

    fn colours(&self) -> Colours {
        match self.family {
            Family::Dinov2 => Colours::IMAGENET,
            Family::Clip => Colours::CLIP,
        }
    }
}
