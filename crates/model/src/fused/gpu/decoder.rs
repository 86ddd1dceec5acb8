//! The decoders' layers.

use gpu_kernels::batch_norm::{self, Then};
use gpu_kernels::{Destination, fourier};
use tch::Tensor;

use super::parts::{GpuLayer, Product};
use crate::heads::decoder::{Block, Normalised, Stem};
use crate::nn::Form;
use crate::nn::Parameter;
use crate::nn::{Backward, Gradients, Layer, Pass};
use crate::nn::{BatchNorm, Convolution, EPSILON};

impl GpuLayer for Stem {
    fn form(&self) -> Form {
        Form::DecoderStem
    }

    fn run(&self, tokens: &Tensor, pass: &Pass) -> (Tensor, Backward) {
        let (convolved, convolution_back) = pass.differentiate(tokens, |tokens| self.convolve(tokens, pass));
        let (output, norm) = Measured::forward(&self.0.norm, convolved, Then::Relu, pass);
        (output, Box::new(move |gradient, to| convolution_back(norm.backward(&gradient, to), to)))
    }
}

impl GpuLayer for Block {
    fn form(&self) -> Form {
        Form::DecoderBlock
    }

    fn run(&self, input: &Tensor, pass: &Pass) -> (Tensor, Backward) {
        let (middle, first) = Unit::forward(&self.first, input, Then::Relu, pass);
        let (projected, shortcut) =
            self.shortcut.as_ref().map(|shortcut| Unit::forward(shortcut, input, Then::Nothing, pass)).unzip();
        let then = Then::AddAndRelu(projected.as_ref().unwrap_or(input));
        let (output, second) = Unit::forward(&self.second, &middle, then, pass);
        let backward = move |gradient: Tensor, to: &Gradients| {
            // From here on, `gradient` is that of the sum before the ReLU.
            let at_middle = second.backward(&gradient, None, to);
            match shortcut {
                Some(shortcut) => shortcut.backward(&gradient, Some(first.backward(&at_middle, None, to)), to),
                None => first.backward(&at_middle, Some(gradient), to),
            }
        };
        (output, Box::new(backward))
    }
}

/// A convolution and its BatchNorm that have run.
struct Unit {
    convolved: Convolved,
    norm: Measured,
}

impl Unit {
    fn forward(layer: &Normalised, input: &Tensor, then: Then, pass: &Pass) -> (Tensor, Unit) {
        let (values, convolved) = Convolved::forward(&layer.convolution, input, pass);
        let (output, norm) = Measured::forward(&layer.norm, values, then, pass);
        (output, Unit { convolved, norm })
    }

    /// The input's gradient, added to `sum` if there is one.
    fn backward(self, gradient: &Tensor, sum: Option<Tensor>, to: &Gradients) -> Tensor {
        self.convolved.backward(self.norm.backward(gradient, to), sum, to)
    }
}

enum Convolved {
    Pointwise { product: Product, stride: i64 },
    Fourier { spectra: fourier::Spectra, weight: Parameter },
    Direct(Backward),
}

impl Convolved {
    fn forward(layer: &Convolution, input: &Tensor, pass: &Pass) -> (Tensor, Convolved) {
        let Convolution { weight, side, stride, .. } = layer;
        if *side == 1 {
            let (output, product) = Product::forward(weight, None, sampled(input, *stride).contiguous(), pass.weights);
            (output, Convolved::Pointwise { product, stride: *stride })
        } else if *stride == 1 && fourier::pays(input, &weight.shape) {
            let (output, spectra) = fourier::forward(input, &weight.within(pass.weights));
            (output, Convolved::Fourier { spectra, weight: weight.clone() })
        } else {
            let (output, backward) = pass.differentiate(input, |input| layer.forward(input, pass));
            (output, Convolved::Direct(backward))
        }
    }

    fn backward(self, gradient: Tensor, sum: Option<Tensor>, to: &Gradients) -> Tensor {
        match self {
            Convolved::Pointwise { product, stride } => {
                let sum = sum.expect("only a shortcut is pointwise");
                let mut places = sampled(&sum, stride);
                places += product.backward(&gradient, to);
                sum
            }
            Convolved::Fourier { spectra, weight } => spectra.backward(&gradient, sum, &to.of(&weight)),
            Convolved::Direct(backward) => {
                let mut result = backward(gradient, to).contiguous();
                sum.iter().for_each(|sum| result += sum);
                result
            }
        }
    }
}

fn sampled(images: &Tensor, stride: i64) -> Tensor {
    images.slice(1, 0, None, stride).slice(2, 0, None, stride)
}

pub struct Measured {
    normalised: batch_norm::Normalised,
    parameters: Parameter,
}

impl Measured {
    pub fn forward(layer: &BatchNorm, input: Tensor, then: Then, pass: &Pass) -> (Tensor, Measured) {
        let training = pass.training.expect("these forms serve training");
        let parameters = layer.weight.with_bias();
        let kernel = batch_norm::BatchNorm {
            parameters: parameters.within(pass.weights),
            epsilon: EPSILON as f32,
            lanes: training.lanes as usize,
        };
        let statistics = Destination { place: layer.running.within(&training.statistics), accumulate: false };
        let (output, normalised) = kernel.forward(input, then, &statistics);
        (output, Measured { normalised, parameters })
    }

    pub fn backward(self, gradient: &Tensor, to: &Gradients) -> Tensor {
        self.normalised.backward(gradient, &to.of(&self.parameters))
    }
}
