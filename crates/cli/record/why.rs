//! `askup why`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Context as _;
use askup_audit::{Ending, Entry, Filter, Line, Secrets, Step};
use askup_protocol::record::ModelCall;
use askup_protocol::{Decision, Ticket, Timestamp};
use askup_terms::{Level, Role};
use askup_text::visible;
use serde::Serialize;

use super::{SecretsFlag, history, local_time, span};

/// Tell one request's whole story, from the policy's verdict to the answer
#[derive(clap::Args)]
#[command(after_help = "Example:\n  askup why 3n")]
pub struct Args {
    /// From `askup log` or `askup pending`
    ticket: Ticket,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    secrets: SecretsFlag,
}

#[derive(Serialize)]
struct Story<'a> {
    #[serde(flatten)]
    line: Line<'a>,
    levels: Vec<String>,
    steps: Vec<Event>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    after_ms: u128,
    text: String,
}

pub fn run(Args { ticket, json, secrets }: Args) -> anyhow::Result<ExitCode> {
    let found = history(true)?.last(&Filter { ticket: Some(ticket), ..Filter::default() }, 1)?.pop();
    let entry =
        found.with_context(|| format!("the journal has no request {ticket}; `askup log` lists those that it has"))?;
    let (mut out, secrets, request) = (io::stdout().lock(), secrets.get(), &entry.request);
    let (levels, steps) = (entry.context.levels.iter().map(level).collect(), events(&entry, secrets));
    if json {
        crate::output::json_line(&mut out, &Story { line: Line::of(&entry, secrets), levels, steps })?;
        return Ok(ExitCode::SUCCESS);
    }
    let subagent =
        request.subagent.as_ref().map(|name| format!(" (its sub-agent {name}, it says)")).unwrap_or_default();
    let run = request.asker.run.map(|run| format!(" of run {run}")).unwrap_or_default();
    let mut facts = vec![
        ("request", format!("{ticket}, with the id {}, at {}", request.id, local_time(request.posted_at))),
        ("agent", format!("{}{run}{subagent}, in {}", request.asker.name, request.call.cwd.display())),
        ("call", format!("{} {}", request.call.tool, secrets.json(&request.call.input))),
    ];
    facts.extend(levels.into_iter().map(|level| ("policy", level)));
    facts.iter().try_for_each(|(name, fact)| writeln!(out, "{name:8} {}", visible(fact)))?;
    writeln!(out)?;
    steps
        .iter()
        .try_for_each(|step| writeln!(out, "{:>8} {}", format!("+{}", span(step.after_ms)), visible(&step.text)))?;
    Ok(ExitCode::SUCCESS)
}

fn level(Level { scope, mode, role, sandboxed }: &Level) -> String {
    let binds = if *role == Role::Judge { "all rules" } else { "the deny and ask rules" };
    let mode = mode.map_or_else(|| "the settings' default mode".into(), |mode| format!("{mode} mode"));
    let files = scope.settings.iter().map(|file| file.display().to_string());
    let more: Vec<_> = files.chain(scope.layers.iter().map(|layer| layer.origin.clone())).collect();
    let more = if more.is_empty() { String::new() } else { format!(", with {}", more.join(", ")) };
    format!("{binds} of {}{more}, in {mode}{}", scope.dir.display(), if *sandboxed { ", sandboxed" } else { "" })
}

fn events(entry: &Entry, secrets: Secrets) -> Vec<Event> {
    let posted_at = entry.request.posted_at;
    let mut events = vec![(posted_at, format!("the policy says {}: {}", entry.ruling, secrets.text(&entry.reason)))];
    for Step { at, text, model_call } in &entry.steps {
        events.push((*at, format!("{}{}", secrets.text(text), model_call.as_ref().map(cost).unwrap_or_default())));
    }
    match &entry.ending {
        None => events.push((Timestamp::now(), "still waiting".into())),
        Some((at, Ending::Withdrawn(why))) => events.push((*at, format!("withdrawn: {}", secrets.text(why)))),
        Some((at, Ending::Decided(decision))) => events.extend(answer(decision, secrets).map(|text| (*at, text))),
    }
    events.into_iter().map(|(at, text)| Event { after_ms: at.since(posted_at).as_millis(), text }).collect()
}

fn cost(ModelCall { stage, model, usage, millis }: &ModelCall) -> String {
    let price = usage.cost_micros.map(|micros| format!(", ${:.4}", micros as f64 / 1e6)).unwrap_or_default();
    let (input, output, time) = (usage.input_tokens, usage.output_tokens, span((*millis).into()));
    format!(" ({stage} stage of {model}: {input} tokens in, {output} out, {time}{price})")
}

fn answer(decision: &Decision, secrets: Secrets) -> impl Iterator<Item = String> {
    let Decision { behavior, by, reason, updated_input, message, stop, mode, saved, spawned, .. } = decision;
    let lines = [
        Some(format!("{behavior} by {by}: {}", secrets.text(reason))),
        updated_input.as_ref().map(|input| format!("with the input changed to {}", secrets.json(input))),
        message.as_ref().map(|message| format!("with the message: {}", secrets.text(message))),
        (!saved.is_empty()).then(|| format!("saved {}", secrets.text(&saved.join(", ")))),
        mode.map(|mode| format!("set the agent's mode to {mode}")),
        spawned.map(|agent| format!("started the agent {agent}")),
        stop.then(|| "stopped the agent".into()),
    ];
    lines.into_iter().flatten()
}
