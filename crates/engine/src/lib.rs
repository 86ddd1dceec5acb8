//! One training step and the optimizer, on any number of ranks. This crate knows nothing of storage or membership.
//!
//! Start reading at `step.rs`, which computes a step's gradients. An [`Engine`] holds what that needs, and an optimizer.
//! A [`Scorer`] runs a trained model, and needs neither.
//!
//! ```
//! use engine::{Alone, Engine, LaneRef, Update};
//!
//! let job = config::Job::from_preset("tiny", &["batch.global=2", "batch.micro=2"])?;
//! let mut engine = Engine::new(&job, tch::Device::Cpu)?;
//!
//! let pixels = vec![128; 2 * 224 * 224 * 3];
//! let lane = LaneRef { number: 0, pixels: &pixels, labels: &[0, 1], domains: &[0, 0] };
//! let outcome = engine.compute_gradients(0, &[lane], &Alone, &mut [])?;
//! assert!(outcome.finite);
//! engine.apply(Update { step: 0, updates_so_far: 0, steps_per_epoch: 1, total_steps: 1 })?;
//!
//! assert_eq!(engine.scorer().score(&pixels, false)?.scores.len(), 2);
//! # anyhow::Ok(())
//! ```

mod batch;
pub mod bench;
mod engine;
mod exchange;
mod fast_step;
mod files;
mod global_batch;
mod graphs;
mod hardware;
mod learner;
mod objective;
mod optimizer;
mod sample;
mod scorer;
mod step;
mod to_onnx;

pub use batch::LaneRef;
pub use engine::{Engine, Section};
pub use exchange::{Alone, Peers};
pub use fast_step::FastStepFailed;
pub use files::{check_weights, export_weights, parameter_count};
pub use hardware::{device, gpu_count, is_out_of_memory, precision, set_threads};
pub use model::encoders::of as encoder;
pub use model::weights::Expect;
pub use objective::Outcome;
pub use optimizer::Update;
pub use scorer::{Scorer, Scores};
pub use to_onnx::to_onnx;
