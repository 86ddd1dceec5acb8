//! The layers through `gpu_kernels`. They serve training in bf16, each only after a trial on the GPU that will run it.

mod branch;
mod decoder;
mod mobilenet;
mod parts;
mod transformer;

use std::any::Any;

pub use parts::GpuLayer;

use crate::encoders::mlp::Mlp;
use crate::encoders::mobilenet::layers as mobile;
use crate::encoders::pixels::Patches;
use crate::encoders::swin::layers::{Attention, Merge};
use crate::encoders::vit;
use crate::heads::decoder::{Block, Stem};
use crate::nn::LayerNorm;

pub fn find(layer: &dyn Any) -> Option<&dyn GpuLayer> {
    fn of_type<L: GpuLayer + 'static>(layer: &dyn Any) -> Option<&dyn GpuLayer> {
        Some(layer.downcast_ref::<L>()?)
    }
    let candidates = [
        of_type::<Patches>,
        of_type::<LayerNorm>,
        of_type::<Merge>,
        of_type::<Attention>,
        of_type::<vit::layers::Attention>,
        of_type::<Mlp>,
        of_type::<mobile::Unit>,
        of_type::<mobile::Block>,
        of_type::<Stem>,
        of_type::<Block>,
    ];
    candidates.into_iter().find_map(|candidate| candidate(layer)).filter(|fused| fused.fits())
}
