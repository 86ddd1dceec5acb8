//! Distillation: the classifier learns the teacher's odds of spoof, and so also how sure the teacher is.

use config::Job;
use tch::{Reduction, Tensor};

use super::interface::Targets;
use crate::outputs::Outputs;

/// Both models' log odds are divided by this. Otherwise nearly every target would be 0 or 1, like a label.
const TEMPERATURE: f64 = 4.0;
/// A score counts as no nearer than this to 0 or 1.
const LEAST_DOUBT: f64 = 1e-6;

/// The Kullback-Leibler divergence, scaled so that its gradient does not shrink with the temperature.
pub fn loss(_: &Job, outputs: &Outputs, targets: &Targets) -> Tensor {
    let scores = targets.teacher_scores.as_ref().expect("a job that distils has a teacher");
    let taught = scores.logit(LEAST_DOUBT) / TEMPERATURE;
    let learnt = (outputs.logits().select(1, 1) - outputs.logits().select(1, 0)) / TEMPERATURE;
    let cross_entropy = |log_odds: &Tensor| {
        log_odds.binary_cross_entropy_with_logits::<Tensor>(&taught.sigmoid(), None, None, Reduction::None)
    };
    (cross_entropy(&learnt) - cross_entropy(&taught)) * TEMPERATURE.powi(2)
}
