//! The focal loss: cross-entropy that counts an image less, the surer the classifier is of its label.

use config::Job;
use tch::{Kind, Tensor};

use super::cross_entropy;
use super::interface::Targets;
use crate::outputs::Outputs;

pub fn loss(job: &Job, outputs: &Outputs, targets: &Targets) -> Tensor {
    let cross_entropy = cross_entropy::loss(job, outputs, targets);
    // Attacks weigh `alpha`, and live samples 1 - `alpha`.
    let alpha = job.loss.focal_alpha;
    let class_weight = targets.labels.to_kind(Kind::Float) * (2.0 * alpha - 1.0) + (1.0 - alpha);
    // The floor keeps the gradient finite at a certain answer when gamma is below 1.
    let wrong_probability = (-(-&cross_entropy).expm1()).clamp_min(1e-12);
    class_weight * wrong_probability.pow_tensor_scalar(job.loss.focal_gamma) * cross_entropy
}
