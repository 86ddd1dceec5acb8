//! MobileNet's layers. Their convolutions stay with libtorch.

use gpu_kernels::batch_norm::Then;
use tch::Tensor;

use super::decoder::Measured;
use super::parts::GpuLayer;
use crate::encoders::mobilenet::layers::{Block, Unit};
use crate::fused::mobilenet;
use crate::nn::{Backward, Form, Layer, Pass};

impl GpuLayer for Unit {
    fn form(&self) -> Form {
        Form::MobileNet
    }

    /// A frozen BatchNorm uses its running statistics, which the kernels cannot.
    fn fits(&self) -> bool {
        !self.norm.weight.is_frozen
    }

    fn run(&self, input: &Tensor, pass: &Pass) -> (Tensor, Backward) {
        let (filtered, filter_back) = pass.differentiate(input, |input| self.filter.forward(input, pass));
        let then = if self.has_relu { Then::Relu } else { Then::Nothing };
        let (output, norm) = Measured::forward(&self.norm, filtered, then, pass);
        (output, Box::new(move |gradient, to| filter_back(norm.backward(&gradient, to), to)))
    }
}

impl GpuLayer for Block {
    fn form(&self) -> Form {
        Form::MobileNet
    }

    fn fits(&self) -> bool {
        self.units.iter().all(Unit::fits)
    }

    fn run(&self, input: &Tensor, pass: &Pass) -> (Tensor, Backward) {
        mobilenet::block(self, input, pass, Unit::run)
    }
}
