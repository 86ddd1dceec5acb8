//! A network with its weights and gradients, and one batch's way through it and back.

use common::fault::refuse;
use config::{Job, Reads};
use model::{Arithmetic, GradientMode, Gradients, Network, Pass, Training};
use tch::{Device, Kind, Tensor};

use crate::batch::{Batch, LaneRef};
use crate::scorer::Scorer;
use crate::{hardware, objective};

pub(crate) struct Learner {
    pub job: Job,
    pub device: Device,
    pub arithmetic: Arithmetic,
    pub lanes_per_pass: usize,
    pub network: Network,
    /// Every tensor of the network's layout, in one flat tensor.
    pub weights: Tensor,
    /// Laid out like the parameters.
    pub gradients: Tensor,
    pub teacher: Option<Scorer>,
}

/// A forward pass that has run.
pub(crate) struct Forward<'a> {
    /// The images' points, if a loss reads them.
    pub points: Option<Tensor>,
    /// The sum of its lanes' BatchNorm statistics.
    pub statistics: Tensor,
    /// Writes the gradients, and returns the batch's share of each per-image loss.
    pub backward: Box<dyn FnOnce(Backward) -> Tensor + 'a>,
}

/// What a backward pass is given.
pub(crate) struct Backward<'a> {
    /// The gradient at the points of the losses over the global batch.
    pub point_gradient: Option<Tensor>,
    /// Is told that all gradients from an offset on are written.
    pub written: &'a mut dyn FnMut(usize),
}

impl Learner {
    /// Starts from weights that depend on the job's seed alone.
    pub fn new(job: &Job, device: Device) -> Learner {
        let arithmetic = hardware::prepare(job, device);
        let network = Network::new(job);
        Learner {
            job: job.clone(),
            device,
            arithmetic,
            lanes_per_pass: (hardware::pass_size(job, device) / job.batch.micro).max(1),
            weights: network.layout.first_weights(job.seed).to(device),
            gradients: network.layout.zeros_like_parameters(Kind::Float, device),
            network,
            teacher: None,
        }
    }

    pub fn batch(&self, step: u64, lanes: &[LaneRef]) -> anyhow::Result<Batch> {
        if self.job.loss.distill > 0.0 && self.teacher.is_none() {
            refuse!("the job distils, and has no teacher; set distill.from");
        }
        let mut batch = Batch::new(&self.job, &self.network.layout, self.device, step, lanes)?;
        batch.targets.teacher_scores = self.teacher.as_ref().map(|teacher| teacher.score_on_device(&batch.pixels));
        Ok(batch)
    }

    /// `mode` is that of the backward pass. Without one, this keeps no activations, and serves only to find the points.
    pub fn forward<'a>(&'a self, batch: &'a Batch, arithmetic: Arithmetic, mode: Option<GradientMode>) -> Forward<'a> {
        let network = &self.network;
        let training = Training {
            lanes: batch.lanes,
            masks: batch.masks.shallow_clone(),
            statistics: self.zero_statistics(),
            records: mode.is_some(),
            spare: (mode == Some(GradientMode::Overwrite)).then(|| self.gradients.shallow_clone()),
        };
        let pass = Pass::new(&network.layout, &self.weights, arithmetic, Some(&training));
        let (outputs, tape) = network.forward(&batch.pixels, &pass, training.records || network.points_need_maps());
        Forward {
            points: self.job.loss.trains(Reads::Points).then(|| outputs.points()),
            statistics: training.statistics.shallow_clone(),
            backward: Box::new(move |Backward { point_gradient, written }| {
                let (shares, from) = objective::differentiate(&self.job, &outputs, &batch.targets, point_gradient);
                drop(outputs);
                let mode = mode.expect("the forward pass was told of this backward pass");
                tape.backward(from, &Gradients::new(&self.gradients, mode), written);
                shares
            }),
        }
    }

    pub fn zero_statistics(&self) -> Tensor {
        Tensor::zeros([self.network.layout.buffer_count() as i64], (Kind::Float, self.device))
    }

    /// What moves every weight off its first value, for checks: the zeros among those values hide most gradients.
    pub fn noise(&self) -> Tensor {
        self.network.layout.noise(self.job.seed).to(self.device)
    }
}
