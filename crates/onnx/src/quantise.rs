//! Static quantisation to int8, in ONNX's QDQ form: runtimes run an operator in integers if all that it reads and
//! writes passes through `QuantizeLinear` and `DequantizeLinear`.
//!
//! Convolutions, the sums between them, and products of tokens with weights are quantised. The classifier is not.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use crate::graph::{Attribute, Graph, Id, Node, Values};
use crate::runner::Runner;

/// The largest weight. x86 without VNNI adds pairs of products in 16 bits, which larger weights would overflow.
const MAX_WEIGHT: f32 = 64.0;
/// A channel that training has switched off would otherwise get a step so small that its bias overflows.
const MAX_BIAS: f32 = 1e9;

/// The 256 values that an activation can take: `step * (level - zero)`.
#[derive(Clone, Copy)]
struct Levels {
    step: f32,
    zero: u8,
}

/// The same graph in int8. The crops in `pixels` set the range of each activation.
pub fn quantise(graph: &Graph, pixels: &[u8]) -> Result<Graph> {
    let levels = calibrate(graph, &activations_to_round(graph), pixels)?;
    let mut quantised = Graph::new(graph.side);
    let mut new_ids = HashMap::from([(Graph::INPUT, Graph::INPUT)]);
    for id in graph.needed().into_iter().filter(|id| *id != Graph::INPUT) {
        let Some(node) = graph.node(id) else {
            new_ids.insert(id, quantised.add(graph.sources[id.0].clone()));
            continue;
        };
        let mut inputs = Vec::from_iter(node.inputs.iter().map(|input| new_ids[input]));
        if let Some(axis) = channel_axis(graph, node) {
            round_weights(&mut quantised, &mut inputs[1..], axis, levels[&node.inputs[0]].step);
        }
        let result = match levels.get(&id) {
            // A ReLU's levels start at zero, so rounding does its work.
            Some(&levels) if node.operator == "Relu" => round(&mut quantised, inputs[0], levels),
            Some(&levels) => {
                let exact = quantised.apply_with(node.operator, &inputs, &node.attributes);
                round(&mut quantised, exact, levels)
            }
            None => quantised.apply_with(node.operator, &inputs, &node.attributes),
        };
        new_ids.insert(id, result);
    }
    quantised.output = new_ids[&graph.output];
    Ok(quantised)
}

/// The axis of a node's weights along which its output channels run, if the node is to be quantised.
fn channel_axis(graph: &Graph, node: &Node) -> Option<usize> {
    match (node.operator, graph.floats(*node.inputs.get(1)?)?.0) {
        ("Conv", _) => Some(0),
        ("MatMul", [_, outputs]) if *outputs > 1 => Some(1),
        _ => None,
    }
}

fn activations_to_round(graph: &Graph) -> Vec<Id> {
    let nodes = Vec::from_iter(graph.needed().into_iter().filter_map(|id| Some((id, graph.node(id)?))));
    let after_any_relu = |id: Id| {
        let readers = Vec::from_iter(nodes.iter().filter(|(_, node)| node.inputs.contains(&id)));
        match readers[..] {
            [(reader, node)] if node.operator == "Relu" => *reader,
            _ => id,
        }
    };
    let mut rounded = BTreeSet::new();
    for &(id, node) in &nodes {
        let has_weights = channel_axis(graph, node).is_some();
        if has_weights {
            rounded.insert(node.inputs[0]);
        }
        let is_residual = node.operator == "Add" && node.inputs.iter().all(|input| rounded.contains(input));
        if is_residual || has_weights && node.operator == "Conv" {
            rounded.insert(after_any_relu(id));
        }
    }
    rounded.into_iter().collect()
}

/// Each range runs between the means of the small batches' extremes, so that one odd crop does not stretch it.
fn calibrate(graph: &Graph, activations: &[Id], pixels: &[u8]) -> Result<BTreeMap<Id, Levels>> {
    let names = Vec::from_iter(activations.iter().map(|&id| graph.name(id)));
    let mut extremes = vec![Vec::new(); names.len()];
    Runner::new(graph.encode(&[]), graph.side)?.visit(pixels, &names, |position, values| {
        extremes[position].push([f32::min, f32::max].map(|extreme| values.iter().copied().fold(0.0, extreme)));
    })?;
    let levels = |extremes: Vec<[f32; 2]>| {
        let [low, high] = [0, 1].map(|end| extremes.iter().map(|pair| pair[end]).sum::<f32>() / extremes.len() as f32);
        let step = ((high - low) / 255.0).max(1e-8);
        Levels { step, zero: (-low / step).round() as u8 }
    };
    Ok(activations.iter().copied().zip(extremes.into_iter().map(levels)).collect())
}

fn round(graph: &mut Graph, activation: Id, levels: Levels) -> Id {
    let step = graph.scalar(levels.step.into());
    let zero = graph.constant(&[], Values::U8(vec![levels.zero]));
    let rounded = graph.apply("QuantizeLinear", &[activation, step, zero]);
    graph.apply("DequantizeLinear", &[rounded, step, zero])
}

/// Replaces a node's weights, and its bias if it has one. Each output channel has a step of its own.
fn round_weights(graph: &mut Graph, weights_and_bias: &mut [Id], axis: usize, input_step: f32) {
    let (shape, weights) = graph.floats(weights_and_bias[0]).expect("only constant weights are quantised");
    let shape = shape.to_vec();
    let bias = weights_and_bias.get(1).and_then(|&bias| graph.floats(bias)).map(|(_, values)| values.to_vec());
    let channels = shape[axis] as usize;
    let run: usize = shape[axis + 1..].iter().product::<i64>() as usize;
    let channel_of = |position: usize| position / run % channels;

    let mut steps = vec![1e-12f32; channels];
    for (position, weight) in weights.iter().enumerate() {
        steps[channel_of(position)] = steps[channel_of(position)].max(weight.abs() / MAX_WEIGHT);
    }
    for (step, bias) in steps.iter_mut().zip(bias.iter().flatten()) {
        *step = step.max(bias.abs() / input_step / MAX_BIAS);
    }
    let rounded =
        weights.iter().enumerate().map(|(position, weight)| (weight / steps[channel_of(position)]).round() as i8);
    let rounded = Values::I8(rounded.collect());
    weights_and_bias[0] = dequantised(graph, &shape, axis, [rounded, Values::I8(vec![0; channels])], steps.clone());
    if let Some(bias) = bias {
        let steps = Vec::from_iter(steps.iter().map(|step| step * input_step));
        let rounded = Values::I32(bias.iter().zip(&steps).map(|(bias, step)| (bias / step).round() as i32).collect());
        weights_and_bias[1] = dequantised(graph, &shape[..1], 0, [rounded, Values::I32(vec![0; channels])], steps);
    }
}

fn dequantised(graph: &mut Graph, shape: &[i64], axis: usize, [rounded, zeros]: [Values; 2], steps: Vec<f32>) -> Id {
    let per_channel = &shape[axis..=axis];
    let inputs = [
        graph.constant(shape, rounded),
        graph.constant(per_channel, Values::F32(steps)),
        graph.constant(per_channel, zeros),
    ];
    graph.apply_with("DequantizeLinear", &inputs, &[("axis", Attribute::Integer(axis as i64))])
}
