//! A ResNet from the encoder's tokens to a clue map.
//!
//! A map is kept as `[images, 7, 7, cell]`, where each cell holds the pixels of its square of the face. The losses do
//! not care about the order of pixels, so only [`picture`] lays them out.

use tch::{Kind, Tensor};

use crate::GRID;
use crate::nn::{BatchNorm, Convolution, Linear};
use crate::nn::{Chain, Layer, Pass};
use crate::nn::{Init, Layout, Parameter};

/// Each token unfolds into planes of this side.
const UNFOLD: i64 = 8;
const PLANE: i64 = UNFOLD * UNFOLD;

pub fn build(layout: &mut Layout, name: &str, size: config::Decoder, token_channels: i64) -> Chain {
    // The stem's channels, and each stage's channels and blocks. The last channels are a square number.
    let (mut channels, stages) = match size {
        config::Decoder::Tiny => (8, [(8, 1), (16, 1), (64, 1)]),
        config::Decoder::Small => (32, [(32, 2), (64, 2), (256, 2)]),
        config::Decoder::Paper => (64, [(128, 3), (256, 4), (1024, 6)]),
    };
    let mut chain = Chain::default();
    let planes = (token_channels + PLANE - 1) / PLANE;
    chain.push(layout, |layout| Stem::new(layout, name, planes, channels));
    let mut number = 0;
    for (stage, (outputs, blocks)) in stages.into_iter().enumerate() {
        for index in 0..blocks {
            let stride = if stage > 0 && index == 0 { 2 } else { 1 };
            chain.push(layout, |layout| {
                Block::new(layout, &format!("{name}.blocks.{number}"), channels, outputs, stride)
            });
            (channels, number) = (outputs, number + 1);
        }
    }
    chain.push(layout, |layout| Readout::new(layout, name, channels));
    chain
}

/// Lays a map out as `[images, side, side]`, resized from the decoder's own side.
pub fn picture(map: &Tensor, side: i64) -> Tensor {
    let planes = map.permute([0, 3, 1, 2]).pixel_shuffle(map.size()[3].isqrt());
    planes.upsample_bilinear2d([side, side], false, None, None).squeeze_dim(1)
}

/// A convolution and its BatchNorm.
pub struct Normalised {
    pub convolution: Convolution,
    pub norm: BatchNorm,
}

impl Normalised {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        self.norm.forward(&self.convolution.forward(input, pass), pass)
    }
}

pub struct Stem(pub Normalised);

impl Stem {
    fn new(layout: &mut Layout, name: &str, inputs: i64, outputs: i64) -> Stem {
        Stem(Normalised {
            convolution: Convolution::new(layout, &format!("{name}.stem.0"), [inputs, outputs], 2, 2),
            norm: BatchNorm::new(layout, &format!("{name}.stem.1"), outputs, 1.0),
        })
    }

    /// The convolution of the unfolded tokens. Unfolding is a pixel shuffle, which keeps each token at its place in the
    /// face; the 2×2 patches do not overlap, so one reshape gathers them.
    pub fn convolve(&self, tokens: &Tensor, pass: &Pass) -> Tensor {
        let images = tokens.size()[0];
        let half = UNFOLD / 2;
        // Zeros fill up the last plane.
        let missing = (-tokens.size()[3]).rem_euclid(PLANE);
        let zeros = || Tensor::zeros([images, GRID, GRID, missing], (tokens.kind(), tokens.device()));
        let tokens = if missing > 0 { &Tensor::cat(&[tokens, &zeros()], 3) } else { tokens };
        let patches = tokens.reshape([images, GRID, GRID, -1, half, 2, half, 2]).permute([0, 1, 4, 2, 6, 3, 5, 7]);
        let patches = patches.reshape([images, GRID * half, GRID * half, -1]);
        patches.linear(&pass.operand(&self.0.convolution.weight).flatten(1, 3), None::<Tensor>)
    }
}

impl Layer for Stem {
    fn forward(&self, tokens: &Tensor, pass: &Pass) -> Tensor {
        self.0.norm.forward(&self.convolve(tokens, pass), pass).relu()
    }
}

/// ResNet's basic block.
pub struct Block {
    pub first: Normalised,
    pub second: Normalised,
    pub shortcut: Option<Normalised>,
}

impl Block {
    fn new(layout: &mut Layout, name: &str, inputs: i64, outputs: i64, stride: i64) -> Block {
        let mut pair = |[convolution, norm]: [&str; 2], inputs, side, stride, first_scale| Normalised {
            convolution: Convolution::new(layout, &format!("{name}.{convolution}"), [inputs, outputs], side, stride),
            norm: BatchNorm::new(layout, &format!("{name}.{norm}"), outputs, first_scale),
        };
        Block {
            first: pair(["conv1", "bn1"], inputs, 3, stride, 1.0),
            // With a scale of 0, each block starts as its shortcut.
            second: pair(["conv2", "bn2"], outputs, 3, 1, 0.0),
            shortcut: (inputs != outputs || stride != 1)
                .then(|| pair(["shortcut.0", "shortcut.1"], inputs, 1, stride, 1.0)),
        }
    }
}

impl Layer for Block {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        let branch = self.second.forward(&self.first.forward(input, pass).relu(), pass);
        match &self.shortcut {
            Some(shortcut) => (branch + shortcut.forward(input, pass)).relu(),
            None => (branch + input).relu(),
        }
    }
}

/// A 1×1 convolution. The map starts flat at 0.5, so the pixel loss decides which class is bright before the triplet
/// loss can. The bias is added in f32, where small differences from 0.5 survive.
pub struct Readout {
    pub product: Linear,
    pub bias: Parameter,
}

impl Readout {
    fn new(layout: &mut Layout, name: &str, channels: i64) -> Readout {
        let name = format!("{name}.readout");
        Readout {
            product: Linear::new(layout, &name, &[channels, channels, 1, 1], Init::Constant(0.0), None),
            bias: layout.parameter(format!("{name}.bias"), &[channels], Init::Constant(0.5)),
        }
    }
}

impl Layer for Readout {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        self.product.forward(input, pass).to_kind(Kind::Float) + pass.exact(&self.bias)
    }
}
