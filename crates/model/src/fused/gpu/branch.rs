//! Either half of a transformer's block.

use gpu_kernels::layer_norm::Residual;
use gpu_kernels::{Destination, attention, branch};
use tch::{Kind, Tensor};

use super::parts::Product;
use crate::fused::folded::{Folded, weight_and_bias};
use crate::nn::{Backward, GradientMode, Gradients, LayerNorm, Linear, Parameter, Pass};

/// tokens + factor × scale × second(middle(first(norm(tokens)))).
///
/// The middle applies the factor, so the backward pass needs no scaled copy of the gradient.
pub struct Branch<'a> {
    pub norm: &'a LayerNorm,
    pub first: &'a Linear,
    pub middle: Middle,
    pub second: &'a Linear,
    pub scale: Option<&'a Parameter>,
}

pub enum Middle {
    Gelu,
    /// Swin's attention.
    Windows {
        kernel: attention::Attention,
        table: Parameter,
    },
    /// A function in libtorch's operators, of `[images, tokens, channels]`.
    Plain(fn(&Tensor) -> Tensor),
}

/// Carries a gradient back through the middle, and writes that of the bias before it.
type MiddleBackward = Box<dyn FnOnce(Tensor, &Destination, &Gradients) -> Tensor>;

impl Middle {
    fn forward(self, hidden: Tensor, factors: &Tensor, pass: &Pass) -> (Tensor, MiddleBackward) {
        let factors = factors.shallow_clone();
        match self {
            Middle::Gelu => {
                let output = branch::gelu(&hidden, &factors);
                let backward = move |gradient: Tensor, bias: &Destination, _: &Gradients| {
                    branch::gelu_backward(&hidden, &factors, &gradient, bias);
                    gradient
                };
                (output, Box::new(backward))
            }
            Middle::Windows { kernel, table } => {
                let output = kernel.forward(&hidden);
                (output, Box::new(move |gradient, bias, to| kernel.backward(&hidden, &gradient, bias, &to.of(&table))))
            }
            Middle::Plain(function) => {
                let factors = factors.to_kind(hidden.kind()).unsqueeze(2);
                let (output, through) = pass.differentiate(&hidden, |hidden| function(hidden) * factors);
                let backward = move |gradient: Tensor, bias: &Destination, to: &Gradients| {
                    let result = through(gradient, to).contiguous();
                    bias.write(&result.flatten(0, 1).sum_dim_intlist(0, false, Kind::Float));
                    result
                };
                (output, Box::new(backward))
            }
        }
    }
}

impl Branch<'_> {
    pub fn run(self, tokens: &Tensor, factors: Tensor, pass: &Pass) -> (Tensor, Backward) {
        let norm = self.norm.gpu_kernel(pass);
        let first = Affine::new(self.first, None, pass);
        let second = Affine::new(self.second, self.scale, pass);
        let (hidden, first_product) = first.product(Some(first.bias()), norm.forward(tokens));
        let (mixed, middle_backward) = self.middle.forward(hidden, &factors, pass);
        let (output, second_product) = second.product(None, mixed);
        branch::add_residual(&output, tokens, &second.bias(), &factors);

        let tokens = tokens.shallow_clone();
        let norm_parameters = self.norm.weight.with_bias();
        let backward = move |gradient: Tensor, to: &Gradients| {
            second.with_gradients(to, |second_bias, to_second| {
                let inner = second_product.backward(&gradient, to_second);
                let result = first.with_gradients(to, |first_bias, to_first| {
                    first_product.backward(&middle_backward(inner, &first_bias, to), to_first)
                });
                let residual = Residual { gradient: &gradient, factors: &factors, bias: second_bias };
                norm.backward(&tokens, &result, Some(residual), &to.of(&norm_parameters));
                result
            })
        };
        (output, Box::new(backward))
    }
}

/// A linear layer as the kernels take it: itself, or folded if it has an adapter or a scale.
struct Affine {
    layer: Linear,
    weights: Tensor,
    folded: Option<Folded>,
}

impl Affine {
    fn new(layer: &Linear, scale: Option<&Parameter>, pass: &Pass) -> Affine {
        let folded = (scale.is_some() || layer.adapter.is_some()).then(|| Folded::new(layer, scale, pass.weights));
        let (layer, weights) = folded.as_ref().map_or((layer, pass.weights), |folded| (&folded.layer, &folded.weights));
        Affine { layer: layer.clone(), weights: weights.shallow_clone(), folded }
    }

    fn bias(&self) -> Tensor {
        weight_and_bias(&self.layer)[1].within(&self.weights)
    }

    fn product(&self, bias: Option<Tensor>, input: Tensor) -> (Tensor, Product) {
        Product::forward(&self.layer.weight, bias, input, &self.weights)
    }

    /// Tells `backward` where the gradients of the bias and the weight go.
    fn with_gradients(&self, to: &Gradients, backward: impl FnOnce(Destination, &Gradients) -> Tensor) -> Tensor {
        let bias = weight_and_bias(&self.layer)[1];
        let Some(folded) = &self.folded else { return backward(to.of(bias), to) };
        let flat = self.weights.empty_like();
        let of_folded = Gradients::new(&flat, GradientMode::Overwrite);
        let result = backward(of_folded.of(bias), &of_folded);
        folded.unfold(&flat, to);
        result
    }
}
