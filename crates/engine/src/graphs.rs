//! CUDA graphs, since a small batch is bound by kernel launches. On a lone trainer they run the decoders side by side.
//!
//! Collectives stay outside the graphs, where they can be aborted: one graph is the forward pass, and the backward pass
//! is cut wherever a bucket of gradients becomes final. None of this is trusted until it has matched the plain step.
//! It starts the same sums as that step, so a rank can fall back on its own.

use anyhow::{Context, Result, ensure};
use model::{Arithmetic, GradientMode};
use tch::Tensor;
use torch_ext::cuda::{Graph, Stream, release_cached_memory};

use crate::batch::Batch;
use crate::exchange::BUCKET;
use crate::learner::{Backward, Forward, Learner};
use crate::sample::Sample;

/// Both steps run the same kernels, so they differ only in the order of some sums.
const TOLERANCE: f64 = 0.02;

/// The capture of a graph broke off. CUDA's streams and libtorch's allocator may still take it for under way.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CaptureFailed;

impl std::fmt::Display for CaptureFailed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the capture of a CUDA graph failed")
    }
}

/// What a set of graphs is captured for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Shape {
    pub lanes: usize,
    /// With peers the decoders run in turn, so that each layer's gradients can leave as soon as they are written.
    pub is_alone: bool,
}

/// One pass, with the tensors that its graphs read and write.
pub(crate) struct Graphs {
    pub shape: Shape,
    batch: Batch,
    forward: Graph,
    points: Option<Tensor>,
    statistics: Tensor,
    point_gradient: Option<Tensor>,
    /// Each with the offset from which it leaves the gradients written.
    backward: Vec<(Graph, usize)>,
    shares: Tensor,
}

impl Graphs {
    /// Captures on one batch and compares on another, which shows any input that the capture froze.
    ///
    /// The plain pass, the warm-up and the capture cannot reuse each other's memory, so each starts by releasing it.
    pub fn checked(learner: &Learner, shape: Shape) -> Result<Graphs> {
        let device = learner.device;
        let captured_on = Sample::new(learner, shape.lanes, 0)?;
        let compared_on = Sample::new(learner, shape.lanes, 1)?;
        let compared_batch = compared_on.batch(learner)?;
        release_cached_memory(device);
        let expected = compared_on
            .results(learner, learner.forward(&compared_batch, learner.arithmetic, Some(GradientMode::Overwrite)));

        let batch = captured_on.batch(learner)?;
        let arithmetic = Arithmetic { side_by_side: shape.is_alone, ..learner.arithmetic };
        let warm_up_and_capture = || {
            // cuDNN's search for kernels and cuBLAS's workspace for each stream cannot happen during a capture.
            release_cached_memory(device);
            captured_on.results(learner, learner.forward(&batch, arithmetic, Some(GradientMode::Overwrite)));
            release_cached_memory(device);
            torch_ext::catch(|| Ok(Graphs::capture(learner, shape, arithmetic, batch))).context(CaptureFailed)
        };
        let graphs = Stream::Capture.queue_after(device, warm_up_and_capture).0?;

        let _ = learner.gradients.shallow_clone().fill_(f64::NAN);
        for (ours, plain) in compared_on.results(learner, graphs.forward(&compared_batch)).iter().zip(&expected) {
            let [error, size] = [&(ours - plain), plain].map(|values| values.norm().double_value(&[]));
            // Weights that have diverged are the trainer's to report.
            ensure!(error <= TOLERANCE * size || !size.is_finite(), "a result of size {size:e} is off by {error:e}");
        }
        Ok(graphs)
    }

    fn capture(learner: &Learner, shape: Shape, arithmetic: Arithmetic, batch: Batch) -> Graphs {
        let mut forward = Graph::begin(None);
        let Forward { points, statistics, backward: run_backward } =
            learner.forward(&batch, arithmetic, Some(GradientMode::Overwrite));
        forward.end();

        let point_gradient = points.as_ref().map(Tensor::zeros_like);
        let mut backward = vec![(Graph::begin(Some(&forward)), 0)];
        let mut unsent = learner.gradients.numel().div_ceil(BUCKET);
        let mut cut = |offset: usize| {
            if offset > 0 && offset.div_ceil(BUCKET) < unsent {
                unsent = offset.div_ceil(BUCKET);
                let last = backward.last_mut().expect("there is one from the start");
                last.0.end();
                last.1 = offset;
                backward.push((Graph::begin(Some(&forward)), 0));
            }
        };
        let shares = run_backward(Backward {
            point_gradient: point_gradient.as_ref().map(Tensor::shallow_clone),
            written: &mut cut,
        });
        backward.last_mut().expect("there is one from the start").0.end();
        Graphs { shape, batch, forward, points, statistics, point_gradient, backward, shares }
    }

    pub fn forward(&self, batch: &Batch) -> Forward<'_> {
        let own = &self.batch;
        let inputs =
            [(&own.pixels, &batch.pixels), (&own.targets.labels, &batch.targets.labels), (&own.masks, &batch.masks)];
        let teacher_scores = own.targets.teacher_scores.iter().zip(&batch.targets.teacher_scores);
        for (place, value) in inputs.into_iter().chain(teacher_scores) {
            place.shallow_clone().copy_(value);
        }
        self.forward.replay();
        Forward {
            points: self.points.as_ref().map(Tensor::shallow_clone),
            statistics: self.statistics.shallow_clone(),
            backward: Box::new(|Backward { point_gradient, written }| {
                self.point_gradient
                    .iter()
                    .zip(point_gradient)
                    .for_each(|(place, value)| place.shallow_clone().copy_(&value));
                for (graph, offset) in &self.backward {
                    graph.replay();
                    written(*offset);
                }
                self.shares.shallow_clone()
            }),
        }
    }
}
