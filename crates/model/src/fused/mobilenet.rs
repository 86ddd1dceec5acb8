//! MobileNet's block on either device, given that device's form of a unit.

use tch::Tensor;

use crate::encoders::mobilenet::layers::{Block, Unit};
use crate::nn::{Backward, Gradients, Pass};

pub fn block(
    layer: &Block,
    input: &Tensor,
    pass: &Pass,
    run_unit: fn(&Unit, &Tensor, &Pass) -> (Tensor, Backward),
) -> (Tensor, Backward) {
    let mut output = input.shallow_clone();
    let mut ways_back = Vec::new();
    for unit in &layer.units {
        let (next, backward) = run_unit(unit, &output, pass);
        output = next;
        ways_back.push(backward);
    }
    let through_units = move |gradient: Tensor, to: &Gradients| {
        ways_back.into_iter().rev().fold(gradient, |gradient, backward| backward(gradient.contiguous(), to))
    };
    let Some(drop_path) = layer.drop_path else { return (output, Box::new(through_units)) };
    let factors = pass.mask(drop_path).map(|factors| factors.to_kind(input.kind()).view([-1, 1, 1, 1]));
    let backward = move |mut gradient: Tensor, to: &Gradients| {
        gradient += through_units(&gradient * factors.expect("only training has a backward pass"), to);
        gradient
    };
    (pass.add_branch(input, &output, drop_path), Box::new(backward))
}
