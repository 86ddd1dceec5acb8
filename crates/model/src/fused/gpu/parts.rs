//! What the GPU's forms share.

use gpu_kernels::Destination;
use tch::Tensor;

use crate::nn::{Backward, Form, Gradients, Parameter, Pass};

/// A layer's fused form on a GPU.
pub trait GpuLayer {
    fn form(&self) -> Form;

    /// Whether the kernels take this layer's sizes.
    fn fits(&self) -> bool {
        true
    }

    /// The same result as the layer's plain form.
    fn run(&self, input: &Tensor, pass: &Pass) -> (Tensor, Backward);
}

impl Gradients<'_> {
    /// A kernel always writes its gradients, so those of a frozen parameter go to memory that nothing reads.
    pub(super) fn of(&self, parameter: &Parameter) -> Destination {
        if parameter.is_frozen {
            return Destination {
                place: self.flat.new_empty(&parameter.shape[..], (self.flat.kind(), self.flat.device())),
                accumulate: false,
            };
        }
        Destination { place: parameter.within(self.flat), accumulate: self.accumulate }
    }
}

/// A linear layer's weight in bf16, and what it was applied to.
pub struct Product {
    parameter: Parameter,
    weight: Tensor,
    input: Tensor,
}

impl Product {
    pub fn forward(parameter: &Parameter, bias: Option<Tensor>, input: Tensor, weights: &Tensor) -> (Tensor, Product) {
        let weight = parameter.within(weights).flatten(1, -1).to_kind(input.kind());
        let output = input.linear(&weight, bias.map(|bias| bias.to_kind(input.kind())));
        (output, Product { parameter: parameter.clone(), weight, input })
    }

    /// Writes the weight's gradient, and gives the input's.
    pub fn backward(self, gradient: &Tensor, to: &Gradients) -> Tensor {
        let [gradient_rows, input_rows] = [gradient, &self.input].map(|values| values.flatten(0, -2));
        to.write(&self.parameter, &gradient_rows.tr().mm(&input_rows).view(&self.parameter.shape[..]));
        gradient.matmul(&self.weight)
    }
}
