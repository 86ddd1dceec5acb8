//! The job's weighted sum of losses. Each term is divided by its global count, so ranks only add their gradients.

use config::{Job, LossTerm, LossValues};
use model::Outputs;
use model::losses::{self, BatchLoss, ImageLoss, Loss, Targets};
use tch::{Kind, Tensor};

/// What a step measured, the same on every rank.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outcome {
    /// The weighted sum of the terms.
    pub loss: f64,
    pub terms: LossValues,
    /// Before clipping.
    pub grad_norm: f64,
    /// Semi-hard triplets in the global batch.
    pub triplets: u64,
    /// False if the loss, a gradient or a statistic is NaN or infinite; such a step cannot be applied.
    pub finite: bool,
}

/// A loss that is on.
pub(crate) struct Weighted<F> {
    pub term: &'static LossTerm,
    pub weight: f64,
    pub compute: F,
}

pub(crate) fn image_losses(job: &Job) -> impl Iterator<Item = Weighted<ImageLoss>> {
    job.loss.active().filter_map(|(term, weight)| match losses::of(term) {
        Loss::PerImage(compute) => Some(Weighted { term, weight, compute }),
        Loss::OverBatch(_) => None,
    })
}

pub(crate) fn batch_losses(job: &Job) -> impl Iterator<Item = Weighted<BatchLoss>> {
    job.loss.active().filter_map(|(term, weight)| match losses::of(term) {
        Loss::OverBatch(compute) => Some(Weighted { term, weight, compute }),
        Loss::PerImage(_) => None,
    })
}

/// These images' share of each of [`image_losses`], and the whole loss's gradient at their outputs.
/// `point_gradient` is what the losses over the global batch add to it.
pub(crate) fn differentiate(
    job: &Job,
    outputs: &Outputs,
    targets: &Targets,
    point_gradient: Option<Tensor>,
) -> (Tensor, Outputs) {
    let shares = Tensor::zeros([image_losses(job).count() as i64], (Kind::Double, targets.labels.device()));
    let gradients = outputs.differentiate(|outputs| {
        let mut weighted = Vec::new();
        for (index, loss) in image_losses(job).enumerate() {
            let share = (loss.compute)(job, outputs, targets).sum(Kind::Float) / job.batch.global as f64;
            shares.get(index as i64).copy_(&share.detach());
            weighted.push(share * loss.weight);
        }
        weighted.extend(point_gradient.map(|gradient| (outputs.points() * gradient).sum(None)));
        Tensor::stack(&weighted, 0).sum(None)
    });
    (shares, gradients)
}

impl Outcome {
    /// `values` has the value of each of [`image_losses`], and then the value and the count of each of [`batch_losses`].
    pub(crate) fn new(job: &Job, values: &[f64], grad_norm: f64, has_finite_statistics: bool) -> Outcome {
        let (per_image, over_batch) = values.split_at(image_losses(job).count());
        let mut terms = LossValues::default();
        for (loss, value) in image_losses(job).zip(per_image) {
            terms.set(loss.term, *value);
        }
        let mut triplets = 0;
        for (loss, [value, count]) in batch_losses(job).zip(over_batch.as_chunks().0) {
            terms.set(loss.term, *value);
            if loss.term.name == losses::triplet::NAME {
                triplets = *count as u64;
            }
        }
        let loss: f64 = job.loss.active().filter_map(|(term, weight)| Some(weight * terms.get(term.name)?)).sum();
        let finite = has_finite_statistics && loss.is_finite() && grad_norm.is_finite();
        Outcome { loss, terms, grad_norm, triplets, finite }
    }
}
