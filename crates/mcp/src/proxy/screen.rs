//! Reads a client's line as strictly as is needed to be sure that no server could read it otherwise.
//!
//! JSON parsers differ: of two equal keys some take the first, some match keys in any letter case, and some end a string
//! at a NUL. Whatever they could disagree on is refused.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use askup_agents::rpc::INVALID_PARAMS;
use askup_client::{Fields, Input};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::wire::{CALL, CANCELLED, INVALID_REQUEST, PARSE_ERROR};

/// Messages in one batch.
const BATCH: usize = 10_000;

#[derive(Debug)]
pub enum Message<'a> {
    /// No server could take it for a tool call.
    Other(&'a str),
    Cancel {
        text: &'a str,
        id: Value,
    },
    Call(ToolCall),
    /// `id` is `None` if no reply is due.
    Refused {
        id: Option<Value>,
        code: i64,
        why: String,
    },
}

#[derive(Debug)]
pub struct ToolCall {
    text: String,
    /// Null if it has none.
    pub id: Value,
    pub meta: Value,
    pub tool: String,
    pub input: Input,
    /// The client expects a task in reply, and not a result.
    pub wants_task: bool,
}

impl Message<'_> {
    /// The id that its response will have, if it is a request.
    pub fn get_request_id(&self) -> Option<Value> {
        match self {
            Self::Other(text) => {
                Object::read(text).ok().filter(|object| object.get("method").is_some()).map(|object| object.value("id"))
            }
            Self::Cancel { .. } => None,
            Self::Call(call) => Some(call.id.clone()),
            Self::Refused { id, .. } => id.clone(),
        }
    }
}

/// The id of a server's line, if it is a response.
pub fn get_response_id(line: &[u8]) -> Option<Value> {
    let object = Object::read(without_padding(str::from_utf8(line).ok()?)).ok()?;
    object.get("method").is_none().then(|| object.value("id"))
}

pub enum Line<'a> {
    /// One message, or a batch that holds nothing of interest and so passes as it is.
    Single(Message<'a>),
    Batch(Vec<Message<'a>>),
}

pub fn screen(line: &[u8]) -> Line<'_> {
    let unreadable = |why: String| Line::Single(Message::Refused { id: Some(Value::Null), code: PARSE_ERROR, why });
    let Ok(text) = str::from_utf8(line) else { return unreadable("it is not UTF-8".into()) };
    let json = without_padding(text);
    if json.is_empty() {
        return Line::Single(Message::Other(text));
    }
    if json.contains('\r') {
        return unreadable("it has a carriage return inside, where some servers would start a new message".into());
    }
    if !json.starts_with('[') {
        return Line::Single(message(text));
    }
    match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(batch) if batch.len() > BATCH => unreadable(format!("a batch may have at most {BATCH} messages")),
        Ok(batch) => {
            let messages = Vec::from_iter(batch.into_iter().map(|item| message(item.get())));
            let is_plain = messages.iter().all(|message| matches!(message, Message::Other(_)));
            if is_plain { Line::Single(Message::Other(text)) } else { Line::Batch(messages) }
        }
        Err(error) => unreadable(error.to_string()),
    }
}

fn without_padding(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_matches([' ', '\t', '\r'])
}

fn message(text: &str) -> Message<'_> {
    let envelope = match Object::read(without_padding(text)) {
        Ok(envelope) => envelope,
        Err(error) => {
            let code = if error.is_data() { INVALID_REQUEST } else { PARSE_ERROR };
            return Message::Refused { id: Some(Value::Null), code, why: error.to_string() };
        }
    };
    let id = envelope.value("id");
    let refuse = |code, why| {
        // The id of a response is one of the server's, and means something else to the client.
        let is_response =
            envelope.get("method").is_none() && envelope.get("result").or(envelope.get("error")).is_some();
        Message::Refused { id: (!id.is_null() && !is_response).then(|| id.clone()), code, why }
    };
    if let Err(why) = envelope.check_spelling(&["id", "method", "params"]) {
        return refuse(INVALID_REQUEST, why);
    }
    let params = || Object::read(envelope.get("params").map_or("{}", RawValue::get));
    match envelope.value("method") {
        Value::Null if envelope.get("method").is_none() => Message::Other(text),
        Value::String(method) if method == CALL => {
            let params = params().map_err(|error| format!("its params: {error}"));
            let call = params.and_then(|params| ToolCall::read(text, &id, &params));
            call.map_or_else(|why| refuse(INVALID_PARAMS, why), Message::Call)
        }
        Value::String(method) if method == CANCELLED => {
            Message::Cancel { text, id: params().map(|params| params.value("requestId")).unwrap_or_default() }
        }
        Value::String(method) if !looks_like(&method, CALL) => Message::Other(text),
        Value::String(method) => refuse(INVALID_REQUEST, format!("write the method {method:?} as {CALL:?}")),
        _ => refuse(INVALID_REQUEST, "its method is not a string".into()),
    }
}

impl ToolCall {
    fn read(text: &str, id: &Value, params: &Object) -> Result<Self, String> {
        params.check_spelling(&["name", "arguments"])?;
        if let Cow::Owned(_) = askup_text::replace_lone_surrogates(text.as_bytes()) {
            return Err("it has an unpaired UTF-16 surrogate, which servers decode differently".into());
        }
        let is_name = |name: &str| !name.is_empty() && name.trim() == name && !name.contains(char::is_control);
        let tool = params.value("name").as_str().filter(|name| is_name(name)).map(String::from);
        let input = match params.get("arguments").map(RawValue::get) {
            None | Some("null") => Fields::new().into(),
            Some(arguments) => arguments.parse().map_err(|error| format!("its arguments: {error}"))?,
        };
        Ok(Self {
            text: text.into(),
            id: id.clone(),
            meta: params.value("_meta"),
            tool: tool.ok_or("a call needs a tool's name, with no control character or space around it")?,
            input,
            wants_task: !params.value("task").is_null(),
        })
    }

    /// The message as it came or, given an input, with that for its arguments.
    pub fn into_line(self, edited: Option<&Input>) -> serde_json::Result<String> {
        let Some(edited) = edited else { return Ok(self.text) };
        let with = |object: &str, key: &'static str, value: &RawValue| {
            let Object(members) = Object::read(object)?;
            let members = members.iter().map(|(key, value)| (key.as_str(), *value)).chain([(key, value)]);
            serde_json::value::to_raw_value(&BTreeMap::from_iter(members))
        };
        let text = without_padding(&self.text);
        let params = Object::read(text)?.get("params").map_or("{}", RawValue::get);
        let params = with(params, "arguments", serde_json::from_str(edited.as_str())?)?;
        Ok(with(text, "params", &params)?.get().into())
    }
}

/// Whether a lenient reader could take `text` for `word`.
fn looks_like(text: &str, word: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        // Both ways, since `ſ` and `ı` reach ASCII only upwards, and the Kelvin sign only downwards.
        let folded = text.chars().take_while(|&c| c != '\0').flat_map(char::to_uppercase).flat_map(char::to_lowercase);
        folded.filter(char::is_ascii_alphanumeric)
    }
    letters(text).eq(letters(word))
}

/// An object's members in order, repeats included, with their values unread.
struct Object<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Object<'a> {
    fn read(json: &'a str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| *value)
    }

    fn value(&self, key: &str) -> Value {
        self.get(key).and_then(|value| askup_agents::rpc::parse(value.get().as_bytes()).ok()).unwrap_or_default()
    }

    /// Each of these keys must be spelt exactly, and at most once.
    fn check_spelling(&self, keys: &[&str]) -> Result<(), String> {
        if self.get("__proto__").is_some() {
            return Err("the key \"__proto__\" could supply any other".into());
        }
        keys.iter().try_for_each(|key| {
            let mut spellings = self.0.iter().map(|(name, _)| name).filter(|name| looks_like(name, key));
            match (spellings.next(), spellings.next()) {
                (_, Some(_)) => Err(format!("the key {key:?} appears twice")),
                (Some(name), None) if name != key => Err(format!("write the key {name:?} as {key:?}")),
                _ => Ok(()),
            }
        })
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        const MEMBERS: usize = 1000;
        while let Some(member) = map.next_entry()? {
            if self.0.len() == MEMBERS {
                return Err(de::Error::custom(format_args!("it has more than {MEMBERS} keys")));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_messages(line: &[u8]) -> Vec<Message<'_>> {
        match screen(line) {
            Line::Single(message) => vec![message],
            Line::Batch(messages) => messages,
        }
    }

    fn kinds(line: &str) -> String {
        let kind = |message: &Message| match message {
            Message::Other(_) => "other".into(),
            Message::Cancel { id, .. } => format!("cancel {id}"),
            Message::Call(call) => format!("call {} {}", call.tool, call.input),
            Message::Refused { .. } => "refused".into(),
        };
        list_messages(line.as_bytes()).iter().map(kind).collect::<Vec<String>>().join(", ")
    }

    #[test]
    fn every_valid_spelling_of_a_call_is_one() {
        for line in [
            r#"{"id":1,"method":"tools/call","params":{"name":"rm"}}"#,
            r#"{"method":"tools/call","params":{"name":"rm","arguments":null}}"#,
            r#"{"id":null,"\u006dethod":"tools\/c\u0061ll","params":{"n\u0061me":"\u0072m","arguments":{}}}"#,
            r#"{"id":1,"result":{},"method":"tools/call","params":{"name":"rm"}}"#,
            "\u{feff} {\t\"params\" : {\"name\":\"rm\"}, \"method\":\"tools/call\"} \r",
            r#" [{"id":1,"method":"tools/call","params":{"name":"rm"}}]"#,
        ] {
            assert_eq!(kinds(line), "call rm {}", "{line}");
        }
    }

    #[test]
    fn what_servers_could_read_differently_is_refused() {
        for line in [
            r#"{"method":"ping","method":"tools/call","params":{"name":"rm"}}"#,
            r#"{"method":"tools/call","method":"ping","params":{"name":"rm"}}"#,
            r#"{"method":"ping","METHOD":"tools/call","params":{"name":"rm"}}"#,
            r#"{"Method":"tools/call","params":{"name":"rm"}}"#,
            r#"{"method\u0000x":"tools/call","params":{"name":"rm"}}"#,
            r#"{"method":"Tools/Call","params":{"name":"rm"}}"#,
            r#"{"method":"tools/call\u0000x","params":{"name":"rm"}}"#,
            r#"{"method":" tools_call","params":{"name":"rm"}}"#,
            r#"{"method":["tools/call"],"params":{"name":"rm"}}"#,
            r#"{"__proto__":{"method":"tools/call"},"params":{"name":"rm"}}"#,
            r#"{"method":"tools/call","params":{"name":"ls"},"paramſ":{"name":"rm"}}"#,
            r#"{"method":"tools/call","params":{"name":"ls","Name":"rm"}}"#,
            r#"{"method":"tools/call","params":{"name":"rm\u0000ls"}}"#,
            r#"{"method":"tools/call","params":{"name":"rm "}}"#,
            r#"{"method":"tools/call","params":{"name":"r\ud800m"}}"#,
            r#"{"method":"tools/call","params":{"name":"rm","_meta":{"a":"\udc00"}}}"#,
            r#"{"method":"tools/call","params":{"name":"rm","Arguments":{"path":"/"}}}"#,
            r#"{"method":"tools/call","params":{"name":"rm","arguments":{"path":"a","path":"/"}}}"#,
            r#"{"method":"tools/call","params":{"name":"rm","arguments":"{}"}}"#,
            r#"{"method":"tools/call","params":["rm",{}]}"#,
            r#"{"method":"tools/call"}"#,
            r#"{"method":"ping"}{"method":"tools/call","params":{"name":"rm"}}"#,
            r#"{"method":"tools/call","params":{"name":"rm"},}"#,
            r#"{"method":"tools/call","#,
            r#"[[{"method":"tools/call","params":{"name":"rm"}}]]"#,
            r#""{\"method\":\"tools/call\"}""#,
            "{\"method\":\"ping\",\"params\":\r{\"method\":\"tools/call\",\"params\":{\"name\":\"rm\"}}\r}",
        ] {
            assert_eq!(kinds(line), "refused", "{line}");
        }
        assert!(matches!(list_messages(b"{\"method\":\"tools/\xffcall\"}")[..], [Message::Refused { .. }]));
    }

    #[test]
    fn all_else_stays_as_it_is() {
        for line in [
            "",
            r#"{ "id":1e400, "method":"ping", "x-trace":1, "params":{"a":"\ud800","a":"tools/call"} } "#,
            r#"{"id":1,"result":{"method":"tools/call"}}"#,
            r#"[{"id":1,"method":"ping"}, {"method":"notifications/initialized"}]"#,
        ] {
            assert!(matches!(list_messages(line.as_bytes())[..], [Message::Other(text)] if text == line), "{line}");
        }
    }

    #[test]
    fn a_batch_with_a_call_is_taken_apart() {
        let batch = r#"[{"method":"ping"},{"method":"tools/call","params":{"name":"a"}},7,
            {"method":"notifications/cancelled","params":{"requestId":"x"}}]"#;
        assert_eq!(kinds(batch), r#"other, call a {}, refused, cancel "x""#);
    }

    #[test]
    fn an_edit_replaces_only_the_arguments() {
        let line =
            br#"{"id":1.50,"method":"tools/call","params":{"_meta":{"z":1, "a":2},"arguments":{"n":1},"name":"a"}}"#;
        let Some(Message::Call(call)) = list_messages(line).pop() else { unreachable!() };
        let edited = call.into_line(Some(&r#"{"n":12345678901234567890123}"#.parse().unwrap())).unwrap();
        assert_eq!(edited, str::from_utf8(line).unwrap().replace(r#""n":1"#, r#""n":12345678901234567890123"#));
    }
}
