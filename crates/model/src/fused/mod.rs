//! Faster forms of some layers, through our own kernels. Each brings its own backward pass.
//! A layer's `forward` is its definition, and the tests compare each of these forms with that.

#[cfg(target_arch = "x86_64")]
mod cpu;
mod folded;
mod gpu;
mod mobilenet;

use tch::{Kind, Tensor};

use crate::nn::{Backward, Form, Layer, Pass};

/// Whether this CPU runs our kernels on activations of this type.
pub fn has_cpu_kernels(kind: Kind) -> bool {
    cfg_select! {
        target_arch = "x86_64" => cpu::supports(kind),
        _ => false,
    }
}

/// What a layer's fused form on a GPU is called, if it has one.
pub fn gpu_form(layer: &dyn Layer) -> Option<Form> {
    gpu::find(layer).map(|fused| fused.form())
}

/// This is the [`crate::nn::FusedForms`] of every network.
pub fn run(layer: &dyn Layer, input: &Tensor, pass: &Pass) -> Option<(Tensor, Backward)> {
    #[cfg(target_arch = "x86_64")]
    if pass.arithmetic.fused {
        return cpu::run(layer, &input.contiguous(), pass);
    }
    let is_allowed =
        |fused: &&dyn gpu::GpuLayer| pass.training.is_some() && pass.arithmetic.gpu_forms.contains(fused.form());
    gpu::find(layer).filter(is_allowed).map(|fused| fused.run(&input.contiguous(), pass))
}
