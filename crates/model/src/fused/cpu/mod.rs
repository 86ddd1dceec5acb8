//! The layers through `cpu_kernels`. The same files are compiled once for each instruction set.
#![expect(clippy::duplicate_mod, reason = "each copy calls other kernels")]

use tch::{Kind, Tensor};

use crate::nn::{Backward, Layer, Pass};

#[path = "."]
mod avx512 {
    use cpu_kernels as kernels;

    mod branch;
    mod decoder;
    pub mod dispatch;
    mod linear;
    mod mobilenet;
    mod transformer;
}

#[path = "."]
mod avx2 {
    use cpu_kernels_avx2 as kernels;

    mod branch;
    mod decoder;
    pub mod dispatch;
    mod linear;
    mod mobilenet;
    mod transformer;
}

pub fn supports(kind: Kind) -> bool {
    cpu_kernels::supports(kind) || cpu_kernels_avx2::supports(kind)
}

/// Uses the widest instruction set that suits the pass.
pub fn run(layer: &dyn Layer, input: &Tensor, pass: &Pass) -> Option<(Tensor, Backward)> {
    if cpu_kernels::supports(pass.arithmetic.kind) {
        avx512::dispatch::run(layer, input, pass)
    } else {
        avx2::dispatch::run(layer, input, pass)
    }
}
