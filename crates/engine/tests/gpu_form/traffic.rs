//! Counts a step's launches and bytes at batch 256. `make test TESTS="traffic --nocapture"` prints them.

use config::Job;
use engine::{Alone, Engine};
use strict_device::{StrictDevice, Traffic};

use crate::support::{Images, update};

fn count(device: &StrictDevice, job: &Job, engine: &mut Engine) -> Traffic {
    let images = Images::for_job(job, 0);
    // The first step also uploads tables.
    for step in 0..2 {
        device.take_traffic();
        engine.compute_gradients(step, &images.lanes(job, 0, 1), &Alone, &mut [0]).unwrap();
        engine.apply(update(step)).unwrap();
    }
    device.take_traffic()
}

#[test]
fn the_fused_step_saves_launches_and_bytes() {
    let device = StrictDevice::acquire();
    gpu_kernels::load_all(StrictDevice::DEVICE).unwrap();
    device.only_count();
    for (preset, most_percent) in [("paper", 56), ("finetune", 51)] {
        let job = Job::from_preset(preset, &["batch.global=256", "precision=bf16"]).unwrap();
        let mut engine = Engine::new(&job, StrictDevice::DEVICE).unwrap();
        let plain = count(&device, &job, &mut engine);
        engine.use_untried_gpu_forms();
        let fused = count(&device, &job, &mut engine);
        println!("{preset}, plain: {plain}\n{preset}, fused: {fused}");
        assert!(100 * fused.other_bytes() <= most_percent * plain.other_bytes());
        assert!(100 * fused.launches() <= most_percent * plain.launches());
    }
}
