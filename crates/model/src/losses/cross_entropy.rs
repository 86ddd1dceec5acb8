//! Cross-entropy on the classifier.

use config::Job;
use tch::Tensor;

use super::interface::Targets;
use crate::outputs::Outputs;

pub fn loss(_: &Job, outputs: &Outputs, targets: &Targets) -> Tensor {
    -outputs.logits().log_softmax(1, None).gather(1, &targets.labels.unsqueeze(1), false).squeeze_dim(1)
}
