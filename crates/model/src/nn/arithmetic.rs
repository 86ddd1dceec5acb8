//! The choices that change a pass's speed, and its result only by rounding.

use tch::Kind;

/// How a pass computes.
#[derive(Clone, Copy, Debug)]
pub struct Arithmetic {
    /// The type of activations and of matrix products' operands. Weights, statistics and losses stay in f32.
    pub kind: Kind,
    /// Whether layers may use the CPU kernels of `cpu_kernels` in place of libtorch's operators.
    pub fused: bool,
    /// The layers that train through the kernels of `gpu_kernels`.
    pub gpu_forms: Forms,
    /// Whether the two decoders run at once, on two streams of a GPU. No gradient is then final until both have ended.
    pub side_by_side: bool,
}

impl Arithmetic {
    /// Only libtorch's operators, on one stream.
    pub fn plain(kind: Kind) -> Arithmetic {
        Arithmetic { kind, fused: false, gpu_forms: Forms::default(), side_by_side: false }
    }
}

/// A kind of layer that has a fused form on a GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Patches,
    LayerNorm,
    Merge,
    Attention,
    GlobalAttention,
    Mlp,
    MobileNet,
    DecoderStem,
    DecoderBlock,
}

impl Form {
    pub fn name(self) -> &'static str {
        match self {
            Form::Patches => "patches",
            Form::LayerNorm => "layer_norm",
            Form::Merge => "merge",
            Form::Attention => "attention",
            Form::GlobalAttention => "global_attention",
            Form::Mlp => "mlp",
            Form::MobileNet => "mobilenet",
            Form::DecoderStem => "decoder_stem",
            Form::DecoderBlock => "decoder_block",
        }
    }
}

/// A set of forms.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forms(u32);

impl Forms {
    pub const ALL: Forms = Forms(u32::MAX);

    pub fn contains(self, form: Form) -> bool {
        self.0 & 1 << form as u32 != 0
    }
}

impl FromIterator<Form> for Forms {
    fn from_iter<I: IntoIterator<Item = Form>>(forms: I) -> Forms {
        Forms(forms.into_iter().fold(0, |bits, form| bits | 1 << form as u32))
    }
}
