//! `askup stats`.

use std::io::{self, Write};
use std::process::ExitCode;

use askup_audit::Stats;
use askup_audit::stats::{Classifier, Waiting};
use askup_text::visible;

use super::{FilterFlags, history, local_time, span};

const BAR_COLUMNS: u64 = 30;

/// Sum up who decided, how long agents waited, what was asked most and what the classifier cost
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  askup stats --since 7d\n  askup stats --dir . --json")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let stats = history(true)?.stats(&args.filter.resolve()?)?;
    let mut out = io::stdout().lock();
    if args.json { crate::output::json_line(&mut out, &stats) } else { print(&mut out, &stats) }?;
    Ok(ExitCode::SUCCESS)
}

fn print(out: &mut impl Write, stats: &Stats) -> io::Result<()> {
    let Stats { requests, allowed, denied, withdrawn, pending, prompts, .. } = stats;
    let Some((first, last)) = stats.first.zip(stats.last) else { return writeln!(out, "No requests.") };
    writeln!(out, "Requests from {} to {}: {requests}", local_time(first), local_time(last))?;
    writeln!(
        out,
        "{allowed} allowed, {denied} denied, {withdrawn} withdrawn, {pending} pending; {prompts} reached the inbox"
    )?;

    writeln!(out, "\n{:15} {:>8} {:>8}", "Decided by", "allowed", "denied")?;
    for row in stats.sources.iter().filter(|row| row.allowed + row.denied > 0) {
        let bar = "█".repeat(((row.allowed + row.denied) * BAR_COLUMNS).div_ceil(allowed + denied) as usize);
        writeln!(out, "{:15} {:>8} {:>8}  {bar}", row.source.name(), row.allowed, row.denied)?;
    }

    let Waiting { requests: waited, total_ms, median_ms, p95_ms, longest_ms, agents, .. } = &stats.waiting;
    if *waited > 0 {
        let [total, median, p95, longest] = [total_ms, median_ms, p95_ms, longest_ms].map(|time| span((*time).into()));
        writeln!(out, "\nAgents waited {total} in all: median {median}, 95th percentile {p95}, longest {longest}")?;
        writeln!(out, "{:>8} {:>8}  agent", "time", "waits")?;
        for wait in agents {
            writeln!(out, "{:>8} {:>8}  {}", span(wait.total_ms.into()), wait.requests, visible(&wait.agent))?;
        }
    }

    if !stats.commonest.is_empty() {
        writeln!(
            out,
            "\nCommonest prompts (`askup suggest` finds rules for them)\n{:>8} {:>8} {:>8}",
            "asked", "allowed", "denied"
        )?;
    }
    for prompt in &stats.commonest {
        writeln!(
            out,
            "{:>8} {:>8} {:>8}  {} {}",
            prompt.prompts, prompt.allowed, prompt.denied, prompt.tool, prompt.text
        )?;
    }

    let Classifier { calls, input_tokens, output_tokens, cached_tokens, total_ms, cost_micros } = stats.classifier;
    if calls > 0 {
        let cost = cost_micros.map_or_else(|| "no prices set".into(), |micros| format!("${:.4}", micros as f64 / 1e6));
        writeln!(out, "\nClassifier calls: {calls}, taking {}; {cost}", span(total_ms.into()))?;
        writeln!(out, "Tokens: {input_tokens} in, {cached_tokens} cached, {output_tokens} out")?;
    }
    Ok(())
}
