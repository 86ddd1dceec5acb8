//! The losses that span the global batch: every rank gathers all points, and computes the share of its own.

use anyhow::Result;
use config::Job;
use model::losses::{BatchShare, GlobalBatch};
use tch::{Device, Kind, Tensor};

use crate::batch::Batch;
use crate::exchange::Peers;
use crate::objective;

/// The points of the global batch, of which this rank fills in its own.
pub(crate) struct Points {
    /// `[global batch, width + 2]`, with the label and the domain last. Other ranks' rows are zero, so a sum gathers them.
    rows: Tensor,
    own_rows: Tensor,
}

/// The losses over the global batch, the same on every rank.
pub(crate) struct BatchLosses {
    batch: GlobalBatch,
    /// The weight of each, and the sum of all ranks' shares.
    totals: Vec<(f64, BatchShare)>,
}

impl Points {
    pub fn new(count: usize, width: i64, device: Device) -> Points {
        let rows = Tensor::zeros([count as i64, width + 2], (Kind::Float, device));
        Points { rows, own_rows: Tensor::zeros([0], (Kind::Int64, device)) }
    }

    pub fn place(&mut self, batch: &Batch, points: &Tensor) {
        let facts = Tensor::stack(&[&batch.targets.labels, &batch.domains], 1).to_kind(Kind::Float);
        let rows = Tensor::cat(&[points, &facts], 1);
        let _ = self.rows.index_copy_(0, &batch.positions, &rows);
        self.own_rows = Tensor::cat(&[&self.own_rows, &batch.positions], 0);
    }

    pub fn compute_losses(self, job: &Job, peers: &dyn Peers) -> Result<BatchLosses> {
        peers.start_all_reduce(&self.rows)?;
        peers.finish()?;
        let batch = GlobalBatch {
            points: self.rows.slice(1, 0, -2, 1),
            labels: self.rows.select(1, -2).to_kind(Kind::Int64),
            domains: self.rows.select(1, -1).to_kind(Kind::Int64),
            own_rows: self.own_rows,
        };
        let mut totals = Vec::new();
        for loss in objective::batch_losses(job) {
            let share = (loss.compute)(job, &batch);
            // A rank's share has a gradient at other ranks' points too, so that is summed as well.
            peers.start_all_reduce(&share.gradient)?;
            peers.start_all_reduce(&share.count.view(1))?;
            peers.start_all_reduce(&share.sum.view(1))?;
            totals.push((loss.weight, share));
        }
        peers.finish()?;
        Ok(BatchLosses { batch, totals })
    }
}

impl BatchLosses {
    /// The gradient of their weighted sum with respect to the points of `batch`.
    pub fn gradient(&self, batch: &Batch) -> Option<Tensor> {
        let weighted = |(weight, total): &(f64, BatchShare)| {
            total.gradient.index_select(0, &batch.positions) / total.count.clamp_min(1) * *weight
        };
        self.totals.iter().map(weighted).reduce(|sum, gradient| sum + gradient)
    }

    /// For each loss, its value and its count, in f64.
    pub fn values_and_counts(&self) -> impl Iterator<Item = Tensor> {
        self.totals.iter().map(|(_, total)| {
            let count = total.count.to_kind(Kind::Double);
            Tensor::stack(&[&total.sum / count.clamp_min(1), count], 0)
        })
    }

    /// This step's statistic for [`model::Network::centres`].
    pub fn class_means(&self) -> Tensor {
        let GlobalBatch { points, labels, .. } = &self.batch;
        let spoof = labels.to_kind(Kind::Float);
        let members = Tensor::stack(&[&(1 - &spoof), &spoof], 0);
        let rows = Tensor::cat(&[points, &spoof.ones_like().unsqueeze(1)], 1);
        members.matmul(&rows).flatten(0, 1) / labels.numel() as f64
    }
}
