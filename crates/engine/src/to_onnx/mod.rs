//! A trained network as an ONNX graph. No network is defined here: we record the operators that its plain forward pass
//! calls, and translate each. A layer that uses a new operator needs a line in `operators.rs`.

mod builder;
mod operators;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use config::Job;
use model::weights::{self, Expect};
use model::{Arithmetic, Network, Pass};
use tch::{Device, Kind, Tensor};
use torch_ext::trace::{Call, Operand, identity, trace};

use self::builder::Builder;

/// In a shape, an axis whose length depends on the number of images.
const BATCH: i64 = -1;

/// The graph from crops to the scores that a [`crate::Scorer`] gives in fp32.
pub fn to_onnx(job: &Job, safetensors: &[u8]) -> Result<onnx::Graph> {
    torch_ext::catch(|| {
        let network = Network::for_scoring(job, false);
        let weights = weights::read(&network.layout, safetensors, Expect::Everything)?;
        let pass = Pass::new(&network.layout, &weights, Arithmetic::plain(Kind::Float), None);
        let side = job.model.side() as i64;
        let record = |images: i64| {
            let crops = Tensor::zeros([images, side, side, 3], (Kind::Uint8, Device::Cpu));
            let score = || network.scores(&network.forward(&crops, &pass, network.score_needs_maps()).0, &pass);
            let (scores, calls) = trace(score)?;
            anyhow::Ok((depending_on(&crops, calls), crops, scores))
        };
        // The axes that count images are those whose lengths differ between two batches.
        let other_sizes = Vec::from_iter(tensors(&record(3)?.0).map(Tensor::size));
        let (calls, crops, scores) = record(2)?;
        ensure!(tensors(&calls).count() == other_sizes.len(), "the network's operators depend on the number of images");
        let shape = |(tensor, other): (&Tensor, Vec<i64>)| {
            let lengths =
                tensor.size().into_iter().zip(other).map(|(ours, other)| if ours == other { ours } else { BATCH });
            (identity(tensor), lengths.collect())
        };
        let shapes: HashMap<usize, Vec<i64>> = tensors(&calls).zip(other_sizes).map(shape).collect();

        let mut builder = Builder::new(&crops, shapes);
        for call in &calls {
            builder.translate(call).with_context(|| format!("cannot write {} as ONNX", call.name))?;
        }
        builder.finish(&scores)
    })
}

/// The calls that read `input`, or a result of such a call. All that the others give is constant.
fn depending_on(input: &Tensor, mut calls: Vec<Call>) -> Vec<Call> {
    let mut dependent = HashSet::from([identity(input)]);
    calls.retain(|call| {
        let depends = tensors_in(&call.arguments).any(|tensor| dependent.contains(&identity(tensor)));
        if depends {
            dependent.extend(tensors_in(&call.results).map(identity));
        }
        depends
    });
    calls
}

fn tensors(calls: &[Call]) -> impl Iterator<Item = &Tensor> {
    calls.iter().flat_map(|call| tensors_in(&call.arguments).chain(tensors_in(&call.results)))
}

fn tensors_in(operands: &[Operand]) -> impl Iterator<Item = &Tensor> {
    operands.iter().flat_map(|operand| &operand.tensors)
}
