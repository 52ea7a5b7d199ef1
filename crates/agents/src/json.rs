//! Reading the vendors' JSON, where a missing field is a change of protocol.

use std::fmt;
use std::path::PathBuf;

use askup_terms::{Fields, Input};
use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Error;

/// Parses JSON as JavaScript writes it: half of a surrogate pair, left by cutting a string, becomes U+FFFD. That is
/// also what the vendor's program would hand to a file or a shell.
pub fn parse(text: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(text).or_else(|_| serde_json::from_slice(&askup_text::replace_lone_surrogates(text)))
}

/// As [`parse`], but the value at each of `raw_paths` becomes a string that holds its JSON text, so that bulk data is
/// neither decoded nor encoded again. A path is a list of keys joined by dots, and passes through arrays.
pub fn parse_with_raw(text: &[u8], raw_paths: &[&str]) -> serde_json::Result<Value> {
    let text = askup_text::replace_lone_surrogates(text);
    let mut deserializer = serde_json::Deserializer::from_slice(&text);
    let value = RawPaths(raw_paths).deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

/// Decodes a value that [`parse_with_raw`] left as text. A missing one is null.
pub fn decode_raw(raw: &Value) -> Value {
    raw.as_str().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Returns the object `fields`, which must not be empty, with `raw_fields` from [`parse_with_raw`] added.
pub fn create_input(fields: &Value, raw_fields: &[(&str, &Value)]) -> Input {
    let fields = fields.to_string();
    let members = raw_fields.iter().flat_map(|(key, raw)| [",\"", key, "\":", raw.as_str().unwrap_or("null")]);
    let parts = fields.strip_suffix('}').into_iter().chain(members).chain(["}"]);
    Input::from_json_text(&Vec::from_iter(parts).concat())
}

/// What remains of each raw path at the current depth.
#[derive(Clone, Copy)]
struct RawPaths<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for RawPaths<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.0.is_empty() { Value::deserialize(deserializer) } else { deserializer.deserialize_any(self) }
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for RawPaths<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| sequence.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Fields::new();
        while let Some(key) = map.next_key::<String>()? {
            let value = if self.0.contains(&key.as_str()) {
                map.next_value::<&RawValue>()?.get().into()
            } else {
                let inner = self.0.iter().filter_map(|path| path.strip_prefix(&key)?.strip_prefix('.'));
                map.next_value_seed(RawPaths(&Vec::from_iter(inner)))?
            };
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}

pub trait Json {
    fn text(&self, key: &str) -> Result<&str, Error>;
    /// An absolute path.
    fn path(&self, key: &str) -> Result<PathBuf, Error>;
    /// Takes an object out.
    fn take_fields(&mut self, key: &str) -> Result<Fields, Error>;
    /// An object that [`parse_with_raw`] left as text.
    fn raw_input(&self, key: &str) -> Result<Input, Error>;
    /// Takes any value out; a missing one is null.
    fn take_key(&mut self, key: &str) -> Value;
    /// The items of an array; a missing one has none.
    fn items(&self, key: &str) -> &[Value];
    /// A count; a missing one is zero.
    fn count(&self, key: &str) -> u64;
}

impl Json for Value {
    fn text(&self, key: &str) -> Result<&str, Error> {
        self[key].as_str().ok_or_else(|| missing("text", key))
    }

    fn path(&self, key: &str) -> Result<PathBuf, Error> {
        Some(PathBuf::from(self.text(key)?))
            .filter(|path| path.is_absolute())
            .ok_or_else(|| missing("absolute path", key))
    }

    fn take_fields(&mut self, key: &str) -> Result<Fields, Error> {
        match self.take_key(key) {
            Self::Object(fields) => Ok(fields),
            _ => Err(missing("object", key)),
        }
    }

    fn raw_input(&self, key: &str) -> Result<Input, Error> {
        let json = self[key].as_str().filter(|json| json.starts_with('{'));
        json.map(Input::from_json_text).ok_or_else(|| missing("object", key))
    }

    fn take_key(&mut self, key: &str) -> Value {
        self.get_mut(key).map(Self::take).unwrap_or_default()
    }

    fn items(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self, key: &str) -> u64 {
        self[key].as_u64().unwrap_or(0)
    }
}

fn missing(kind: &str, key: &str) -> Error {
    Error::Protocol(format!("a message has no {kind} under {key:?}"))
}

/// Returns `content` if it is a string, or else the `text` fields of its blocks, one on each line.
pub fn flatten_text(content: &Value) -> String {
    let blocks = content.as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    Vec::from_iter(content.as_str().into_iter().chain(blocks)).join("\n")
}

/// US dollars as millionths.
pub fn micros(dollars: &Value) -> Option<u64> {
    dollars.as_f64().map(|dollars| (dollars * 1e6).round() as u64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn raw_values_pass_unchanged() {
        let text = br#"{"list":[{"text":"a\u00e9\ud800"},1],"text":"b\n"}"#;
        let value = super::parse_with_raw(text, &["list.text"]).unwrap();
        assert_eq!(value["text"], "b\n");
        let input = super::create_input(&serde_json::json!({ "path": "p" }), &[("content", &value["list"][0]["text"])]);
        assert_eq!(input.as_str(), r#"{"path":"p","content":"a\u00e9\ufffd"}"#);
    }

    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        let parsed = parse(br#""\ud83d \ud83d\ude00 \ude00 \\ud83d""#).unwrap();
        assert_eq!(parsed, "\u{fffd} \u{1f600} \u{fffd} \\ud83d");
        assert!(parse(br#""\ud8"#).is_err());
    }
}
