use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use memchr::memmem::Finder;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The fields of a tool's input.
pub type Fields = serde_json::Map<String, Value>;

/// A tool's input: the text of one JSON object, cheap to clone.
///
/// It stays text from the worker to the approver and back, so what was shown is byte for byte what runs. In JSON it is
/// the object itself, on one line; in bincode it is a string. Deserializing does not check it: [`Input::fields`] does.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Input(Arc<str>);

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("the input is not valid JSON: {0}")]
    Json(serde_json::Error),
    #[error(r#"the input must be a JSON object, such as {{"command":"ls"}}"#)]
    NotAnObject,
}

/// Not derived, which would make it the source too, and so have it printed twice.
impl From<serde_json::Error> for InputError {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error)
    }
}

impl Input {
    /// The input of a `Bash` call.
    pub fn shell(command: &str) -> Self {
        Self::from(json!({ "command": command }))
    }

    /// Takes `json`, which must be valid JSON, as it is. Like deserializing, it does not check for an object or for repeated keys.
    pub fn from_json_text(json: &str) -> Self {
        Self::on_one_line(json)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Parses the input. A key that appears twice is refused, since two readers could each take a different value.
    pub fn fields(&self) -> Result<Fields, InputError> {
        fields_of(&self.0)
    }

    /// Validates the input as [`fields`](Self::fields) does, without copying its top-level strings.
    pub(crate) fn parse_raw_fields(&self) -> Result<RawFields<'_>, InputError> {
        // The full parser names the cause of a failure.
        serde_json::from_str(&self.0).map_err(|error| self.fields().err().unwrap_or_else(|| error.into()))
    }

    /// The value of one string field, if the input is valid and has it.
    pub fn text(&self, key: &str) -> Option<String> {
        self.parse_raw_fields().ok()?.get_string(key)
    }

    /// Returns the fields for display. A top-level string whose JSON text is over `max_bytes` is cut, with a note.
    pub fn abbreviate_fields(&self, max_bytes: usize) -> Fields {
        let convert = |json: &str| {
            if json.len() <= max_bytes || !json.starts_with('"') {
                return serde_json::from_str(json).ok();
            }
            // The cut must not fall inside a character or an escape.
            (1..=max_bytes).rev().find_map(|end| {
                serde_json::from_str(&format!("{}… {} more bytes\"", json.get(..end)?, json.len() - end)).ok()
            })
        };
        let fields = self.parse_raw_fields().map(|fields| fields.0).unwrap_or_default();
        fields.into_iter().filter_map(|(key, value)| Some((key, convert(value.get())?))).collect()
    }

    /// JSON values always serialize. Empty text would be refused like any other that is not JSON.
    pub(crate) fn of(json: &impl Serialize) -> Self {
        Self(serde_json::to_string(json).unwrap_or_default().into())
    }

    /// Line breaks in valid JSON are only ever white space between tokens.
    fn on_one_line(json: &str) -> Self {
        let has_break = memchr::memchr2(b'\n', b'\r', json.as_bytes()).is_some();
        Self(if has_break { json.replace(['\n', '\r'], " ").into() } else { json.into() })
    }
}

fn fields_of(text: &str) -> Result<Fields, InputError> {
    match serde_json::from_str::<Unambiguous>(text)?.0 {
        Value::Object(fields) => Ok(fields),
        _ => Err(InputError::NotAnObject),
    }
}

impl FromStr for Input {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        // The full parser names the cause of a failure.
        serde_json::from_str::<RawFields<'_>>(text).map(drop).or_else(|_| fields_of(text).map(drop))?;
        Ok(Self::on_one_line(text))
    }
}

impl From<Value> for Input {
    fn from(value: Value) -> Self {
        Self::of(&value)
    }
}

impl From<Fields> for Input {
    fn from(fields: Fields) -> Self {
        Self::of(&fields)
    }
}

impl From<&Fields> for Input {
    fn from(fields: &Fields) -> Self {
        Self::of(fields)
    }
}

impl fmt::Display for Input {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Serialize for Input {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serde_json::from_str::<&RawValue>(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
        } else {
            serializer.serialize_str(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Input {
    /// From JSON this needs serde_json itself: it cannot sit inside a flattened or internally tagged type.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            Ok(Self::on_one_line(Box::<RawValue>::deserialize(deserializer)?.get()))
        } else {
            deserializer.deserialize_str(TextVisitor)
        }
    }
}

struct TextVisitor;

impl Visitor<'_> for TextVisitor {
    type Value = Input;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON text")
    }

    fn visit_str<E>(self, text: &str) -> Result<Input, E> {
        Ok(Input::on_one_line(text))
    }
}

/// The fields of an input, with each value as a slice of the input's JSON text.
pub(crate) struct RawFields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> RawFields<'a> {
    pub fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn get_json(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(|value| value.get())
    }

    pub fn get_string(&self, key: &str) -> Option<String> {
        serde_json::from_str(self.get_json(key)?).ok()
    }
}

impl<'de> Deserialize<'de> for RawFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RawFieldsVisitor)
    }
}

/// Returns whether `json`, a string with valid escapes, has a surrogate that is not one half of a pair.
fn has_lone_surrogate(json: &str) -> bool {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r"\u"));
    const ESCAPE_LENGTH: usize = r"\u0000".len();
    let is_escape =
        |index: &usize| json.as_bytes()[..*index].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 0;
    let mut expected_low_index = None;
    for index in FINDER.find_iter(json.as_bytes()).filter(is_escape) {
        let unit = json.get(index + 2..index + ESCAPE_LENGTH).and_then(|digits| u16::from_str_radix(digits, 16).ok());
        if expected_low_index != matches!(unit, Some(0xdc00..=0xdfff)).then_some(index) {
            return true;
        }
        expected_low_index = matches!(unit, Some(0xd800..=0xdbff)).then_some(index + ESCAPE_LENGTH);
    }
    expected_low_index.is_some()
}

struct RawFieldsVisitor;

impl<'de> Visitor<'de> for RawFieldsVisitor {
    type Value = RawFields<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = BTreeMap::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            // Skipping a string validates all of it but the pairing of surrogates.
            let json = value.get();
            if !json.starts_with('"') || has_lone_surrogate(json) {
                serde_json::from_str::<Unambiguous>(json).map_err(de::Error::custom)?;
            }
            if fields.insert(key, value).is_some() {
                return Err(de::Error::custom("a key appears twice"));
            }
        }
        Ok(RawFields(fields))
    }
}

/// A JSON value in which no object repeats a key.
struct Unambiguous(Value);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UnambiguousVisitor).map(Self)
    }
}

struct UnambiguousVisitor;

impl<'de> Visitor<'de> for UnambiguousVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Unambiguous(item)) = sequence.next_element()? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Fields::new();
        while let Some(key) = map.next_key::<String>()? {
            if fields.contains_key(&key) {
                return Err(de::Error::custom(format_args!("the key {key:?} appears twice")));
            }
            fields.insert(key, map.next_value::<Unambiguous>()?.0);
        }
        Ok(Value::Object(fields))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn abbreviation_never_splits_escape() {
        let input: super::Input = r#"{"content":"ab\ud83d\ude00cdefghijkl","path":"a","count":1}"#.parse().unwrap();
        let expected = serde_json::json!({ "content": "ab… 23 more bytes", "path": "a", "count": 1 });
        assert_eq!(serde_json::Value::from(input.abbreviate_fields(12)), expected);
    }

    use super::*;

    #[test]
    fn a_repeated_key_is_refused_at_any_depth() {
        for text in [r#"{"command":"ls","command":"rm x"}"#, r#"{"a":[{"b":1,"\u0062":2}]}"#] {
            let error = text.parse::<Input>().unwrap_err().to_string();
            assert!(error.contains("appears twice"), "{error}");
        }
    }

    #[test]
    fn only_an_object_is_an_input() {
        assert!(matches!("[1]".parse::<Input>(), Err(InputError::NotAnObject)));
    }

    #[test]
    fn json_keeps_the_text_and_stays_on_one_line() {
        let input: Input = "\u{feff}{\"z\":12345678901234567890123,\r\n\"a\":\"x\\ny\"}\n".parse().unwrap();
        assert_eq!(serde_json::to_string(&input).unwrap(), r#"{"z":12345678901234567890123,  "a":"x\ny"}"#);
        assert_eq!(input.text("a").as_deref(), Some("x\ny"));
    }
}
