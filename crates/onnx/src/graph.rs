//! A model in memory: a list of values, each of which follows those that it is computed from.

/// A value's place in its graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub(crate) usize);

pub struct Graph {
    /// The side of a crop.
    pub(crate) side: usize,
    pub(crate) sources: Vec<Source>,
    pub output: Id,
}

#[derive(Clone)]
pub(crate) enum Source {
    Input,
    Constant(Constant),
    Node(Node),
}

/// One of the operators of ONNX's operator set 17, with a single result.
#[derive(Clone)]
pub struct Node {
    pub operator: &'static str,
    pub inputs: Vec<Id>,
    pub attributes: Vec<(&'static str, Attribute)>,
}

#[derive(Clone)]
pub enum Attribute {
    Integer(i64),
    Integers(Vec<i64>),
    Float(f32),
}

#[derive(Clone)]
pub struct Constant {
    pub shape: Vec<i64>,
    pub values: Values,
}

#[derive(Clone)]
pub enum Values {
    F32(Vec<f32>),
    I64(Vec<i64>),
    I32(Vec<i32>),
    I8(Vec<i8>),
    U8(Vec<u8>),
}

impl Graph {
    pub const INPUT: Id = Id(0);

    pub fn new(side: usize) -> Graph {
        Graph { side, sources: vec![Source::Input], output: Graph::INPUT }
    }

    pub fn constant(&mut self, shape: &[i64], values: Values) -> Id {
        self.add(Source::Constant(Constant { shape: shape.to_vec(), values }))
    }

    pub fn scalar(&mut self, value: f64) -> Id {
        self.constant(&[], Values::F32(vec![value as f32]))
    }

    pub fn integers(&mut self, values: &[i64]) -> Id {
        self.constant(&[values.len() as i64], Values::I64(values.to_vec()))
    }

    pub fn apply(&mut self, operator: &'static str, inputs: &[Id]) -> Id {
        self.apply_with(operator, inputs, &[])
    }

    pub fn apply_with(
        &mut self,
        operator: &'static str,
        inputs: &[Id],
        attributes: &[(&'static str, Attribute)],
    ) -> Id {
        self.add(Source::Node(Node { operator, inputs: inputs.to_vec(), attributes: attributes.to_vec() }))
    }

    /// The operator that computes a value, if one does.
    pub fn node(&self, id: Id) -> Option<&Node> {
        if let Source::Node(node) = &self.sources[id.0] { Some(node) } else { None }
    }

    /// The shape and the numbers of a value, if it is a constant in f32.
    pub fn floats(&self, id: Id) -> Option<(&[i64], &[f32])> {
        match &self.sources[id.0] {
            Source::Constant(Constant { shape, values: Values::F32(values) }) => Some((shape, values)),
            _ => None,
        }
    }

    pub(crate) fn add(&mut self, source: Source) -> Id {
        self.sources.push(source);
        Id(self.sources.len() - 1)
    }

    /// The values that the output depends on, in order.
    pub(crate) fn needed(&self) -> Vec<Id> {
        let mut is_needed = vec![false; self.sources.len()];
        is_needed[self.output.0] = true;
        for id in (0..self.sources.len()).rev().map(Id) {
            if let Some(node) = self.node(id).filter(|_| is_needed[id.0]) {
                node.inputs.iter().for_each(|input| is_needed[input.0] = true);
            }
        }
        (0..self.sources.len()).filter(|&place| is_needed[place]).map(Id).collect()
    }

    /// What the file calls a value.
    pub(crate) fn name(&self, id: Id) -> String {
        match id {
            Graph::INPUT => crate::INPUT.to_owned(),
            _ if id == self.output => crate::OUTPUT.to_owned(),
            Id(place) => format!("v{place}"),
        }
    }
}
