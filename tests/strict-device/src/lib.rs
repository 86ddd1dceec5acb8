//! A stand-in for a GPU, so that tests can run the GPU form of the step without one.
//!
//! It is a libtorch device of its own, whose operators run the CPU's kernels. Like a GPU, it refuses an operator that
//! mixes its tensors with the host's, and any wait for the device while a graph is captured. It replays graphs on the
//! memory that they were captured with. It has one stream, so it shows no race between streams. Our own kernels run
//! from their source, under `cpp/emulator.h`.
//!
//! A program that links this crate loses CUDA's streams and graphs.

mod compiler;
mod traffic;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tch::Device;
// Puts this crate before torch-ext on the linker's command line.
use torch_ext as _;

pub use crate::traffic::Traffic;

unsafe extern "C" {
    safe fn strict_device_reset();
    safe fn strict_device_take_counts() -> Counts;
    safe fn strict_device_break_next_capture();
    safe fn strict_device_only_count(note: traffic::Note);
}

/// What has happened on the device.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Counts {
    /// Times that the host waited for the device: reading a value back, or a copy that was not from pinned memory.
    pub synchronisations: u64,
    /// LayerNorms whose operands would get CUDA's slow kernel.
    pub misaligned_layer_norms: u64,
    pub graph_replays: u64,
}

/// The use of the one device, which tests take in turn.
pub struct StrictDevice {
    _turn: MutexGuard<'static, ()>,
}

impl StrictDevice {
    /// It takes the name of a device that tch knows and PyTorch's wheel leaves empty.
    pub const DEVICE: Device = Device::Vulkan;

    pub fn acquire() -> StrictDevice {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        strict_device_reset();
        torch_ext::kernel::STAND_IN_COMPILER.get_or_init(|| compiler::compile);
        StrictDevice { _turn: turn }
    }

    /// The counts since the last call.
    pub fn take_counts(&self) -> Counts {
        strict_device_take_counts()
    }

    /// From here on, large results hold no meaningful values. So a step of any size is quick to count.
    pub fn only_count(&self) {
        strict_device_only_count(traffic::note);
    }

    /// The traffic since the last call.
    pub fn take_traffic(&self) -> Traffic {
        traffic::take()
    }

    pub fn break_next_capture(&self) {
        strict_device_break_next_capture();
    }
}
