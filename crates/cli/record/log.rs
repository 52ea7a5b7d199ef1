//! `askup log`.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::process::ExitCode;

use askup_audit::{Csv, Entry, Error, Fate, Line, Secrets};
use askup_mailbox::{Hash, Verified};
use askup_text::{truncate, visible};
use serde_json::json;

use super::{FilterFlags, SecretsFlag, history, local_time, span, summary};
use crate::output;

const LINES_ON_A_TERMINAL: usize = 50;

/// List past and pending requests, and what became of them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup log -n 20
  askup log --by person --verdict deny --since 7d
  askup log --follow --agent lint-1
  askup log --csv > decisions.csv
  askup log --verify")]
pub struct Args {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Only the last N requests [default: 50 for a table on a terminal, else all]
    #[arg(short = 'n', long, visible_alias = "tail", alias = "limit", value_name = "N")]
    last: Option<usize>,
    /// All requests, even on a terminal
    #[arg(long, conflicts_with = "last")]
    all: bool,
    /// Go on to print each request as it ends
    #[arg(short, long)]
    follow: bool,
    /// Check the whole journal's hash chain instead, and print its head
    #[arg(long, conflicts_with_all = ["csv", "last", "follow", "FilterFlags"])]
    verify: bool,
    /// With --verify: also require the chain to pass through this head, printed earlier
    #[arg(long, value_name = "HASH", requires = "verify")]
    head: Option<Hash>,
    #[command(flatten)]
    secrets: SecretsFlag,
    #[command(flatten)]
    filter: FilterFlags,
}

enum Printer {
    Table(BufWriter<StdoutLock<'static>>),
    Json(BufWriter<StdoutLock<'static>>),
    Csv(Box<Csv<StdoutLock<'static>>>),
}

impl Printer {
    fn print(&mut self, entry: &Entry, secrets: Secrets) -> anyhow::Result<()> {
        Ok(match self {
            Self::Table(out) => writeln!(out, "{}", row(entry, secrets)),
            Self::Json(out) => crate::output::json_line(out, &Line::of(entry, secrets)),
            Self::Csv(out) => out.write(&Line::of(entry, secrets)),
        }?)
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        Ok(match self {
            Self::Table(out) | Self::Json(out) => out.flush(),
            Self::Csv(out) => out.flush(),
        }?)
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.verify {
        return verify(args.head, args.json);
    }
    let (out, filter, secrets) = (io::stdout().lock(), args.filter.resolve()?, args.secrets.get());
    let on_terminal = out.is_terminal();
    let is_cut = on_terminal && !(args.json || args.csv || args.all) && args.last.is_none();
    let last = args.last.or(is_cut.then_some(LINES_ON_A_TERMINAL));
    // A bar would be drawn among the lines.
    let history = history(!on_terminal || last.is_some())?;
    let mut printer = match (args.json, args.csv) {
        (true, _) => Printer::Json(BufWriter::with_capacity(64 << 10, out)),
        (_, true) => Printer::Csv(Box::new(Csv::new(out)?)),
        _ => Printer::Table(BufWriter::with_capacity(64 << 10, out)),
    };
    if args.follow {
        match history.follow(&filter, last, |entry| match entry {
            Some(entry) => printer.print(&entry, secrets),
            None => printer.flush(),
        })? {}
    }
    let Some(count) = last else {
        history.in_order(&filter, |entry| printer.print(&entry, secrets))?;
        return printer.flush().map(|()| ExitCode::SUCCESS);
    };
    let entries = history.last(&filter, count)?;
    drop(history);
    entries.iter().try_for_each(|entry| printer.print(entry, secrets))?;
    printer.flush()?;
    match entries.len() {
        0 if is_cut => output::say("no requests"),
        LINES_ON_A_TERMINAL if is_cut => output::say(format!("these are the last {count}; --all lists every request")),
        _ => {}
    }
    Ok(ExitCode::SUCCESS)
}

fn row(entry: &Entry, secrets: Secrets) -> String {
    let (request, fate) = (&entry.request, Fate::of(entry).name());
    let outcome = entry.decision().map_or_else(|| fate.into(), |decision| format!("{fate:5} by {}", decision.by));
    let (time, waited, agent) =
        (local_time(request.posted_at), span(entry.waited().as_millis()), visible(&request.asker.name));
    let edited =
        if entry.decision().is_some_and(|decision| decision.updated_input.is_some()) { "(edited) " } else { "" };
    let call = summary(entry, secrets).to_string();
    format!("{time}  {:>5}  {agent:12}  {outcome:19}  {waited:>7}  {edited}{}", request.ticket, truncate(&call, 120))
}

fn verify(known: Option<Hash>, as_json: bool) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    let verified = history(true).and_then(|history| Ok(history.verify(known)?));
    let Verified { start, head, has_known } = match verified {
        Ok(verified) => verified,
        Err(error) => {
            if as_json && let Some(Error::Journal(askup_mailbox::Error::Damaged(damage))) = error.downcast_ref() {
                let (record, file) = (damage.last_good + 1, damage.path.to_string_lossy());
                let line = json!({ "ok": false, "record": record, "file": file, "offset": damage.offset, "error": damage.what });
                crate::output::json_line(&mut out, &line)?;
            }
            return Err(error);
        }
    };
    if let Some(known) = known.filter(|_| !has_known) {
        let pruned = if start.records > 0 { ", or that part of it was pruned" } else { "" };
        anyhow::bail!("the chain does not pass through {known}: the history was rewritten or cut short{pruned}");
    }
    let (records, pruned, hash) = (head.records - start.records, start.records, head.hash.to_string());
    if as_json {
        crate::output::json_line(&mut out, &json!({ "ok": true, "records": records, "pruned": pruned, "head": hash }))?;
    } else {
        let pruned = if pruned > 0 { format!(", after {pruned} that were pruned") } else { String::new() };
        writeln!(out, "ok: {records} records{pruned}\nhead {hash}")?;
    }
    Ok(ExitCode::SUCCESS)
}
