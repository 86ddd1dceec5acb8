//! Which layers have a fused form on the CPU.

use std::any::Any;

use tch::Tensor;

use super::{decoder, linear, mobilenet, transformer};
use crate::encoders::mlp::Mlp;
use crate::encoders::mobilenet::layers as mobile;
use crate::encoders::pixels::Patches;
use crate::encoders::swin::layers::{Attention, Merge};
use crate::encoders::vit;
use crate::heads::decoder::{Block, Readout, Stem};
use crate::nn::{Backward, LayerNorm, Linear, Pass};

pub fn run(layer: &dyn Any, input: &Tensor, pass: &Pass) -> Option<(Tensor, Backward)> {
    if let Some(layer) = layer.downcast_ref::<Linear>() {
        let widths = [layer.weight.shape[0], input.size()[input.dim() - 1]];
        widths.into_iter().all(linear::fits).then(|| linear::linear(layer, input, pass))
    } else if let Some(layer) = layer.downcast_ref::<LayerNorm>() {
        linear::fits(layer.weight.shape[0]).then(|| transformer::layer_norm(layer, input, pass))
    } else if let Some(layer) = layer.downcast_ref::<Patches>() {
        linear::fits(layer.side * layer.side).then(|| transformer::patches(layer, input, pass))
    } else if layer.is::<Merge>() {
        Some(transformer::merge(input))
    } else if let Some(layer) = layer.downcast_ref::<Attention>() {
        Some(transformer::window_attention(layer, input, pass))
    } else if let Some(layer) = layer.downcast_ref::<vit::layers::Attention>() {
        Some(transformer::global_attention(layer, input, pass))
    } else if let Some(layer) = layer.downcast_ref::<Mlp>() {
        (!layer.has_quick_gelu).then(|| transformer::mlp(layer, input, pass))
    } else if let Some(layer) = layer.downcast_ref::<mobile::Unit>() {
        mobilenet::fits(layer).then(|| mobilenet::unit(layer, input, pass))
    } else if let Some(layer) = layer.downcast_ref::<mobile::Block>() {
        let fits = layer.units.iter().all(mobilenet::fits);
        fits.then(|| crate::fused::mobilenet::block(layer, input, pass, mobilenet::unit))
    } else if let Some(layer) = layer.downcast_ref::<Stem>() {
        decoder::stem(layer, input, pass)
    } else if let Some(layer) = layer.downcast_ref::<Block>() {
        decoder::block(layer, input, pass)
    } else {
        layer.downcast_ref::<Readout>().map(|layer| decoder::readout(layer, input, pass))
    }
}
