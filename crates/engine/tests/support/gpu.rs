//! What a GPU and its stand-in must both pass.

use config::Job;
use engine::Engine;
use tch::Device;

use super::{Images, error, teach, update};

/// Compares two steps on `device`, plain and with kernels and graphs, to the CPU's plain step.
pub fn assert_matches_the_cpu(job: &Job, device: Device, tolerance: f64) {
    let run = |device, graphs| {
        let mut engine = Engine::new(job, device).unwrap();
        engine.use_plain_step();
        teach(&mut engine, job);
        if graphs {
            assert!(engine.enable_fast_step().unwrap().iter().all(|trial| trial.agrees()));
        }
        engine.randomise().unwrap();
        Images::for_job(job, 0).gradients(job, &mut engine, 0);
        let images = Images::for_job(job, 1);
        assert!(images.gradients(job, &mut engine, 1).finite);
        assert_eq!(engine.used_graphs(), graphs && job.batch.pass.is_none(), "the graphs failed their own check");
        let gradients = engine.raw_gradients().flat.to(Device::Cpu).copy();
        let scores = tch::Tensor::from_slice(&engine.scorer().score(&images.pixels, false).unwrap().scores);
        engine.apply(update(0)).unwrap();
        [gradients, scores, engine.state()[0].flat.to(Device::Cpu)]
    };
    let expected = run(Device::Cpu, false);
    for graphs in [false, true] {
        let errors = Vec::from_iter(run(device, graphs).iter().zip(&expected).map(|(ours, cpu)| error(ours, cpu)));
        assert!(errors.iter().all(|&error| error < tolerance), "with graphs {graphs}: {errors:?}");
    }
}
