//! Where a backward pass puts the parameters' gradients.

use std::cell::RefCell;
use std::collections::HashSet;

use tch::Tensor;

use super::layout::Parameter;

/// What a backward pass does with the gradients that an earlier one left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GradientMode {
    /// So nothing needs zeroing first.
    Overwrite,
    Accumulate,
}

/// The flat gradients, during one backward pass.
pub struct Gradients<'a> {
    pub(crate) flat: &'a Tensor,
    pub(crate) accumulate: bool,
    /// The offsets of the parameters that [`Gradients::write`] has overwritten.
    written: RefCell<HashSet<usize>>,
}

impl<'a> Gradients<'a> {
    pub fn new(flat: &'a Tensor, mode: GradientMode) -> Gradients<'a> {
        Gradients { flat, accumulate: mode == GradientMode::Accumulate, written: RefCell::default() }
    }

    /// The same buffer, for gradients that add to what it holds.
    pub(crate) fn accumulating(&self) -> Gradients<'a> {
        Gradients::new(self.flat, GradientMode::Accumulate)
    }

    /// A parameter that is used in several places gets the sum of their gradients. A frozen one has none.
    pub(crate) fn write(&self, parameter: &Parameter, gradient: &Tensor) {
        if parameter.is_frozen {
            return;
        }
        let mut place = parameter.within(self.flat);
        if self.claim(parameter) { place.copy_(gradient) } else { place += gradient }
    }

    pub(crate) fn is_written(&self, parameter: &Parameter) -> bool {
        self.written.borrow().contains(&parameter.offset)
    }

    /// A parameter that nothing used would otherwise keep the gradient of an earlier step.
    pub(crate) fn zero_unwritten(&self, parameters: &[Parameter]) {
        for parameter in parameters.iter().filter(|parameter| self.claim(parameter)) {
            let _ = parameter.within(self.flat).zero_();
        }
    }

    /// Whether the caller is the first in this pass to write the parameter, and so must overwrite it.
    fn claim(&self, parameter: &Parameter) -> bool {
        !self.accumulate && self.written.borrow_mut().insert(parameter.offset)
    }
}
