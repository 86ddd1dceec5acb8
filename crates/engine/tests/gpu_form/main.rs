//! The GPU form of the step, on a stand-in that holds it to a GPU's rules.

mod kernels;
#[path = "../support/mod.rs"]
mod support;
mod traffic;

use std::cell::OnceCell;

use anyhow::{Result, ensure};
use config::Job;
use engine::{Alone, Engine, FastStepFailed, Peers};
use strict_device::StrictDevice;
use support::gpu::assert_matches_the_cpu;
use support::{Images, tensors, tiny, update};
use tch::Tensor;
use tch::kind::FLOAT_CPU;

/// A step waits for the device twice, at its end: for the batch's digests, and for its losses and gradient norm.
const SYNCHRONISATIONS_PER_STEP: u64 = 2;

/// Between them they have every loss, score, type, optimizer and family of encoders, and both one pass and several.
const JOBS: [&[&str]; 7] = [
    &[],
    &["precision=bf16", "optimizer.exchange=bf16", "optimizer.kind=adamw", "optimizer.clip=0.01"],
    &["batch.pass=2", "loss.focal=1", "model.routing=by_label", "optimizer.average=0.9"],
    &["loss.ce=0", "loss.pixel=0"],
    &["model.encoder=vit_nano", "model.size=64", "model.lora=2", "optimizer.layer_decay=0.5", "domain.triplets=true"],
    &["model.encoder=mobilenetv4_s", "model.size=96", "model.freeze=0.7"],
    &[
        "model.encoder=vit_nano",
        "model.size=64",
        "model.blocks=1",
        "model.freeze=1",
        "loss.distill=1",
        "precision=bf16",
    ],
];

fn job(settings: &[&str]) -> Job {
    tiny(&[&["batch.global=4", "batch.micro=2"], settings].concat())
}

fn engine(job: &Job, graphs: bool) -> Engine {
    let mut engine = Engine::new(job, StrictDevice::DEVICE).unwrap();
    support::teach(&mut engine, job);
    if graphs {
        engine.enable_fast_step().unwrap();
    }
    engine
}

/// Peers that only look at what is summed.
struct Watching<F>(F);

impl<F: Fn(&Tensor)> Peers for Watching<F> {
    fn start_all_reduce(&self, tensor: &Tensor) -> Result<()> {
        ensure!(tensor.device() == StrictDevice::DEVICE && tensor.is_contiguous(), "NCCL would refuse {tensor:?}");
        self.0(tensor);
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }

    fn confirm(&self) -> Result<()> {
        Ok(())
    }
}

/// The guard. The first step may capture graphs and upload tables, and the second is held to the rules.
fn guard(device: &StrictDevice, job: &Job, engine: &mut Engine, peers: &dyn Peers) -> Result<strict_device::Counts> {
    let images = Images::for_job(job, 0);
    for step in 0..2 {
        device.take_counts();
        engine.compute_gradients(step, &images.lanes(job, 0, 1), peers, &mut [0])?;
        engine.apply(update(step))?;
    }
    let counts = device.take_counts();
    ensure!(counts.synchronisations <= SYNCHRONISATIONS_PER_STEP, "{} synchronisations", counts.synchronisations);
    ensure!(counts.misaligned_layer_norms == 0, "{} misaligned LayerNorms", counts.misaligned_layer_norms);
    Ok(counts)
}

#[test]
fn a_step_keeps_its_tensors_on_the_device_and_waits_for_it_only_at_its_end() {
    let device = StrictDevice::acquire();
    for settings in JOBS {
        let job = job(settings);
        for graphs in [false, true] {
            let mut engine = engine(&job, graphs);
            for peers in [&Alone as &dyn Peers, &Watching(|_: &Tensor| ())] {
                let counts =
                    guard(&device, &job, &mut engine, peers).unwrap_or_else(|error| panic!("{settings:?}: {error:#}"));
                assert_eq!(counts.graph_replays > 0, graphs && job.batch.pass.is_none(), "{settings:?}");
            }
        }
    }
}

#[test]
fn the_guard_catches_a_tensor_on_the_wrong_device() {
    let device = StrictDevice::acquire();
    let job = job(&[]);
    let planted = Watching(|tensor: &Tensor| _ = tensor + Tensor::zeros([1], FLOAT_CPU));
    let error = guard(&device, &job, &mut engine(&job, false), &planted).unwrap_err();
    assert!(error.to_string().contains("aten::add got a tensor on the wrong device"), "{error:#}");
}

#[test]
fn the_guard_catches_one_synchronisation_too_many() {
    let device = StrictDevice::acquire();
    let job = job(&[]);
    let gradient_count = engine::parameter_count(&job);
    let planted = Watching(|tensor: &Tensor| {
        if tensor.numel() == gradient_count {
            tensor.double_value(&[0]);
        }
    });
    let error = guard(&device, &job, &mut engine(&job, false), &planted).unwrap_err();
    assert_eq!(error.to_string(), "3 synchronisations");
}

#[test]
fn the_step_matches_the_cpu_with_graphs_and_without() {
    let _device = StrictDevice::acquire();
    for settings in JOBS {
        let tolerance = if settings.contains(&"precision=bf16") { 0.2 } else { 1e-4 };
        assert_matches_the_cpu(&job(settings), StrictDevice::DEVICE, tolerance);
    }
}

#[test]
fn a_broken_capture_is_an_error_and_no_fallback() {
    let device = StrictDevice::acquire();
    let mut engine = engine(&job(&[]), false);
    device.break_next_capture();
    assert!(engine.enable_fast_step().unwrap_err().is::<FastStepFailed>());
}

#[test]
fn with_peers_a_bucket_leaves_before_the_decoders_have_finished() {
    let device = StrictDevice::acquire();
    // With this encoder, the last bucket starts inside the first decoder.
    let job =
        tiny(&["model.encoder=swin_s", "model.decoder=small", "batch.global=1", "batch.micro=1", "loss.triplet=0"]);
    let mut engine = engine(&job, true);
    let images = Images::random(1, 0);
    engine.compute_gradients(0, &images.lanes(&job, 0, 1), &Watching(|_: &Tensor| ()), &mut []).unwrap();

    let gradients = tensors(&engine.raw_gradients());
    let (_, stem) = gradients.iter().find(|(name, _)| name == "decoders.0.stem.0.weight").unwrap();
    let _ = stem.shallow_clone().fill_(f64::NAN);
    let is_unwritten = || stem.isnan().all().int64_value(&[]) == 1;
    let at_first_bucket = OnceCell::new();
    let peers = Watching(|_: &Tensor| _ = at_first_bucket.get_or_init(is_unwritten));
    device.take_counts();
    engine.compute_gradients(1, &images.lanes(&job, 0, 1), &peers, &mut []).unwrap();
    assert!(device.take_counts().graph_replays > 2);
    assert!(at_first_bucket.get().unwrap() & !is_unwritten());
}
