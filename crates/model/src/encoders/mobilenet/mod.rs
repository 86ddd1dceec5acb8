//! MobileNetV4, up to its last feature map. Values are `[images, side, side, channels]`.

pub mod layers;
mod sizes;

use common::hub::HubFile;
use serde_json::{Value, json};

use self::layers::{Block, Unit};
use self::sizes::{BlockKind, MobileNet};
pub use self::sizes::{LARGE, MEDIUM, SMALL};
use super::interface::{Encoder, TimmConfig};
use super::pixels::Normalise;
use super::regrid::Regrid;
use crate::GRID;
use crate::nn::{Chain, Layout};

/// Of the last feature map, in every size.
const CHANNELS: i64 = 960;
/// The stages that are left if `model.blocks` cuts it.
const KEPT_STAGES: usize = 3;

impl Encoder for MobileNet {
    fn channels(&self, settings: &config::Model) -> i64 {
        if settings.blocks.is_some() { self.stages[KEPT_STAGES - 1].channels } else { CHANNELS }
    }

    fn build(&self, layout: &mut Layout, settings: &config::Model) -> Chain {
        let mut chain = Chain::default();
        let mut inputs = self.stem_channels;
        chain.push(layout, |_| Normalise::new(self.colours()));
        chain.push(layout, |layout| Unit::new(layout, "encoder", ["conv_stem", "bn1"], [3, inputs], 3, 2));

        // timm counts the last convolution as a block too.
        let block_count = 1 + self.stages.iter().map(|stage| stage.blocks.len()).sum::<usize>();
        let mut blocks_before = 0;
        let stages = if settings.blocks.is_some() { &self.stages[..KEPT_STAGES] } else { &self.stages };
        for (number, stage) in stages.iter().enumerate() {
            for (index, &kind) in stage.blocks.iter().enumerate() {
                let name = format!("encoder.blocks.{number}.{index}");
                let outputs =
                    if let BlockKind::Convolution { channels, .. } = kind { channels } else { stage.channels };
                let stride = if index == 0 { 2 } else { 1 };
                let is_branch = stride == 1 && matches!(kind, BlockKind::Universal { .. });
                let drop_rate = settings.drop_path * f64::from(blocks_before) / block_count as f64;
                layout.begin_block();
                chain.push(layout, |layout| Block {
                    units: units(layout, &name, kind, [inputs, outputs], stride),
                    drop_path: is_branch.then(|| layout.mask(1, drop_rate)),
                });
                inputs = outputs;
                blocks_before += 1;
            }
        }
        if settings.blocks.is_none() {
            layout.begin_block();
            chain.push(layout, |layout| {
                Unit::new(layout, "encoder.blocks.4.0", ["conv", "bn1"], [inputs, CHANNELS], 1, 1)
            });
        }
        // The stem and each stage halve the side.
        let side = settings.side().div_ceil(2 << stages.len()) as i64;
        if side != GRID {
            chain.push(layout, |_| Regrid::new(side, 0));
        }
        chain
    }

    fn timm_config(&self, settings: &config::Model) -> Value {
        let last_stage = if settings.blocks.is_some() { KEPT_STAGES } else { self.stages.len() };
        let config = TimmConfig {
            architecture: self.architecture,
            // Without this, timm would want the weights of its classifier's hidden layer.
            model_args: json!({ "features_only": true, "out_indices": [last_stage] }),
            side: settings.side(),
            fixed_input_size: false,
            colours: self.colours(),
            first_convolution: "conv_stem",
            classifier: "classifier",
        };
        config.to_json()
    }

    fn hub_weights(&self) -> Option<HubFile<'static>> {
        Some(self.hub_weights)
    }
}

fn units(layout: &mut Layout, name: &str, kind: BlockKind, [inputs, outputs]: [i64; 2], stride: i64) -> Vec<Unit> {
    match kind {
        BlockKind::Convolution { side, .. } => {
            vec![Unit::new(layout, name, ["conv", "bn1"], [inputs, outputs], side, stride)]
        }
        BlockKind::Fused => vec![
            Unit::new(layout, name, ["conv_exp", "bn1"], [inputs, 4 * inputs], 3, stride),
            Unit::new(layout, name, ["conv_pwl", "bn2"], [4 * inputs, outputs], 1, 1).without_relu(),
        ],
        BlockKind::Universal { first, middle, expansion } => {
            let expanded = expansion * inputs;
            let mut units = Vec::new();
            if first > 0 {
                units.push(Unit::depthwise(layout, &format!("{name}.dw_start"), inputs, first, 1).without_relu());
            }
            units.push(Unit::new(layout, name, ["pw_exp.conv", "pw_exp.bn"], [inputs, expanded], 1, 1));
            if middle > 0 {
                units.push(Unit::depthwise(layout, &format!("{name}.dw_mid"), expanded, middle, stride));
            }
            let projection = Unit::new(layout, name, ["pw_proj.conv", "pw_proj.bn"], [expanded, outputs], 1, 1);
            units.push(projection.without_relu());
            units
        }
    }
}
