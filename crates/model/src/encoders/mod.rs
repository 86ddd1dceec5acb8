//! The encoders. To add one, write its file here, and give it a line in [`of`] and a name in [`config::Encoder`].

mod interface;
pub(crate) mod mlp;
pub mod mobilenet;
pub(crate) mod pixels;
mod regrid;
pub(crate) mod swin;
pub(crate) mod vit;

pub use interface::{Colours, Encoder};
pub use regrid::Regrid;

/// The encoder that a job names.
pub fn of(name: config::Encoder) -> &'static dyn Encoder {
    match name {
        config::Encoder::SwinNano => &swin::NANO,
        config::Encoder::SwinT => &swin::TINY,
        config::Encoder::SwinS => &swin::SMALL,
        config::Encoder::SwinB => &swin::BASE,
        config::Encoder::VitNano => &vit::NANO,
        config::Encoder::Dinov2S => &vit::DINOV2_S,
        config::Encoder::Dinov2B => &vit::DINOV2_B,
        config::Encoder::Dinov2L => &vit::DINOV2_L,
        config::Encoder::Dinov2SReg => &vit::DINOV2_S_REG,
        config::Encoder::Dinov2BReg => &vit::DINOV2_B_REG,
        config::Encoder::Dinov2LReg => &vit::DINOV2_L_REG,
        config::Encoder::ClipB32 => &vit::CLIP_B32,
        config::Encoder::ClipB16 => &vit::CLIP_B16,
        config::Encoder::ClipL14 => &vit::CLIP_L14,
        config::Encoder::Mobilenetv4S => &mobilenet::SMALL,
        config::Encoder::Mobilenetv4M => &mobilenet::MEDIUM,
        config::Encoder::Mobilenetv4L => &mobilenet::LARGE,
    }
}
