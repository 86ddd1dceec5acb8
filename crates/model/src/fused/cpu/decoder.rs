//! The decoders' layers.

use tch::{Kind, Tensor};

use super::kernels::{batch_norm, fourier, patches};
use super::linear::{LinearKernels, fits, linear};
use crate::heads::decoder::{Block, Readout, Stem};
use crate::nn::Parameter;
use crate::nn::{Backward, Gradients, Pass};
use crate::nn::{BatchNorm, Convolution, EPSILON, Linear};

pub fn stem(layer: &Stem, tokens: &Tensor, pass: &Pass) -> Option<(Tensor, Backward)> {
    if !fits(layer.0.norm.weight.shape[0]) {
        return None;
    }
    let (convolved, convolution_back) = pass.differentiate(tokens, |tokens| layer.convolve(tokens, pass));
    let norm = Measured::new(&layer.0.norm, convolved, pass);
    let output = norm.apply(None, true);
    let activated = output.shallow_clone();
    Some((output, Box::new(move |gradient, to| convolution_back(norm.backward(&gradient, Some(&activated), to), to))))
}

pub fn block(layer: &Block, input: &Tensor, pass: &Pass) -> Option<(Tensor, Backward)> {
    let convolver = |convolution, side| Convolver::new(convolution, side, pass.weights);
    let side = input.size()[1];
    let first = convolver(&layer.first.convolution, side)?;
    let second = convolver(&layer.second.convolution, side / layer.first.convolution.stride)?;
    let shortcut = match &layer.shortcut {
        Some(shortcut) => Some((convolver(&shortcut.convolution, side)?, &shortcut.norm)),
        None => None,
    };

    let stash = |activation| pass.stash(activation, &layer.first.convolution.weight);
    let first_norm = Measured::new(&layer.first.norm, stash(first.forward(input)), pass);
    let second_norm = Measured::new(&layer.second.norm, stash(second.forward(&first_norm.apply(None, true))), pass);
    let shortcut =
        shortcut.map(|(convolver, norm)| (Measured::new(norm, stash(convolver.forward(input)), pass), convolver));
    let projected = shortcut.as_ref().map(|(norm, _)| norm.apply(None, false));
    let output = stash(second_norm.apply(Some(projected.as_ref().unwrap_or(input)), true));

    let input = input.shallow_clone();
    let activated = output.shallow_clone();
    let backward = move |mut gradient: Tensor, to: &Gradients| {
        let middle = first_norm.apply(None, true);
        let at_middle = second.backward(&middle, &second_norm.backward(&gradient, Some(&activated), to), to);
        let through_branch = first.backward(&input, &first_norm.backward(&at_middle, Some(&middle), to), to);
        if let Some((norm, convolver)) = shortcut {
            gradient = convolver.backward(&input, &norm.backward(&gradient, None, to), to);
        }
        gradient += through_branch;
        gradient
    };
    Some((output, Box::new(backward)))
}

pub fn readout(layer: &Readout, input: &Tensor, pass: &Pass) -> (Tensor, Backward) {
    let (product, product_back) = linear(&layer.product, input, pass);
    let mut output = product.to_kind(Kind::Float);
    let bias = layer.bias.clone();
    let kind = input.kind();
    output += bias.within(pass.weights);
    let backward = move |gradient: Tensor, to: &Gradients| {
        to.write(&bias, &gradient.flatten(0, 2).sum_dim_intlist(0, false, None));
        product_back(gradient.to_kind(kind), to)
    };
    (output, Box::new(backward))
}

/// A convolution, and the way to compute it.
struct Convolver {
    /// The weight as a linear layer over patches.
    linear: Linear,
    weights: Tensor,
    method: Method,
}

#[derive(Clone, Copy)]
enum Method {
    Fourier,
    Pointwise,
    Strided { side: usize },
}

impl Convolver {
    fn new(convolution: &Convolution, image_side: i64, weights: &Tensor) -> Option<Convolver> {
        let weight = convolution.weight.clone();
        let side = convolution.side;
        let outputs = weight.shape[0];
        let inputs = weight.shape[1..].iter().product::<i64>() / (side * side);
        let method = match (side, convolution.stride) {
            _ if !fits(inputs) || !fits(outputs) => return None,
            (_, 2) => Method::Strided { side: side as usize },
            (1, 1) => Method::Pointwise,
            (3, 1) if fourier::fits(image_side, inputs, outputs) => Method::Fourier,
            _ => return None,
        };
        Some(Convolver {
            linear: Linear { weight, bias: None, adapter: None },
            weights: weights.shallow_clone(),
            method,
        })
    }

    fn forward(&self, input: &Tensor) -> Tensor {
        match self.method {
            Method::Fourier => fourier::forward(input, &self.linear.weight.within(&self.weights)),
            Method::Pointwise => self.linear.pack(&self.weights, input.kind()).apply(input),
            Method::Strided { side } => {
                self.linear.pack(&self.weights, input.kind()).apply(&patches::strided(input, side))
            }
        }
    }

    fn backward(&self, input: &Tensor, gradient: &Tensor, to: &Gradients) -> Tensor {
        let as_linear = |input: &Tensor| {
            self.linear.write_gradients(input, gradient, to);
            self.linear.pack_backward(&self.weights, input.kind()).apply(gradient)
        };
        match self.method {
            Method::Fourier => {
                fourier::write_weight_gradient(input, gradient, &self.linear.weight.within(to.flat), to.accumulate);
                fourier::backward(gradient, &self.linear.weight.within(&self.weights))
            }
            Method::Pointwise => as_linear(input),
            Method::Strided { side } => patches::strided_backward(&as_linear(&patches::strided(input, side)), side),
        }
    }
}

/// A BatchNorm with its input and that input's statistics.
pub struct Measured {
    kernel: batch_norm::BatchNorm,
    parameters: Parameter,
    input: Tensor,
}

impl Measured {
    pub fn new(norm: &BatchNorm, input: Tensor, pass: &Pass) -> Measured {
        let statistics = match pass.training.filter(|_| !norm.weight.is_frozen) {
            None => pass.buffer(norm.running).view([1, 2, -1]),
            Some(training) => {
                let statistics = batch_norm::measure(&input, training.lanes as usize);
                let count = (input.numel() / norm.weight.length()) as f64 / training.lanes as f64;
                let mut reported = norm.running.within(&training.statistics).view([2, -1]);
                reported.copy_(&statistics.sum_dim_intlist(0, false, None));
                // Running variances are unbiased.
                let _ = reported.get(1).g_mul_scalar_(count / (count - 1.0));
                statistics
            }
        };
        let parameters = norm.weight.with_bias();
        let kernel =
            batch_norm::BatchNorm { parameters: parameters.within(pass.weights), statistics, epsilon: EPSILON };
        Measured { kernel, parameters, input }
    }

    pub fn apply(&self, residual: Option<&Tensor>, relu: bool) -> Tensor {
        self.kernel.forward(&self.input, residual, relu)
    }

    /// The input's gradient. If a ReLU followed, `gradient` is also carried back through that, in place.
    pub fn backward(self, gradient: &Tensor, relu_output: Option<&Tensor>, to: &Gradients) -> Tensor {
        to.write(&self.parameters, &self.kernel.backward(&self.input, gradient, relu_output));
        self.input
    }
}
