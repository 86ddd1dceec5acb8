//! The two kinds of loss. Labels are i64: 0 is live and 1 is spoof.

use config::Job;
use tch::Tensor;

use crate::outputs::Outputs;

#[derive(Clone, Copy)]
pub enum Loss {
    PerImage(ImageLoss),
    OverBatch(BatchLoss),
}

/// Takes the outputs and the targets of some images, and gives one value for each. Autograd gives the gradient.
/// The loss is their mean over the global batch.
pub type ImageLoss = fn(&Job, &Outputs, &Targets) -> Tensor;

/// What is known of each image.
pub struct Targets {
    pub labels: Tensor,
    /// In f32, if the job has a teacher.
    pub teacher_scores: Option<Tensor>,
}

/// A loss that compares images with each other. Each rank computes the share of its own images.
pub type BatchLoss = fn(&Job, &GlobalBatch) -> BatchShare;

/// The points of a step's images, gathered from all ranks.
pub struct GlobalBatch {
    /// f32, `[images, width]`.
    pub points: Tensor,
    pub labels: Tensor,
    /// The number of each image's domain, as i64.
    pub domains: Tensor,
    /// The rows that are this rank's.
    pub own_rows: Tensor,
}

/// Each field adds up over the ranks. The loss is then `sum / count`, or 0 if nothing counts.
pub struct BatchShare {
    /// An i64 scalar.
    pub count: Tensor,
    /// An f64 scalar.
    pub sum: Tensor,
    /// The gradient of `sum` with respect to every point, other ranks' too.
    pub gradient: Tensor,
}
