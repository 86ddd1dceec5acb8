//! Which device to use, and what it is good at.

use std::sync::Once;

use anyhow::Result;
use common::fault::refuse;
use config::{Job, Precision};
use model::Arithmetic;
use tch::{Cuda, Device, Kind};
use torch_ext::cuda::is_gpu;

static THREADS_CHOSEN: Once = Once::new();

/// The GPUs that libtorch can use.
pub fn gpu_count() -> usize {
    Cuda::device_count() as usize
}

/// The device of this machine's trainer number `local_index`. A GPU that cannot be used is an error, never the CPU.
pub fn device(choice: config::Device, local_index: usize) -> Result<Device> {
    if choice == config::Device::Cpu {
        return Ok(Device::Cpu);
    }
    match gpu_count() {
        count if local_index < count => Ok(Device::Cuda(local_index)),
        0 if shows_gpu() => refuse!(
            "this machine has an NVIDIA GPU, but libtorch cannot use it: install a driver for CUDA 13 (580 or later) \
             and PyTorch's CUDA wheel, or set `device=cpu`"
        ),
        0 if choice == config::Device::Cuda => refuse!("`device` is cuda, but no GPU is visible: set `device=cpu`"),
        0 => Ok(Device::Cpu),
        count => refuse!("{} trainers need a GPU each, but {count} are visible: start fewer", local_index + 1),
    }
}

/// Whether the system gives this process a GPU, whatever libtorch makes of it.
fn shows_gpu() -> bool {
    let hidden = std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|visible| matches!(visible.trim(), "" | "-1"));
    !hidden && (0..64).any(|number| std::path::Path::new(&format!("/dev/nvidia{number}")).exists())
}

/// Sets how many threads CPU operators use. Call it before the first tensor is made.
pub fn set_threads(threads: usize) {
    THREADS_CHOSEN.call_once(|| ());
    tch::set_num_threads(threads.max(1) as i32);
}

/// libtorch takes a thread for each core of the host, even in a container whose CPU limit is far lower.
fn keep_threads_within_cpu_limit() {
    if let Ok(limit) = std::thread::available_parallelism()
        && std::env::var_os("OMP_NUM_THREADS").is_none()
        && tch::get_num_threads() as usize > limit.get()
    {
        tch::set_num_threads(limit.get() as i32);
    }
}

/// Whether a smaller `batch.pass` might cure this error.
pub fn is_out_of_memory(error: &anyhow::Error) -> bool {
    let signs = ["out of memory", "can't allocate memory", "ALLOC_FAILED", "bad_alloc"];
    error.chain().any(|cause| signs.iter().any(|sign| cause.to_string().contains(sign)))
}

/// The job's precision with `auto` decided: bf16 only where it is faster.
pub fn precision(job: &Job, device: Device) -> Precision {
    match job.precision {
        Precision::Auto if has_bf16(device) => Precision::Bf16,
        Precision::Auto => Precision::Fp32,
        chosen => chosen,
    }
}

fn has_bf16(device: Device) -> bool {
    if is_gpu(device) {
        return torch_ext::cuda::has_bf16(device);
    }
    cfg_select! {
        target_arch = "x86_64" => cpu_has_fast_bf16(),
        _ => false,
    }
}

/// oneDNN claims bf16 on every AVX-512 CPU, so this asks the CPU. Intel's bf16 vector instructions are slower than its
/// fp32 ones, so there it takes AMX too.
#[cfg(target_arch = "x86_64")]
fn cpu_has_fast_bf16() -> bool {
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    const AMX_BF16: u32 = 1 << 22;
    let is_intel = __cpuid(0).ebx.to_le_bytes() == *b"Genu";
    std::arch::is_x86_feature_detected!("avx512bf16") && (!is_intel || __cpuid_count(7, 0).edx & AMX_BF16 != 0)
}

/// Readies libtorch for `device`, and says how to compute there.
pub(crate) fn prepare(job: &Job, device: Device) -> Arithmetic {
    THREADS_CHOSEN.call_once(keep_threads_within_cpu_limit);
    torch_ext::use_caching_allocator();
    if is_gpu(device) {
        Cuda::cudnn_set_benchmark(true);
    }
    let kind = if precision(job, device) == Precision::Bf16 { Kind::BFloat16 } else { Kind::Float };
    Arithmetic { fused: device == Device::Cpu && model::has_cpu_kernels(kind), ..Arithmetic::plain(kind) }
}

/// The most images to run at once.
pub(crate) fn pass_size(job: &Job, device: Device) -> usize {
    job.batch.pass.unwrap_or(if is_gpu(device) { 256 } else { 32 }).max(1)
}
