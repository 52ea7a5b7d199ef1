//! The commands that read the journal, and those that look after it.

pub mod log;
pub mod replay;
pub mod stats;
pub mod suggest;
pub mod upkeep;
pub mod why;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use askup_audit::{Entry, Fate, Filter, History, Progress, Secrets, moment};
use askup_inbox::view::Summary;
use askup_protocol::{Decider, RunId, StateDir, Timestamp};
use askup_terms::Call;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

/// Work shorter than this shows no progress.
const LONG_WORK: Duration = Duration::from_millis(400);

/// Which requests a command is about.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterFlags {
    /// Only the run with this id
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    run: Vec<RunId>,
    /// Only the agent with this name
    #[arg(long, value_name = "NAME")]
    agent: Vec<String>,
    /// Only this tool
    #[arg(long, value_delimiter = ',')]
    tool: Vec<String>,
    /// Only what this kind of decider settled
    #[arg(long, alias = "decider", value_name = "DECIDER", value_delimiter = ',', ignore_case = true, value_parser = decider())]
    by: Vec<Decider>,
    /// Only requests that came to this
    #[arg(long, alias = "behavior", value_delimiter = ',', ignore_case = true, value_parser = fate())]
    verdict: Vec<Fate>,
    /// Only requests from this time on: 2h, 7d, 14:30, 2027-01-05 or 2027-01-05T14:30Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only requests before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only agents that worked in this directory or below it
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Only requests whose input, id, reason or message holds this, in any letter case
    #[arg(long, alias = "grep", allow_hyphen_values = true)]
    text: Option<String>,
}

impl FilterFlags {
    fn resolve(self) -> anyhow::Result<Filter> {
        let Self { run, agent, tool, by, verdict, since, until, dir, text } = self;
        // A directory that is gone can still be asked about.
        let dir = dir.map(|dir| dir.canonicalize().or_else(|_| std::path::absolute(dir))).transpose()?;
        Ok(Filter {
            ticket: None,
            runs: run,
            agents: agent,
            tools: tool,
            deciders: by,
            fates: verdict,
            since,
            until,
            dir,
            text,
        })
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct SecretsFlag {
    /// Do not redact likely secrets
    #[arg(long)]
    show_secrets: bool,
}

impl SecretsFlag {
    fn get(self) -> Secrets {
        if self.show_secrets { Secrets::Show } else { Secrets::Redact }
    }
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    values: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.map(|(name, _)| name)).try_map(move |given| {
        values
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&given))
            .map(|(_, value)| *value)
            .ok_or("unknown value")
    })
}

fn decider() -> impl TypedValueParser<Value = Decider> {
    use Decider::{Agent, Classifier, Hook, Person, Policy, Timeout};
    one_of([
        ("policy", Policy),
        ("hook", Hook),
        ("classifier", Classifier),
        ("agent", Agent),
        ("person", Person),
        ("timeout", Timeout),
    ])
}

fn fate() -> impl TypedValueParser<Value = Fate> {
    one_of([Fate::Allow, Fate::Deny, Fate::Pending, Fate::Withdrawn].map(|fate| (fate.name(), fate)))
}

/// Parses a time ago, a time of today, or a date. It is local unless it has an offset.
fn time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let now = jiff::Timestamp::now();
    let ago = || match text.strip_suffix(" ago").unwrap_or(text) {
        "now" => Some(now),
        span => now.checked_sub(humantime::parse_duration(span).ok()?).ok(),
    };
    let local = || {
        let today = || {
            Some(
                now.to_zoned_datetime(TimeZone::system())
                    .date()
                    .to_datetime(text.parse::<Time>().ok().filter(|_| text.contains(':'))?),
            )
        };
        Some(text.parse::<DateTime>().ok().or_else(today)?.to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
    };
    let moment = ago().or_else(|| text.parse().ok()).or_else(local);
    let moment = moment
        .ok_or("expected a time ago, such as 2h or 7d, or a time, such as 14:30, 2027-01-05 or 2027-01-05T14:30Z")?;
    Ok(Timestamp(moment.as_millisecond().try_into().unwrap_or(0)))
}

fn local_time(at: Timestamp) -> String {
    moment(at).to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

/// A length of time to two or three figures: `40 ms`, `2.5 s`, `12 min`.
fn span(millis: u128) -> String {
    match millis {
        0..1_000 => format!("{millis} ms"),
        1_000..120_000 => format!("{:.1} s", millis as f64 / 1e3),
        120_000..7_200_000 => format!("{} min", millis / 60_000),
        _ => format!("{:.1} h", millis as f64 / 3.6e6),
    }
}

/// The call on one safe line.
fn summary(entry: &Entry, secrets: Secrets) -> Summary {
    let call = &entry.request.call;
    match secrets.json(&call.input) {
        std::borrow::Cow::Borrowed(_) => Summary::of(call),
        // Redaction keeps JSON valid. Should it not, showing no input is the safe way.
        redacted => Summary::of(&Call {
            input: redacted.parse().unwrap_or_else(|_| serde_json::json!({}).into()),
            ..call.clone()
        }),
    }
}

/// Draws a bar on a terminal's standard error once the work has proved long, and clears it at the end.
fn progress() -> Progress {
    let (started, bar) = (Instant::now(), OnceCell::new());
    Box::new(move |done, total| {
        if started.elapsed() >= LONG_WORK {
            let bar = bar.get_or_init(|| {
                let style = ProgressStyle::with_template("reading {bar:30} {percent}%")
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
            });
            bar.update(|state| (state.set_len(total), state.set_pos(done)).0);
            if done == total {
                bar.finish_and_clear();
            }
        }
    })
}

fn history(shows_progress: bool) -> anyhow::Result<History> {
    let history = History::open(StateDir::from_env()?.mailbox())?;
    Ok(if shows_progress { history.with_progress(progress()) } else { history })
}
