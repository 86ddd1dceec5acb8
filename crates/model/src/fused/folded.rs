//! A linear layer with its adapter and a scale multiplied into it, so that a kernel sees one ordinary layer.

use tch::Tensor;

use crate::nn::{Gradients, Linear, Parameter};

pub struct Folded {
    /// Its place in `weights`.
    pub layer: Linear,
    pub weights: Tensor,
    original: Linear,
    original_weights: Tensor,
    scale: Option<Parameter>,
}

impl Folded {
    pub fn new(original: &Linear, scale: Option<&Parameter>, weights: &Tensor) -> Folded {
        let [weight, bias] = weight_and_bias(original);
        let layer = Linear {
            weight: Parameter { offset: 0, shape: weight.shape.clone(), is_frozen: false },
            bias: Some(Parameter { offset: weight.length(), shape: bias.shape.clone(), is_frozen: false }),
            adapter: None,
        };
        let mut weight = weight.within(weights);
        let mut bias = bias.within(weights);
        if let Some([down, up]) = &original.adapter {
            weight = weight.addmm(&up.within(weights), &down.within(weights));
        }
        if let Some(scale) = scale.map(|scale| scale.within(weights)) {
            [weight, bias] = scaled([weight, bias], &scale);
        }
        Folded {
            layer,
            weights: Tensor::cat(&[weight.flatten(0, 1), bias], 0),
            original: original.clone(),
            original_weights: weights.shallow_clone(),
            scale: scale.cloned(),
        }
    }

    /// From `gradients`, which are laid out like the folded weights, to those of what was folded.
    pub fn unfold(&self, gradients: &Tensor, to: &Gradients) {
        let value = |parameter: &Parameter| parameter.within(&self.original_weights);
        let [weight, bias] = weight_and_bias(&self.original);
        let [mut of_weight, mut of_bias] = weight_and_bias(&self.layer).map(|parameter| parameter.within(gradients));
        if let Some(scale) = &self.scale {
            // A scale that trains belongs to a block without adapters.
            if !scale.is_frozen {
                let through_weight = (&of_weight * value(weight)).sum_dim_intlist(1, false, None);
                to.write(scale, &through_weight.addcmul(&of_bias, &value(bias)));
            }
            [of_weight, of_bias] = scaled([of_weight, of_bias], &value(scale));
        }
        if let Some([down, up]) = &self.original.adapter {
            to.write(down, &value(up).tr().mm(&of_weight));
            to.write(up, &of_weight.mm(&value(down).tr()));
        }
        to.write(weight, &of_weight);
        to.write(bias, &of_bias);
    }
}

fn scaled([weight, bias]: [Tensor; 2], scale: &Tensor) -> [Tensor; 2] {
    [weight * scale.unsqueeze(1), bias * scale]
}

pub fn weight_and_bias(layer: &Linear) -> [&Parameter; 2] {
    [&layer.weight, layer.bias.as_ref().expect("a branch's layers have biases")]
}
