//! An entry as one line of JSON or CSV.

use std::borrow::Cow;
use std::io;

use askup_protocol::{Behavior, Decider, RunId, Ticket, Timestamp};
use askup_terms::{Input, Ruling};
use askup_text::{conceal, conceal_json, visible};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Entry, Fate};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Secrets {
    #[default]
    Redact,
    Show,
}

impl Secrets {
    pub fn text(self, text: &str) -> Cow<'_, str> {
        if self == Self::Show { text.into() } else { conceal(text) }
    }

    pub fn json(self, input: &Input) -> Cow<'_, str> {
        if self == Self::Show { input.as_str().into() } else { conceal_json(input.as_str()) }
    }
}

/// JSON text, which is written as it is.
#[derive(Clone, Debug)]
struct Json<'a>(Cow<'a, str>);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serde_json::from_str::<&RawValue>(&self.0) {
            Ok(json) => json.serialize(serializer),
            Err(_) => serializer.serialize_str(&self.0),
        }
    }
}

/// What `askup log --json` prints for a request.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line<'a> {
    ticket: Ticket,
    id: &'a str,
    agent: &'a str,
    tool: &'a str,
    input: Json<'a>,
    behavior: Option<Behavior>,
    by: Option<Decider>,
    reason: Cow<'a, str>,
    waited_ms: u128,
    state: &'static str,
    time: String,
    run: Option<RunId>,
    cwd: Cow<'a, str>,
    /// The policy's verdict at the time.
    policy: Ruling,
    forwarded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    subagent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    updated_input: Option<Json<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    saved: Vec<Cow<'a, str>>,
}

/// The moment that a timestamp stands for.
pub fn moment(at: Timestamp) -> jiff::Timestamp {
    i64::try_from(at.0).ok().and_then(|at| jiff::Timestamp::from_millisecond(at).ok()).unwrap_or(jiff::Timestamp::MAX)
}

impl<'a> Line<'a> {
    pub fn of(entry: &'a Entry, secrets: Secrets) -> Self {
        let (request, decision) = (&*entry.request, entry.decision());
        Self {
            ticket: request.ticket,
            id: &request.id,
            agent: &request.asker.name,
            tool: &request.call.tool,
            input: Json(secrets.json(&request.call.input)),
            behavior: decision.map(|decision| decision.behavior),
            by: decision.map(|decision| decision.by),
            reason: secrets.text(entry.last_reason()),
            waited_ms: entry.waited().as_millis(),
            state: if decision.is_some() { "decided" } else { Fate::of(entry).name() },
            time: format!("{:.3}", moment(request.posted_at)),
            run: request.asker.run,
            cwd: request.call.cwd.to_string_lossy(),
            policy: entry.ruling,
            forwarded: entry.forwarded,
            subagent: request.subagent.as_deref(),
            updated_input: decision.and_then(|decision| Some(Json(secrets.json(decision.updated_input.as_ref()?)))),
            message: decision.and_then(|decision| Some(secrets.text(decision.message.as_ref()?))),
            saved: decision.iter().flat_map(|decision| &decision.saved).map(|rule| secrets.text(rule)).collect(),
        }
    }
}

/// Writes lines as CSV whose cells a spreadsheet takes for text.
pub struct Csv<W: io::Write>(csv::Writer<W>);

impl<W: io::Write> Csv<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut writer = csv::Writer::from_writer(out);
        let names = "time,ticket,id,run,agent,cwd,tool,input,state,behavior,by,reason,waitedMs,updatedInput,message";
        writer.write_record(names.split(',')).map_err(plain)?;
        Ok(Self(writer))
    }

    pub fn write(&mut self, line: &Line<'_>) -> io::Result<()> {
        fn shown(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        let Line { id, agent, tool, cwd, reason, message, updated_input, .. } = line;
        let (ticket, run, behavior, by) =
            (line.ticket.to_string(), shown(line.run), shown(line.behavior), shown(line.by));
        let (edited, message) = (updated_input.as_ref().map_or("", |json| &json.0), message.as_deref().unwrap_or(""));
        let before =
            [&ticket, *id, &run, agent, cwd, tool, &line.input.0, line.state, &behavior, &by, reason].map(cell);
        let cells = [line.time.as_str().into()].into_iter().chain(before);
        let cells = cells.chain([line.waited_ms.to_string().into(), cell(edited), cell(message)]);
        cells.into_iter().try_for_each(|cell| self.0.write_field(&*cell)).map_err(plain)?;
        self.0.write_record(None::<&[u8]>).map_err(plain)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Keeps the kind of an I/O error, by which a closed pipe is known.
fn plain(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

/// A leading apostrophe keeps a spreadsheet from running a cell as a formula.
fn cell(text: &str) -> Cow<'_, str> {
    let text = visible(text);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}").into() } else { text }
}
