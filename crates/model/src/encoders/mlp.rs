//! The second half of a transformer's block, under timm's parameter names.

use tch::Tensor;

use crate::nn::{EPSILON, Init, Layer, LayerNorm, Layout, Linear, Mask, Parameter, Pass};

/// Where the blocks of different transformers differ.
#[derive(Clone, Copy)]
pub struct BlockStyle {
    pub epsilon: f64,
    /// Whether each channel of a branch is multiplied by a parameter (LayerScale).
    pub has_scale: bool,
    /// CLIP's approximation of GELU, by a sigmoid.
    pub has_quick_gelu: bool,
}

impl BlockStyle {
    pub const PLAIN: BlockStyle = BlockStyle { epsilon: EPSILON, has_scale: false, has_quick_gelu: false };

    /// `name` is that of the LayerScale.
    pub fn scale(self, layout: &mut Layout, name: &str, channels: i64) -> Option<Parameter> {
        self.has_scale.then(|| layout.parameter(format!("{name}.gamma"), &[channels], Init::Constant(0.1)))
    }
}

pub fn scaled(branch: Tensor, scale: Option<&Parameter>, pass: &Pass) -> Tensor {
    if let Some(scale) = scale { branch * pass.operand(scale) } else { branch }
}

pub fn quick_gelu(values: &Tensor) -> Tensor {
    (values * 1.702).sigmoid() * values
}

pub struct Mlp {
    pub norm: LayerNorm,
    pub expand: Linear,
    pub contract: Linear,
    pub scale: Option<Parameter>,
    pub has_quick_gelu: bool,
    pub drop_path: Mask,
}

impl Mlp {
    pub fn new(layout: &mut Layout, name: &str, channels: i64, style: BlockStyle, drop_rate: f64) -> Mlp {
        Mlp {
            norm: LayerNorm::new(layout, &format!("{name}.norm2"), channels).with_epsilon(style.epsilon),
            expand: Linear::in_block(layout, &format!("{name}.mlp.fc1"), channels, 4 * channels),
            contract: Linear::in_block(layout, &format!("{name}.mlp.fc2"), 4 * channels, channels),
            scale: style.scale(layout, &format!("{name}.ls2"), channels),
            has_quick_gelu: style.has_quick_gelu,
            drop_path: layout.mask(1, drop_rate),
        }
    }
}

impl Layer for Mlp {
    fn forward(&self, tokens: &Tensor, pass: &Pass) -> Tensor {
        let hidden = self.expand.forward(&self.norm.forward(tokens, pass), pass);
        let hidden = if self.has_quick_gelu { quick_gelu(&hidden) } else { hidden.gelu("none") };
        let branch = scaled(self.contract.forward(&hidden, pass), self.scale.as_ref(), pass);
        pass.add_branch(tokens, &branch, self.drop_path)
    }
}
