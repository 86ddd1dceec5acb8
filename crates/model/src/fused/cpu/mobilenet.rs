//! MobileNet's layers. Convolutions that are not pointwise stay with libtorch.

use tch::Tensor;

use super::decoder::Measured;
use super::linear;
use crate::encoders::mobilenet::layers::{Filter, Unit};
use crate::nn::{Backward, Gradients, Layer, Linear, Pass};

pub fn fits(layer: &Unit) -> bool {
    linear::fits(layer.norm.weight.shape[0])
}

pub fn unit(layer: &Unit, input: &Tensor, pass: &Pass) -> (Tensor, Backward) {
    let (filtered, filter_back) = match &layer.filter {
        Filter::Full(full) if full.side == 1 && full.stride == 1 && linear::fits(input.size()[3]) => {
            linear::linear(&Linear { weight: full.weight.clone(), bias: None, adapter: None }, input, pass)
        }
        filter => pass.differentiate(input, |input| filter.forward(input, pass)),
    };
    let norm = Measured::new(&layer.norm, filtered, pass);
    let output = norm.apply(None, layer.has_relu);
    let activated = layer.has_relu.then(|| output.shallow_clone());
    let backward =
        move |gradient: Tensor, to: &Gradients| filter_back(norm.backward(&gradient, activated.as_ref(), to), to);
    (output, Box::new(backward))
}
