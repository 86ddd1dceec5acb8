//! Either half of a transformer's block.

use tch::Tensor;

use super::kernels;
use super::kernels::rows::{self, Selection};
use super::linear::LinearKernels;
use crate::encoders::vit::layers::attend;
use crate::fused::folded::{Folded, weight_and_bias};
use crate::nn::{Backward, GradientMode, Gradients, LayerNorm, Linear, Mask, Parameter, Pass};

/// A branch runs on groups of images with about this many values, so that what lies between its steps stays in cache.
const GROUP_VALUES: usize = 1_250_000;
/// When a branch's first linear layer gives more values than this, the backward pass computes them again. Those are
/// the narrow layers, which hold the most memory for the least arithmetic.
const MOST_KEPT_VALUES: usize = 8 << 20;

pub fn norm_kernel(layer: &LayerNorm, weights: &Tensor) -> kernels::layer_norm::LayerNorm {
    let parameters = layer.weight.with_bias().within(weights);
    kernels::layer_norm::LayerNorm { parameters, epsilon: layer.epsilon as f32 }
}

/// The tokens that go through a branch. Images whose path is dropped are not computed at all.
pub struct Groups {
    rows: Vec<Vec<usize>>,
    /// What drop path scales the other images' branch by.
    factor: f32,
    dropped_images: Vec<usize>,
}

impl Groups {
    /// `order` is that in which each image's tokens are taken, if not their own.
    pub fn new(tokens: &Tensor, order: Option<Vec<i64>>, drop_path: Mask, pass: &Pass) -> Groups {
        let (images, per_image, channels) = tokens.flatten(1, -2).size3().unwrap();
        let factors =
            pass.mask(drop_path).map_or(vec![1.0; images as usize], |mask| mask.flatten(0, 1).try_into().unwrap());
        let (kept, dropped_images): (Vec<usize>, _) = (0..factors.len()).partition(|&image| factors[image] > 0.0);
        let order = order.unwrap_or_else(|| (0..per_image).collect());
        let rows_of = |images: &[usize]| {
            let mut rows = Vec::with_capacity(images.len() * order.len());
            images
                .iter()
                .for_each(|image| rows.extend(order.iter().map(|&token| image * order.len() + token as usize)));
            rows
        };
        let most = (GROUP_VALUES / (order.len() * channels as usize)).max(1);
        let rows = kept.chunks(kept.len().div_ceil(kept.len().div_ceil(most).max(1)).max(1)).map(rows_of).collect();
        Groups { rows, factor: factors.into_iter().fold(0.0, f32::max), dropped_images }
    }
}

/// tokens + scale × second(middle(first(norm(tokens)))).
pub struct Branch {
    pub norm: LayerNorm,
    pub first: Linear,
    pub middle: Middle,
    pub second: Linear,
    pub scale: Option<Parameter>,
}

pub enum Middle {
    Gelu,
    /// Swin's attention.
    Windows {
        kernel: kernels::attention::Attention,
        table: Parameter,
        offset_rows: Tensor,
    },
    /// libtorch's attention, over each image's `tokens`.
    Global {
        tokens: i64,
    },
}

fn attend_rows(qkv: &Tensor, tokens: i64) -> Tensor {
    attend(&qkv.unflatten(0, [-1, tokens])).flatten(0, 1).contiguous()
}

impl Branch {
    pub fn run(self, tokens: &Tensor, groups: Groups, pass: &Pass) -> (Tensor, Backward) {
        let weights = pass.weights;
        let kind = tokens.kind();
        let norm = norm_kernel(&self.norm, weights);
        let first = self.first.pack(weights, kind);
        let second = match &self.fold(weights) {
            Some(folded) => folded.layer.pack(&folded.weights, kind),
            None => self.second.pack(weights, kind),
        };
        let hidden_values = tokens.numel() / self.norm.weight.length() * self.first.weight.shape[0] as usize;
        let keep = pass.records() && hidden_values <= MOST_KEPT_VALUES;
        // Without a backward pass nothing needs the input again, so the output overwrites it while it is in cache.
        let output = if pass.records() { tokens.empty_like() } else { tokens.shallow_clone() };
        groups.dropped_images.iter().for_each(|&image| output.get(image as i64).copy_(&tokens.get(image as i64)));
        let mut kept = Vec::new();
        for rows in &groups.rows {
            let normed = norm.forward(tokens, rows);
            let (middle, hidden) = match &self.middle {
                Middle::Gelu => first.apply_gelu(&normed, keep),
                Middle::Windows { kernel, .. } => {
                    let qkv = first.apply(&normed);
                    (kernel.forward(&qkv), keep.then_some(qkv))
                }
                Middle::Global { tokens } => {
                    let qkv = first.apply(&normed);
                    (attend_rows(&qkv, *tokens), keep.then_some(qkv))
                }
            };
            second.apply_residual(&middle, Selection { rows, factor: groups.factor }, tokens, &output);
            kept.push(hidden);
        }
        let tokens = tokens.shallow_clone();
        let weights = weights.shallow_clone();
        (output, Box::new(move |gradient, to| self.backward(&tokens, &weights, &groups, kept, gradient, to)))
    }

    fn fold(&self, weights: &Tensor) -> Option<Folded> {
        self.scale.as_ref().map(|scale| Folded::new(&self.second, Some(scale), weights))
    }

    /// Adds the branch's share to `gradient`, which passes through the residual connection as it is.
    fn backward(
        &self,
        tokens: &Tensor,
        weights: &Tensor,
        groups: &Groups,
        kept: Vec<Option<Tensor>>,
        gradient: Tensor,
        to: &Gradients,
    ) -> Tensor {
        if groups.rows.is_empty() && !to.accumulate {
            let last = self.scale.as_ref().unwrap_or(weight_and_bias(&self.second)[1]);
            let _ = to.flat.slice(0, self.norm.weight.offset as i64, (last.offset + last.length()) as i64, 1).zero_();
        }
        let norm = norm_kernel(&self.norm, weights);
        let kind = tokens.kind();
        let first_back = self.first.pack_backward(weights, kind);
        let folded = self.fold(weights).map(|folded| (folded.weights.zeros_like(), folded));
        let second_back = match &folded {
            Some((_, folded)) => folded.layer.pack_backward(&folded.weights, kind),
            None => self.second.pack_backward(weights, kind),
        };
        let accumulating = to.accumulating();
        let mut first = None;
        for (index, (rows, hidden)) in groups.rows.iter().zip(kept).enumerate() {
            let to = if index == 0 { to } else { &accumulating };
            let normed = norm.forward(tokens, rows);
            let hidden =
                hidden.unwrap_or_else(|| first.get_or_insert_with(|| self.first.pack(weights, kind)).apply(&normed));
            let incoming = rows::gather(&gradient, Selection { rows, factor: groups.factor });
            let (hidden_gradient, middle) = match &self.middle {
                Middle::Gelu => (second_back.apply_through_gelu(&incoming, &hidden), hidden),
                Middle::Windows { kernel, table, offset_rows } => {
                    let found = kernel.backward(&hidden, &second_back.apply(&incoming));
                    let by_pair = found.bias_gradient.flatten(1, 2).tr();
                    to.write(table, &table.within(weights).zeros_like().index_add_(0, offset_rows, &by_pair));
                    (found.qkv_gradient, found.mixed)
                }
                Middle::Global { tokens } => {
                    let qkv = hidden.set_requires_grad(true);
                    let mixed = attend_rows(&qkv, *tokens);
                    let found = torch_ext::gradients(&mixed, &second_back.apply(&incoming), &[&qkv]);
                    (found[0].contiguous(), mixed.detach())
                }
            };
            match &folded {
                Some((sums, folded)) => {
                    folded.layer.write_gradients(&middle, &incoming, &Gradients::new(sums, GradientMode::Accumulate));
                }
                None => self.second.write_gradients(&middle, &incoming, to),
            }
            self.first.write_gradients(&normed, &hidden_gradient, to);
            let from_norm = norm.backward(tokens, rows, &first_back.apply(&hidden_gradient), Some(&gradient));
            to.write(&self.norm.weight.with_bias(), &from_norm);
        }
        if let Some((sums, folded)) = folded {
            folded.unfold(&sums, to);
        }
        gradient
    }
}
