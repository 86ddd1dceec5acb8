//! A graph as a file. The messages are the fields that we use of ONNX's `onnx.proto`.

use prost::Message;

use crate::graph::{Attribute, Constant, Graph, Id, Source, Values};

/// The first with LayerNormalization. onnxruntime has run it since 1.13.
const OPERATOR_SET: i64 = 17;
const FORMAT_VERSION: i64 = 8;

// ONNX's numbers for the types of elements.
const F32: i32 = 1;
const U8: i32 = 2;
const I8: i32 = 3;
const I32: i32 = 6;
const I64: i32 = 7;

impl Attribute {
    /// For the `to` of a `Cast`.
    pub const F32: Attribute = Attribute::Integer(F32 as i64);
}

impl Graph {
    /// An ONNX file, without the values that the output does not depend on.
    pub fn encode(&self, metadata: &[(&str, String)]) -> Vec<u8> {
        let side = self.side as i64;
        let mut graph = GraphProto {
            name: "cluemap".into(),
            input: vec![per_image(crate::INPUT, U8, &[side, side, 3])],
            output: vec![per_image(crate::OUTPUT, F32, &[])],
            ..GraphProto::default()
        };
        for id in self.needed() {
            match &self.sources[id.0] {
                Source::Input => {}
                Source::Constant(constant) => graph.initializer.push(tensor(self.name(id), constant)),
                Source::Node(node) => graph.node.push(NodeProto {
                    input: node.inputs.iter().map(|&input: &Id| self.name(input)).collect(),
                    output: vec![self.name(id)],
                    name: format!("{}_{}", node.operator, id.0),
                    op_type: node.operator.into(),
                    attribute: node.attributes.iter().map(attribute).collect(),
                }),
            }
        }
        let entry = |(key, value): &(&str, String)| Entry { key: key.to_string(), value: value.clone() };
        let model = ModelProto {
            ir_version: FORMAT_VERSION,
            producer_name: "cluemap".into(),
            graph: Some(graph),
            opset_import: vec![OperatorSet { domain: Some(String::new()), version: OPERATOR_SET }],
            metadata_props: metadata.iter().map(entry).collect(),
        };
        model.encode_to_vec()
    }
}

/// A tensor whose first axis counts the images.
fn per_image(name: &str, elem_type: i32, further_axes: &[i64]) -> ValueInfo {
    let mut dim = vec![Dimension { dim_value: None, dim_param: Some("images".into()) }];
    dim.extend(further_axes.iter().map(|&length| Dimension { dim_value: Some(length), dim_param: None }));
    let tensor_type = Some(TensorType { elem_type, shape: Some(Shape { dim }) });
    ValueInfo { name: name.into(), value_type: Some(ValueType { tensor_type }) }
}

fn tensor(name: String, constant: &Constant) -> TensorProto {
    let (data_type, bytes): (i32, &[u8]) = match &constant.values {
        Values::F32(values) => (F32, bytemuck::cast_slice(values)),
        Values::I64(values) => (I64, bytemuck::cast_slice(values)),
        Values::I32(values) => (I32, bytemuck::cast_slice(values)),
        Values::I8(values) => (I8, bytemuck::cast_slice(values)),
        Values::U8(values) => (U8, values),
    };
    TensorProto { dims: constant.shape.clone(), data_type, name, raw_data: bytes.to_vec() }
}

fn attribute((name, value): &(&str, Attribute)) -> AttributeProto {
    let named = AttributeProto { name: name.to_string(), ..AttributeProto::default() };
    match value {
        Attribute::Float(value) => AttributeProto { kind: 1, f: Some(*value), ..named },
        Attribute::Integer(value) => AttributeProto { kind: 2, i: Some(*value), ..named },
        Attribute::Integers(values) => AttributeProto { kind: 7, ints: values.clone(), ..named },
    }
}

#[derive(Message)]
struct ModelProto {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(string, tag = "2")]
    producer_name: String,
    #[prost(message, optional, tag = "7")]
    graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "8")]
    opset_import: Vec<OperatorSet>,
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<Entry>,
}

#[derive(Message)]
struct OperatorSet {
    #[prost(string, optional, tag = "1")]
    domain: Option<String>,
    #[prost(int64, tag = "2")]
    version: i64,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    node: Vec<NodeProto>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    output: Vec<ValueInfo>,
}

#[derive(Message)]
struct NodeProto {
    #[prost(string, repeated, tag = "1")]
    input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    output: Vec<String>,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    op_type: String,
    #[prost(message, repeated, tag = "5")]
    attribute: Vec<AttributeProto>,
}

#[derive(Message)]
struct AttributeProto {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(float, optional, tag = "2")]
    f: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    i: Option<i64>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    ints: Vec<i64>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

#[derive(Message)]
struct TensorProto {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    data_type: i32,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(bytes = "vec", tag = "9")]
    raw_data: Vec<u8>,
}

#[derive(Message)]
struct ValueInfo {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    value_type: Option<ValueType>,
}

#[derive(Message)]
struct ValueType {
    #[prost(message, optional, tag = "1")]
    tensor_type: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    elem_type: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    dim: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, optional, tag = "1")]
    dim_value: Option<i64>,
    #[prost(string, optional, tag = "2")]
    dim_param: Option<String>,
}
