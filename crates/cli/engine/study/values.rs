//! Reads a study file's values leniently, such as a quoted seed, and words its errors for the file's author.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A seed, with or without quotes.
struct Seed(u64);

/// Text, which YAML reads as a number if it looks like one.
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<Input: Deserializer<'de>>(input: Input) -> Result<Text, Input::Error> {
        match Value::deserialize(input)? {
            Value::String(text) => Ok(Text(text)),
            Value::Null => Ok(Text(String::new())),
            Value::Array(_) | Value::Object(_) => Err(Error::custom(
                "this must be text; put quotes around text that has a colon or starts with a bracket",
            )),
            other => Ok(Text(other.to_string())),
        }
    }
}

impl<'de> Deserialize<'de> for Seed {
    fn deserialize<Input: Deserializer<'de>>(input: Input) -> Result<Seed, Input::Error> {
        let value = Value::deserialize(input)?;
        let seed = value.as_u64().or_else(|| value.as_str()?.trim().parse().ok());
        let advice = || Error::custom(format!("{value} is not a whole number from 0 up; write `seeds: [0, 1, 2]`"));
        seed.map(Seed).ok_or_else(advice)
    }
}

pub fn text<'de, Input: Deserializer<'de>, Field: From<String>>(input: Input) -> Result<Field, Input::Error> {
    Ok(Text::deserialize(input)?.0.into())
}

pub fn texts<'de, Input: Deserializer<'de>>(input: Input) -> Result<Vec<String>, Input::Error> {
    Ok(list(input)?.into_iter().map(|Text(text)| text).collect())
}

pub fn seeds<'de, Input: Deserializer<'de>>(input: Input) -> Result<Vec<u64>, Input::Error> {
    Ok(list(input)?.into_iter().map(|Seed(seed)| seed).collect())
}

pub fn flag<'de, Input: Deserializer<'de>>(input: Input) -> Result<bool, Input::Error> {
    match Text::deserialize(input)?.0.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        other => Err(Error::custom(format!("`{other}` is neither true nor false"))),
    }
}

/// One value or a list of them.
pub fn list<'de, Input: Deserializer<'de>, Item: DeserializeOwned>(input: Input) -> Result<Vec<Item>, Input::Error> {
    let values = match Value::deserialize(input)? {
        Value::Array(values) => values,
        one => vec![one],
    };
    values.into_iter().map(|value| Item::deserialize(value).map_err(Error::custom)).collect()
}

/// Drops the keys of a mapping that have nothing after their colon, which are as good as absent.
pub fn drop_empty(mapping: &mut Value) {
    if let Some(mapping) = mapping.as_object_mut() {
        mapping.retain(|_, value| !value.is_null());
    }
}
