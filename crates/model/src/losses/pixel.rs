//! Smooth L1 between every pixel of the clue maps and the label.

use config::{Job, Routing};
use tch::{Kind, Reduction, Tensor};

use super::interface::Targets;
use crate::outputs::Outputs;

pub fn loss(job: &Job, outputs: &Outputs, targets: &Targets) -> Tensor {
    let labels = &targets.labels;
    let ideal = labels.to_kind(Kind::Float).unsqueeze(1);
    let of_map = |map: &Tensor| {
        let pixels = map.flatten(1, -1);
        pixels.smooth_l1_loss(&ideal.expand_as(&pixels), Reduction::None, 1.0).mean_dim(1, false, None)
    };
    let by_decoder = Tensor::stack(&outputs.maps.iter().map(of_map).collect::<Vec<_>>(), 1);
    match job.model.routing {
        Routing::Both => by_decoder.mean_dim(1, false, None),
        Routing::ByLabel => by_decoder.gather(1, &labels.unsqueeze(1), false).squeeze_dim(1),
    }
}
