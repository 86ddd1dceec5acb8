//! The building blocks, under PyTorch's parameter names.

use tch::{Kind, Tensor};
use torch_ext::cuda::is_gpu;

use super::chain::Layer;
use super::layout::{Buffer, Init, Layout, Parameter, TensorKind};
use super::pass::Pass;

/// Added to the variance in both kinds of normalisation, unless a layer says otherwise.
pub const EPSILON: f64 = 1e-5;

#[derive(Clone)]
pub struct Linear {
    pub weight: Parameter,
    pub bias: Option<Parameter>,
    /// LoRA's factors, `[rank, inputs]` and `[outputs, rank]`, whose product adds to the frozen weight.
    pub adapter: Option<[Parameter; 2]>,
}

impl Linear {
    /// `shape` is `[outputs, inputs]`, and then ones if PyTorch has this as a 1×1 convolution.
    pub fn new(layout: &mut Layout, name: &str, shape: &[i64], weight: Init, bias: Option<Init>) -> Linear {
        let weight = layout.parameter(format!("{name}.weight"), shape, weight);
        let bias = bias.map(|init| layout.parameter(format!("{name}.bias"), &shape[..1], init));
        Linear { weight, bias, adapter: None }
    }

    /// A layer of a transformer's block. These are the ones that `model.lora` adapts.
    pub fn in_block(layout: &mut Layout, name: &str, inputs: i64, outputs: i64) -> Linear {
        let layer = Linear::new(layout, name, &[outputs, inputs], Init::Normal, Some(Init::Constant(0.0)));
        Linear { adapter: layout.adapter(name, inputs, outputs), ..layer }
    }
}

impl Layer for Linear {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        let bias = self.bias.as_ref().map(|bias| pass.operand(bias));
        let output = input.linear(&pass.operand(&self.weight).flatten(1, -1), bias);
        match &self.adapter {
            Some([down, up]) => output + input.matmul(&pass.operand(down).tr()).matmul(&pass.operand(up).tr()),
            None => output,
        }
    }
}

#[derive(Clone)]
pub struct LayerNorm {
    pub weight: Parameter,
    pub bias: Parameter,
    pub epsilon: f64,
}

impl LayerNorm {
    pub fn new(layout: &mut Layout, name: &str, channels: i64) -> LayerNorm {
        LayerNorm {
            weight: layout.parameter(format!("{name}.weight"), &[channels], Init::Constant(1.0)),
            bias: layout.parameter(format!("{name}.bias"), &[channels], Init::Constant(0.0)),
            epsilon: EPSILON,
        }
    }

    pub fn with_epsilon(self, epsilon: f64) -> LayerNorm {
        LayerNorm { epsilon, ..self }
    }
}

impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        // Only the CPU's operator takes bf16 values with f32 weights.
        let values = if is_gpu(input.device()) { input.to_kind(Kind::Float) } else { input.shallow_clone() };
        let weight = pass.exact(&self.weight);
        let bias = pass.exact(&self.bias);
        values.layer_norm(&self.weight.shape[..], Some(weight), Some(bias), self.epsilon, true).to_kind(input.kind())
    }
}

/// A convolution without bias, whose kernel has a side of 1 or 3. A 3×3 kernel is padded by 1.
#[derive(Clone)]
pub struct Convolution {
    pub weight: Parameter,
    pub side: i64,
    pub stride: i64,
    is_channels_last: bool,
}

impl Convolution {
    pub fn new(layout: &mut Layout, name: &str, [inputs, outputs]: [i64; 2], side: i64, stride: i64) -> Convolution {
        let name = format!("{name}.weight");
        let init = Init::Uniform { inputs: inputs * side * side };
        // With three inputs both orders have one shape, so a file could not show which it holds. PyTorch's is kept.
        let is_channels_last = side == 3 && inputs != 3;
        let weight = if is_channels_last {
            layout.parameter_of_kind(TensorKind::ChannelsLast, name, &[outputs, side, side, inputs], init)
        } else {
            layout.parameter(name, &[outputs, inputs, side, side], init)
        };
        Convolution { weight, side, stride, is_channels_last }
    }
}

impl Layer for Convolution {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        let weight = pass.operand(&self.weight);
        if self.side == 1 {
            // Not a convolution operator: with few channels, oneDNN's strided one writes out of bounds going backward.
            let sampled = input.slice(1, 0, None, self.stride).slice(2, 0, None, self.stride).contiguous();
            return sampled.linear(&weight.flatten(1, 3), None::<Tensor>);
        }
        let weight = if self.is_channels_last { weight.permute([0, 3, 1, 2]) } else { weight };
        input
            .permute([0, 3, 1, 2])
            .conv2d(&weight, None::<Tensor>, self.stride, 1, 1, 1)
            .permute([0, 2, 3, 1])
            .contiguous()
    }
}

/// BatchNorm that takes its statistics over each lane, and reports them instead of updating its buffers.
/// A frozen one always uses its running statistics.
#[derive(Clone)]
pub struct BatchNorm {
    pub weight: Parameter,
    pub bias: Parameter,
    /// The means and then the variances.
    pub running: Buffer,
}

impl BatchNorm {
    pub fn new(layout: &mut Layout, name: &str, channels: i64, first_scale: f32) -> BatchNorm {
        let means = layout.buffer(format!("{name}.running_mean"), &[channels], 0.0);
        let variances = layout.buffer(format!("{name}.running_var"), &[channels], 1.0);
        BatchNorm {
            weight: layout.parameter(format!("{name}.weight"), &[channels], Init::Constant(first_scale)),
            bias: layout.parameter(format!("{name}.bias"), &[channels], Init::Constant(0.0)),
            running: Buffer { offset: means.offset, length: means.length + variances.length },
        }
    }
}

impl Layer for BatchNorm {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        let channels = self.weight.shape[0];
        let [weight, bias] = [&self.weight, &self.bias].map(|parameter| pass.exact(parameter));
        let normalise = |values: &Tensor, [weight, bias]: [Tensor; 2], statistics: &Tensor, measures: bool| {
            let [mean, variance] = [0, 1].map(|row| Some(statistics.get(row)));
            values.native_batch_norm(Some(weight), Some(bias), mean, variance, measures, 1.0, EPSILON).0
        };
        let Some(training) = pass.training.filter(|_| !self.weight.is_frozen) else {
            let running = pass.buffer(self.running).view([2, channels]);
            let planes = normalise(&input.permute([0, 3, 1, 2]), [weight, bias], &running, false);
            return planes.permute([0, 2, 3, 1]).contiguous();
        };
        // Each lane's channels count as channels of their own, so one call serves all lanes.
        let lanes = training.lanes;
        let rows = input.view([lanes, -1, channels]).transpose(0, 1).flatten(1, 2);
        // With a momentum of 1, libtorch's running statistics become the lanes' own.
        let statistics = Tensor::zeros([2, lanes * channels], (Kind::Float, input.device()));
        let rows = normalise(&rows, [weight.repeat(lanes), bias.repeat(lanes)], &statistics, true);
        let sums = statistics.view([2, lanes, channels]).sum_dim_intlist(1, false, None);
        self.running.within(&training.statistics).copy_(&sums.flatten(0, 1));
        rows.view([-1, lanes, channels]).transpose(0, 1).contiguous().view_as(input)
    }
}
