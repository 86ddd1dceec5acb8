//! Layers that each feed the next, and the way back through them.
//!
//! The backward pass goes layer by layer under our control, not as one autograd graph. So gradients land directly in
//! the flat buffer, the caller learns which are final and can send them early, and a layer may bring its own backward.

use std::any::Any;
use std::sync::Arc;

use tch::{Kind, Tensor};

use super::gradients::Gradients;
use super::layout::{Layout, Parameter};
use super::pass::{Backward, Pass};

/// A link of a [`Chain`]. It may also use parameters that an earlier layer of its chain declared.
pub trait Layer: Any + Send {
    /// The layer's definition, in libtorch's operators. Autograd gives its backward pass.
    fn forward(&self, input: &Tensor, pass: &Pass) -> Tensor;
}

/// Runs a layer through our own kernels, if it has a form that the pass allows. In a pass that does not record, that
/// form may overwrite its input.
pub type FusedForms = fn(&dyn Layer, &Tensor, &Pass) -> Option<(Tensor, Backward)>;

#[derive(Default)]
pub struct Chain {
    links: Vec<Link>,
}

struct Link {
    layer: Box<dyn Layer>,
    /// The parameters that the layer declared, and the offset at which they start.
    parameters: Arc<[Parameter]>,
    offset: usize,
    /// Whether it has frozen tensors, which the backward pass of a CPU's fused form cannot leave out.
    has_frozen: bool,
}

/// The way back through a [`Chain`].
#[derive(Default)]
pub struct Trail {
    steps: Vec<Step>,
}

struct Step {
    backward: Backward,
    is_fused: bool,
    parameters: Arc<[Parameter]>,
    offset: usize,
}

impl Chain {
    /// Appends the layer that `build` makes, along with the parameters that it declares in the layout.
    pub fn push<L: Layer>(&mut self, layout: &mut Layout, build: impl FnOnce(&mut Layout) -> L) {
        let offset = layout.parameter_count();
        let frozen_count = layout.frozen_count();
        let layer = Box::new(build(layout));
        let has_frozen = layout.frozen_count() > frozen_count;
        self.links.push(Link { layer, parameters: layout.parameters_from(offset).into(), offset, has_frozen });
    }

    /// Each layer with those of its parameters that train.
    pub(crate) fn layers(&self) -> impl Iterator<Item = (&dyn Layer, &[Parameter])> {
        self.links.iter().map(|link| (link.layer.as_ref(), link.parameters.as_ref()))
    }

    pub(crate) fn forward(&self, input: &Tensor, pass: &Pass, fused_forms: FusedForms) -> (Tensor, Trail) {
        let mut value = input.shallow_clone();
        let mut trail = Trail::default();
        // Pixels have no gradient, so the layers from there up to the first trained one need no way back.
        let mut is_before_training = input.kind() == Kind::Uint8;
        for Link { layer, parameters, offset, has_frozen } in &self.links {
            is_before_training &= parameters.is_empty();
            pass.is_before_training.set(is_before_training);
            let may_fuse = !has_frozen || is_before_training || !pass.arithmetic.fused;
            let fused = may_fuse.then(|| fused_forms(layer.as_ref(), &value, pass)).flatten();
            let is_fused = fused.is_some();
            let (output, backward) =
                fused.unwrap_or_else(|| pass.differentiate(&value, |input| layer.forward(input, pass)));
            if pass.records() {
                trail.steps.push(Step { backward, is_fused, parameters: parameters.clone(), offset: *offset });
            }
            value = output;
        }
        pass.is_before_training.set(false);
        (value, trail)
    }
}

impl Trail {
    /// After each layer, tells `written` the offset of that layer's first parameter.
    pub fn backward(self, mut gradient: Tensor, gradients: &Gradients, written: &mut dyn FnMut(usize)) -> Tensor {
        for Step { backward, is_fused, parameters, offset } in self.steps.into_iter().rev() {
            let incoming = gradient.contiguous();
            if !is_fused {
                gradient = backward(incoming, gradients);
                gradients.zero_unwritten(&parameters);
            } else if parameters.iter().any(|parameter| gradients.is_written(parameter)) {
                // A later layer shares a parameter, and a fused form overwrites either all of its own or none.
                gradients.zero_unwritten(&parameters);
                gradient = backward(incoming, &gradients.accumulating());
            } else {
                gradient = backward(incoming, gradients);
            }
            written(offset);
        }
        gradient
    }
}
