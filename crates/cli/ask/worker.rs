//! `askup worker`: the worker side as JSON lines, for any language.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use askup_client::{Ask, Call, Decision, Input, LeaseGuard, Posted, ToolCheck, Transcript, Turn, Worker, limits};
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use rustix::event::{PollFd, PollFlags, poll};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::mpsc;

use super::{DecisionLine, ErrorLine, Guest};
use crate::{interrupted, output};

/// Reading pauses while this many requests are open, which is below the leader's own limits.
const IN_FLIGHT: usize = 110_000;
/// Decisions get their turn after this many lines.
const LINES_PER_TURN: usize = 512;

/// Read requests as JSON lines, and write each decision as it comes
#[derive(clap::Args)]
#[command(after_help = r#"Each line of standard input is one of:
  {"id":"r1","tool":"Bash","input":{"command":"ls"}}     also: cwd, timeout, subagent, check, transcript
  {"cancel":"r1"}
  {"release":"r1"}     when a call whose decision had "lease":true has ended

Example:
  echo '{"id":"r1","tool":"Bash","input":{"command":"make"}}' | askup worker --agent builder

At the end of input it waits for the open requests. A cancelled request gets no line."#)]
pub struct Lines {
    #[command(flatten)]
    guest: Guest,
}

#[derive(Deserialize)]
struct Line {
    id: Option<Value>,
    cancel: Option<Value>,
    release: Option<Value>,
    tool: Option<String>,
    input: Option<Input>,
    cwd: Option<PathBuf>,
    timeout: Option<f64>,
    subagent: Option<String>,
    check: Option<Check>,
    transcript: Option<Vec<Step>>,
}

/// The tool's own check: `{"refuse":"why"}` or `{"ask":"why"}`.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Check {
    Refuse(String),
    Ask(String),
}

/// `{"instruction":"…"}` or `{"tool":"…","input":{…}}`.
#[derive(Deserialize)]
struct Step {
    instruction: Option<String>,
    tool: Option<String>,
    input: Option<Input>,
}

type Answered = (Value, Result<Decision, askup_client::Error>);

struct Session {
    worker: Worker,
    /// Each id's requests. There is more than one if the id was sent again while it was open.
    open: HashMap<String, Vec<Posted>>,
    /// The `[concurrency]` slots of allowed calls, by id.
    leases: HashMap<String, LeaseGuard>,
    answers: mpsc::UnboundedSender<Answered>,
    written: Vec<u8>,
    lines_read: u64,
}

impl Lines {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        crate::block_on(async {
            let worker = self.guest.builder().connect().await?;
            let (answers, mut answered) = mpsc::unbounded_channel();
            let mut session = Session {
                worker,
                open: HashMap::new(),
                leases: HashMap::new(),
                answers,
                written: Vec::new(),
                lines_read: 0,
            };
            let (mut input, mut interruption) = (input_lines().ready_chunks(LINES_PER_TURN), Box::pin(interrupted()?));
            let mut desertion = Box::pin(reader_is_gone());
            let (mut is_reading, mut batch) = (true, Vec::new());
            while is_reading || !session.open.is_empty() {
                tokio::select! {
                    biased;
                    _ = answered.recv_many(&mut batch, usize::MAX) => {
                        batch.drain(..).try_for_each(|(id, result)| session.answer(&id, result))?;
                    }
                    () = &mut interruption => bail!("interrupted; the open requests were withdrawn"),
                    () = &mut desertion => bail!("nobody is reading the decisions; the open requests were withdrawn"),
                    lines = input.next(), if is_reading && session.open.len() < IN_FLIGHT => {
                        is_reading = lines.is_some();
                        for line in lines.into_iter().flatten() {
                            session.take(line.context("cannot read standard input")?)?;
                        }
                    }
                }
                io::stdout().write_all(&session.written)?;
                session.written.clear();
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// Completes when standard output has lost its reader, as when the program that started this one was killed.
pub fn reader_is_gone() -> impl Future<Output = ()> {
    let (gone, wait) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        // With no events asked for, this wakes only for an error or a hang-up.
        let stdout = io::stdout();
        if rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&stdout, PollFlags::empty())], None)).is_ok() {
            _ = gone.send(());
        }
    });
    async {
        if wait.await.is_err() {
            std::future::pending().await
        }
    }
}

/// The lines of standard input. One that passes the limit is cut there, and the rest of it is skipped.
fn input_lines() -> LocalBoxStream<'static, io::Result<Vec<u8>>> {
    let reader = BufReader::with_capacity(64 << 10, crate::stdin());
    let lines = stream::try_unfold(reader, async |mut reader| {
        let (line, mut last) = (read_part(&mut reader).await?, None::<Vec<u8>>);
        while last.as_ref().unwrap_or(&line).last().is_some_and(|byte| *byte != b'\n')
            && line.len() >= limits::FRAME_BYTES
        {
            last = Some(read_part(&mut reader).await?);
        }
        Ok((!line.is_empty()).then_some((line, reader)))
    });
    lines.boxed_local()
}

async fn read_part(reader: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut part = Vec::new();
    reader.take(limits::FRAME_BYTES as u64).read_until(b'\n', &mut part).await?;
    Ok(part)
}

fn key(id: &Value) -> anyhow::Result<String> {
    match id {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => bail!(r#"a request needs an "id" that is a string or a number"#),
    }
}

impl Session {
    fn take(&mut self, line: Vec<u8>) -> io::Result<()> {
        self.lines_read += 1;
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let Err(error) = self.try_take(text) else { return Ok(()) };
        #[derive(Deserialize)]
        struct OnlyId {
            id: Value,
        }
        let id = serde_json::from_slice(text).map_or(Value::Null, |OnlyId { id }| id);
        output::json_line(&mut self.written, &ErrorLine { id, error: format!("line {}: {error:#}", self.lines_read) })
    }

    fn try_take(&mut self, text: &[u8]) -> anyhow::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        ensure!(text.len() < limits::FRAME_BYTES - 8, "a line may take at most {} bytes", limits::FRAME_BYTES);
        let mut line: Line =
            serde_json::from_slice(text).context(r#"expected {"id","tool","input"} or {"cancel":ID}"#)?;
        if let Some(id) = &line.cancel {
            self.open.remove(&key(id)?);
        }
        // A cancellation may have crossed the decision, so it releases too.
        if let Some(id) = line.cancel.as_ref().or(line.release.as_ref()) {
            self.leases.remove(&key(id)?);
            return Ok(());
        }
        let id = line.id.take().unwrap_or_default();
        let (key, answers) = (key(&id)?, self.answers.clone());
        let posted = self.worker.post(self.ask(line)?.id(&key), move |result| drop(answers.send((id, result))))?;
        self.open.entry(key).or_default().push(posted);
        Ok(())
    }

    fn ask(&self, line: Line) -> anyhow::Result<Ask> {
        let (tool, input) = line.tool.zip(line.input).context(r#"a request needs "tool" and "input""#)?;
        let cwd = line.cwd.map_or_else(|| self.worker.dir().into(), |cwd| self.worker.dir().join(cwd));
        let check = line.check.map(|check| match check {
            Check::Refuse(why) => ToolCheck::Refuse(why),
            Check::Ask(why) => ToolCheck::Ask(why),
        });
        let mut ask = line.subagent.into_iter().fold(Ask::new(Call { tool, input, cwd, check }), Ask::subagent);
        if let Some(seconds) = line.timeout {
            ask =
                ask.timeout(Duration::try_from_secs_f64(seconds).context(r#""timeout" must be a number of seconds"#)?);
        }
        if let Some(steps) = line.transcript {
            let turn = |Step { instruction, tool, input }| {
                let call = tool.zip(input).map(|(tool, input)| Turn::Call { tool, input });
                instruction
                    .map(Turn::Instruction)
                    .or(call)
                    .context(r#"a turn needs "instruction", or "tool" and "input""#)
            };
            ask = ask.transcript(&Transcript::from(steps.into_iter().map(turn).collect::<anyhow::Result<Vec<_>>>()?));
        }
        Ok(ask)
    }

    fn answer(&mut self, id: &Value, result: Result<Decision, askup_client::Error>) -> anyhow::Result<()> {
        let key = key(id)?;
        // An id that is sent again gets its stored decision, whose slot the first guard still holds.
        let is_new = !self.leases.contains_key(&key);
        let lease = result.as_ref().ok().filter(|_| is_new).and_then(|decision| self.worker.guard_lease(decision));
        let Some(requests) = self.open.get_mut(&key) else { return Ok(()) };
        self.leases.extend(lease.map(|lease| (key.clone(), lease)));
        drop(requests.remove(0));
        if requests.is_empty() {
            self.open.remove(&key);
        }
        match result {
            Ok(decision) => output::json_line(&mut self.written, &DecisionLine::new(id, &decision))?,
            Err(error) => output::json_line(&mut self.written, &ErrorLine { id, error: error.to_string() })?,
        }
        Ok(())
    }
}
