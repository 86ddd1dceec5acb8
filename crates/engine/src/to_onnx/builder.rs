//! The graph under construction, and where each traced tensor is in it.
//!
//! Our feature maps have their channels last, and ONNX's convolutions take them first. So a transposition is only noted,
//! and is written when an operator needs another order. Those between two convolutions then cancel.

use std::collections::HashMap;

use anyhow::Result;
use onnx::{Attribute, Graph, Id, Values};
use tch::{Kind, Tensor};
use torch_ext::trace::identity;

use super::BATCH;

/// A traced tensor in the graph.
#[derive(Clone)]
pub struct Placed {
    pub id: Id,
    /// For each axis of the graph's value, the tensor's axis that it holds.
    pub order: Vec<usize>,
}

impl Placed {
    pub fn in_order(id: Id, rank: usize) -> Placed {
        Placed { id, order: (0..rank).collect() }
    }

    /// The axis of the graph's value that holds one of the tensor's.
    pub fn axis_of(&self, axis: usize) -> i64 {
        self.order.iter().position(|held| *held == axis).expect("the tensor has that axis") as i64
    }
}

pub struct Builder {
    pub graph: Graph,
    /// Both maps are by a tensor's identity.
    placed: HashMap<usize, Placed>,
    shapes: HashMap<usize, Vec<i64>>,
}

impl Builder {
    pub fn new(crops: &Tensor, shapes: HashMap<usize, Vec<i64>>) -> Builder {
        let placed = HashMap::from([(identity(crops), Placed::in_order(Graph::INPUT, crops.dim()))]);
        Builder { graph: Graph::new(crops.size()[1] as usize), placed, shapes }
    }

    pub fn finish(mut self, scores: &Tensor) -> Result<Graph> {
        self.graph.output = self.value(scores)?;
        Ok(self.graph)
    }

    /// With [`BATCH`] for an axis that counts images.
    pub fn shape(&self, tensor: &Tensor) -> Vec<i64> {
        self.shapes.get(&identity(tensor)).cloned().unwrap_or_else(|| tensor.size())
    }

    /// `None` for a constant.
    pub fn find(&self, tensor: &Tensor) -> Option<Placed> {
        self.placed.get(&identity(tensor)).cloned()
    }

    pub fn place(&mut self, tensor: &Tensor, placed: Placed) {
        self.placed.insert(identity(tensor), placed);
    }

    /// A tensor with its axes in its own order.
    pub fn value(&mut self, tensor: &Tensor) -> Result<Id> {
        self.arranged(tensor, &Vec::from_iter(0..tensor.dim()))
    }

    /// A tensor with its axes in `order`. If it has fewer, it gets more as in broadcasting.
    pub fn arranged(&mut self, tensor: &Tensor, order: &[usize]) -> Result<Id> {
        let padded = [vec![1; order.len() - tensor.dim()], self.shape(tensor)].concat();
        let mut placed = match self.find(tensor) {
            Some(placed) => placed,
            None => return self.arranged_constant(tensor, order),
        };
        if tensor.dim() < order.len() {
            let value = self.value(tensor)?;
            placed = self.reshape(value, &padded);
        }
        if placed.order == order {
            return Ok(placed.id);
        }
        let permutation = Attribute::Integers(order.iter().map(|&axis| placed.axis_of(axis)).collect());
        Ok(self.graph.apply_with("Transpose", &[placed.id], &[("perm", permutation)]))
    }

    /// A constant that is repeated for each image is stored once, and left to broadcasting.
    fn arranged_constant(&mut self, tensor: &Tensor, order: &[usize]) -> Result<Id> {
        let mut once = tensor.shallow_clone();
        if let Some(axis) = self.shape(tensor).iter().position(|length| *length == BATCH) {
            once = once.narrow(axis as i64, 0, 1);
        }
        if order.is_sorted() {
            return self.constant(&once);
        }
        let padded = [vec![1; order.len() - once.dim()], once.size()].concat();
        self.constant(&once.reshape(padded).permute(Vec::from_iter(order.iter().map(|&axis| axis as i64))))
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Result<Id> {
        let flat = tensor.reshape(-1);
        let values =
            if tensor.kind() == Kind::Int64 { Values::I64(flat.try_into()?) } else { Values::F32(flat.try_into()?) };
        Ok(self.graph.constant(&tensor.size(), values))
    }

    pub fn reshape(&mut self, mut id: Id, shape: &[i64]) -> Placed {
        if let Some(earlier) = self.graph.node(id).filter(|node| node.operator == "Reshape") {
            id = earlier.inputs[0];
        }
        let lengths = self.graph.integers(shape);
        Placed::in_order(self.graph.apply("Reshape", &[id, lengths]), shape.len())
    }

    /// The start, the end and the step of `range` select along an axis of the graph's value.
    pub fn slice(&mut self, id: Id, axis: i64, [start, end, step]: [i64; 3]) -> Id {
        let [start, end, axis, step] = [start, end, axis, step].map(|number| self.graph.integers(&[number]));
        self.graph.apply("Slice", &[id, start, end, axis, step])
    }

    /// Repeats a value whose first axis has length 1 for each image.
    pub fn for_each_image(&mut self, id: Id, rank: usize) -> Id {
        let input_shape = self.graph.apply("Shape", &[Graph::INPUT]);
        let lengths = [self.slice(input_shape, 0, [0, 1, 1]), self.graph.integers(&vec![1; rank - 1])];
        let shape = self.graph.apply_with("Concat", &lengths, &[("axis", Attribute::Integer(0))]);
        self.graph.apply("Expand", &[id, shape])
    }
}
