//! The fields that we use of TensorBoard's event.proto and summary.proto, and of its HParams plug-in.

use std::collections::BTreeMap;

use config::Job;
use prost::Message;

pub const SESSION_START: i32 = 1;

#[derive(Message)]
pub struct Event {
    #[prost(double, tag = "1")]
    pub wall_time: f64,
    #[prost(uint64, tag = "2")]
    pub step: u64,
    #[prost(string, optional, tag = "3")]
    pub file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    pub summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    pub session_log: Option<SessionLog>,
}

#[derive(Message)]
pub struct Summary {
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<Value>,
}

#[derive(Message)]
pub struct Value {
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(float, optional, tag = "2")]
    pub simple_value: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
    #[prost(message, optional, tag = "9")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
pub struct SessionLog {
    #[prost(int32, tag = "1")]
    pub status: i32,
}

impl Value {
    pub fn scalar(tag: String, value: f64) -> Value {
        Value { tag, simple_value: Some(value as f32), ..Value::default() }
    }

    /// Each of a job's settings that is set, as a hyper-parameter.
    pub fn settings(job: &Job) -> Value {
        let setting = |(key, value): (String, serde_json::Value)| {
            let is_text = !value.is_number() && !value.is_boolean();
            let text = is_text.then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            (key, Setting { number: value.as_f64(), text, flag: value.as_bool() })
        };
        let hparams = job.settings().into_iter().filter(|(_, value)| !value.is_null()).map(setting).collect();
        let content = HParams { session_start_info: Some(SessionStart { hparams }) }.encode_to_vec();
        Value {
            tag: "_hparams_/session_start_info".into(),
            simple_value: None,
            // Readers skip a value that has no data, so it gets a single zero.
            tensor: Some(Tensor { dtype: 1, float_val: vec![0.0] }),
            metadata: Some(Metadata { plugin_data: Some(PluginData { plugin_name: "hparams".into(), content }) }),
        }
    }
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(float, repeated, tag = "5")]
    float_val: Vec<f32>,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, optional, tag = "1")]
    plugin_data: Option<PluginData>,
}

#[derive(Message)]
struct PluginData {
    #[prost(string, tag = "1")]
    plugin_name: String,
    #[prost(bytes = "vec", tag = "2")]
    content: Vec<u8>,
}

#[derive(Message)]
struct HParams {
    #[prost(message, optional, tag = "3")]
    session_start_info: Option<SessionStart>,
}

#[derive(Message)]
struct SessionStart {
    #[prost(btree_map = "string, message", tag = "1")]
    hparams: BTreeMap<String, Setting>,
}

#[derive(PartialEq, Message)]
struct Setting {
    #[prost(double, optional, tag = "2")]
    number: Option<f64>,
    #[prost(string, optional, tag = "3")]
    text: Option<String>,
    #[prost(bool, optional, tag = "4")]
    flag: Option<bool>,
}
