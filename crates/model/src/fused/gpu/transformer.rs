//! The encoder's layers.

use gpu_kernels::{attention, layer_norm, patches};
use tch::{Kind, Tensor};

use super::branch::{Branch, Middle};
use super::parts::GpuLayer;
use crate::encoders::mlp::{Mlp, quick_gelu};
use crate::encoders::pixels::Patches;
use crate::encoders::swin::layers::{Attention, Merge};
use crate::encoders::swin::window;
use crate::encoders::vit;
use crate::nn::{Backward, Form, Gradients, LayerNorm, Mask, Pass};

impl GpuLayer for Patches {
    fn form(&self) -> Form {
        Form::Patches
    }

    fn fits(&self) -> bool {
        self.side % 4 == 0
    }

    fn run(&self, pixels: &Tensor, pass: &Pass) -> (Tensor, Backward) {
        let patches = patches::cut(pixels, self.side as usize, self.normalise.rows_for(pixels));
        pass.differentiate(pixels, |_| self.project(&patches, pass))
    }
}

impl GpuLayer for Merge {
    fn form(&self) -> Form {
        Form::Merge
    }

    fn run(&self, tokens: &Tensor, _: &Pass) -> (Tensor, Backward) {
        // libtorch's strided copy moves one value at a time, so the channels travel as values of 16 bytes.
        const WIDE: Kind = Kind::ComplexDouble;
        let kind = tokens.kind();
        let (images, side, _, _) = tokens.size4().unwrap();
        let output = Merge::join(&tokens.view_dtype(WIDE)).view_dtype(kind);
        let backward = move |gradient: Tensor, _: &Gradients| {
            let groups = gradient.view_dtype(WIDE).view([images, side / 2, side / 2, 2, 2, -1]);
            groups.permute([0, 1, 4, 2, 3, 5]).reshape([images, side, side, -1]).view_dtype(kind)
        };
        (output, Box::new(backward))
    }
}

impl LayerNorm {
    pub(super) fn gpu_kernel(&self, pass: &Pass) -> layer_norm::LayerNorm {
        layer_norm::LayerNorm { parameters: self.weight.with_bias().within(pass.weights), epsilon: self.epsilon as f32 }
    }
}

impl GpuLayer for LayerNorm {
    fn form(&self) -> Form {
        Form::LayerNorm
    }

    fn fits(&self) -> bool {
        layer_norm::fits(self.weight.length())
    }

    fn run(&self, input: &Tensor, pass: &Pass) -> (Tensor, Backward) {
        let norm = self.gpu_kernel(pass);
        let output = norm.forward(input);
        let parameters = self.weight.with_bias();
        let input = input.shallow_clone();
        let backward = move |gradient: Tensor, to: &Gradients| {
            norm.backward(&input, &gradient, None, &to.of(&parameters));
            gradient
        };
        (output, Box::new(backward))
    }
}

impl GpuLayer for Attention {
    fn form(&self) -> Form {
        Form::Attention
    }

    fn run(&self, tokens: &Tensor, pass: &Pass) -> (Tensor, Backward) {
        let windows = self.gpu_windows.get_or_init(|| {
            let order = self.windows.tokens();
            let mask = self.windows.mask();
            attention::Windows::new(&order, &window::offset_rows(), &mask, tokens.device())
        });
        let kernel = attention::Attention {
            windows: windows.clone(),
            table: self.position_bias.within(pass.weights),
            factors: factors(self.drop_path, pass),
        };
        let middle = Middle::Windows { kernel, table: self.position_bias.clone() };
        let branch = Branch { norm: &self.norm, first: &self.qkv, middle, second: &self.projection, scale: None };
        branch.run(tokens, factors(self.drop_path, pass), pass)
    }
}

impl GpuLayer for vit::layers::Attention {
    fn form(&self) -> Form {
        Form::GlobalAttention
    }

    fn run(&self, tokens: &Tensor, pass: &Pass) -> (Tensor, Backward) {
        let middle = Middle::Plain(vit::layers::attend);
        let branch =
            Branch { norm: &self.norm, first: &self.qkv, middle, second: &self.projection, scale: self.scale.as_ref() };
        branch.run(tokens, factors(self.drop_path, pass), pass)
    }
}

impl GpuLayer for Mlp {
    fn form(&self) -> Form {
        Form::Mlp
    }

    fn run(&self, tokens: &Tensor, pass: &Pass) -> (Tensor, Backward) {
        let middle = if self.has_quick_gelu { Middle::Plain(quick_gelu) } else { Middle::Gelu };
        let branch = Branch {
            norm: &self.norm,
            first: &self.expand,
            middle,
            second: &self.contract,
            scale: self.scale.as_ref(),
        };
        branch.run(tokens, factors(self.drop_path, pass), pass)
    }
}

fn factors(drop_path: Mask, pass: &Pass) -> Tensor {
    pass.mask(drop_path).expect("these forms serve training")
}
