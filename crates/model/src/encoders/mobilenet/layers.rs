//! MobileNetV4's layers, under timm's parameter names.

use tch::Tensor;

use crate::nn::{BatchNorm, Convolution, Init, Layer, Layout, Mask, Parameter, Pass};

/// A convolution and its BatchNorm, and then a ReLU unless it is taken off.
pub struct Unit {
    pub filter: Filter,
    pub norm: BatchNorm,
    pub has_relu: bool,
}

pub enum Filter {
    Full(Convolution),
    /// Each channel has a kernel of its own.
    Depthwise {
        weight: Parameter,
        stride: i64,
    },
}

impl Unit {
    /// `names` are those of the convolution and of the BatchNorm, within `parent`.
    pub fn new(
        layout: &mut Layout,
        parent: &str,
        names: [&str; 2],
        channels: [i64; 2],
        side: i64,
        stride: i64,
    ) -> Unit {
        let [convolution, norm] = names.map(|name| format!("{parent}.{name}"));
        Unit {
            filter: Filter::Full(Convolution::new(layout, &convolution, channels, side, stride)),
            norm: BatchNorm::new(layout, &norm, channels[1], 1.0),
            has_relu: true,
        }
    }

    pub fn depthwise(layout: &mut Layout, name: &str, channels: i64, side: i64, stride: i64) -> Unit {
        let init = Init::Uniform { inputs: side * side };
        let weight = layout.parameter(format!("{name}.conv.weight"), &[channels, 1, side, side], init);
        let norm = BatchNorm::new(layout, &format!("{name}.bn"), channels, 1.0);
        Unit { filter: Filter::Depthwise { weight, stride }, norm, has_relu: true }
    }

    pub fn without_relu(self) -> Unit {
        Unit { has_relu: false, ..self }
    }
}

impl Layer for Filter {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        match self {
            Filter::Full(convolution) => convolution.forward(input, pass),
            Filter::Depthwise { weight, stride } => {
                let channels = weight.shape[0];
                let padding = weight.shape[2] / 2;
                let planes = input.permute([0, 3, 1, 2]);
                let planes = planes.conv2d(&pass.operand(weight), None::<Tensor>, *stride, padding, 1, channels);
                planes.permute([0, 2, 3, 1]).contiguous()
            }
        }
    }
}

impl Layer for Unit {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        let normalised = self.norm.forward(&self.filter.forward(input, pass), pass);
        if self.has_relu { normalised.relu() } else { normalised }
    }
}

/// Some units in a row.
pub struct Block {
    pub units: Vec<Unit>,
    /// It is there if the units are a branch, which is added to the block's input.
    pub drop_path: Option<Mask>,
}

impl Layer for Block {
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor {
        let output = self.units.iter().fold(input.shallow_clone(), |value, unit| unit.forward(&value, pass));
        match self.drop_path {
            Some(drop_path) => pass.add_branch(input, &output, drop_path),
            None => output,
        }
    }
}
