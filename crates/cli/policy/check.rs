//! `askup check`

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context as _;
use askup_policy::{Disk, Judge, Places, Store, Verdict};
use askup_terms::{Call, Input, Layer, RuleSet, Ruling, Scope, Source};
use askup_text::{excerpt, visible, width};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::flags::PolicyFlags;
use crate::output;

const MAX_LINE_BYTES: u64 = 64 << 20;
const COMMAND_COLUMNS: usize = 48;

/// Explain the verdict on a call, part by part, without running it
#[derive(clap::Args)]
#[command(after_help = r#"Exits 0 if the call is allowed, and 1 if it would ask or be denied.

Examples:
  askup check -- git push origin main
  askup check -- 'cargo test 2>&1 | tee log.txt'
  askup check Read '{"file_path":".env"}'
  echo '{"allow":["Bash(make:*)"],"tool":"Bash","input":{"command":"make"}}' | askup check --batch"#)]
#[command(group = clap::ArgGroup::new("call").required(true).args(["tool", "command", "batch"]))]
pub struct Check {
    /// The tool's name, such as Bash, Read or mcp__server__tool
    #[arg(requires = "input")]
    tool: Option<String>,
    /// The tool's input, as a JSON object
    #[arg(value_name = "INPUT_JSON")]
    input: Option<String>,
    /// A command's words, or one whole command line in quotes
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    /// Read one case a line from standard input, and judge each by what that line gives alone
    #[arg(long, conflicts_with = "PolicyFlags")]
    batch: bool,
    /// Judge the call as a sandboxed agent's
    #[arg(long, conflicts_with = "batch")]
    sandbox: bool,
    /// Print the verdict as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Serialize)]
struct Answer<'a> {
    verdict: Ruling,
    reason: &'a str,
    suggestions: &'a [String],
    warnings: Vec<String>,
    /// The simple commands of a sandboxed agent's call that would run on the host.
    unsandboxed: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<Vec<serde_json::Value>>,
}

impl<'a> Answer<'a> {
    fn new(verdict: &'a Verdict, judge: &Judge) -> Self {
        let warnings = judge.problems().iter().map(ToString::to_string).collect();
        Self {
            verdict: verdict.ruling,
            reason: &verdict.reason,
            suggestions: &verdict.suggestions,
            warnings,
            unsandboxed: verdict.host_access.commands.iter().map(|command| command.text.as_str()).collect(),
            parts: None,
        }
    }
}

impl Check {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if self.batch {
            return batch();
        }
        let call = match (self.tool, self.input, self.command.as_slice()) {
            (Some(tool), Some(input), _) => {
                let input =
                    input.parse().context("expected TOOL INPUT_JSON; for a command, write `askup check -- CMD`")?;
                Call::new(tool, input, super::here()?)
            }
            (.., [line]) => Call::shell(line, super::here()?),
            (.., words) => Call::shell(&askup_terms::command_line(words), super::here()?),
        };
        let judge = super::judge_here(&Store::new(Places::from_env()), &self.policy)?;
        let judge = judge.with_sandbox(self.sandbox);
        let tool_call = call.parse()?;
        let verdict = judge.evaluate(&call, &tool_call, &Disk);
        let line = tool_call.command().unwrap_or_default();
        let texts = verdict.parts.iter().map(|part| line.get(part.span.clone()).unwrap_or(""));
        let mut out = io::stdout().lock();
        if self.json {
            let parts = verdict.parts.iter().zip(texts);
            let parts =
                parts.map(|(part, text)| json!({ "command": text, "verdict": part.ruling, "reason": part.reason }));
            output::json_line(&mut out, &Answer { parts: Some(parts.collect()), ..Answer::new(&verdict, &judge) })?;
        } else {
            explain(&mut out, &verdict, &texts.map(|text| excerpt(text, COMMAND_COLUMNS)).collect::<Vec<_>>())?;
        }
        Ok(output::status(verdict.ruling == Ruling::Allow))
    }
}

fn explain(out: &mut impl Write, verdict: &Verdict, texts: &[String]) -> io::Result<()> {
    writeln!(out, "{}: {}", verdict.ruling, visible(&verdict.reason))?;
    if texts.len() > 1 {
        let columns = texts.iter().map(|text| width(text)).max().unwrap_or(0);
        writeln!(out)?;
        for (part, text) in verdict.parts.iter().zip(texts) {
            let padding = columns - width(text);
            writeln!(out, "  {:5}  {text}{:padding$}  {}", part.ruling, "", visible(&part.reason))?;
        }
    }
    for command in &verdict.host_access.commands {
        writeln!(out, "\nThis runs outside the sandbox: {}", excerpt(&command.text, 200))?;
    }
    if verdict.to_classifier {
        writeln!(out, "\nIn auto mode, the classifier decides this.")?;
    }
    for description in &verdict.descriptions {
        writeln!(out, "\nThe classifier also checks {}.", visible(&description.rule.to_string()))?;
    }
    if !verdict.suggestions.is_empty() {
        let rules = verdict.suggestions.iter().map(String::as_str);
        let words: Vec<_> = ["askup", "rules", "add"].into_iter().chain(rules).collect();
        writeln!(out, "\nTo allow it from now on:\n  {}", visible(&askup_terms::command_line(&words)))?;
    }
    Ok(())
}

#[derive(Deserialize)]
struct Case {
    tool: String,
    input: Input,
    cwd: Option<PathBuf>,
    mode: Option<String>,
    sandbox: Option<bool>,
    allow: Option<Vec<String>>,
    ask: Option<Vec<String>>,
    deny: Option<Vec<String>>,
    add_dirs: Option<Vec<PathBuf>>,
    settings: Option<PathBuf>,
}

fn batch() -> anyhow::Result<ExitCode> {
    let (mut input, mut out) = (io::stdin().lock(), io::stdout().lock());
    let mut batch = Batch { store: Store::new(Places::from_env()), here: super::here()?, stamps: HashMap::new() };
    let mut line = Vec::new();
    while input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let judged = if line.len() as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Some(Err(anyhow::anyhow!("the line is longer than {} MiB", MAX_LINE_BYTES >> 20)))
        } else {
            (!text.is_empty()).then(|| batch.judge(text))
        };
        match judged {
            Some(Ok((verdict, judge))) => output::json_line(&mut out, &Answer::new(&verdict, &judge))?,
            Some(Err(error)) => output::json_line(&mut out, &json!({ "error": format!("{error:#}") }))?,
            None => {}
        }
        line.clear();
    }
    Ok(ExitCode::SUCCESS)
}

struct Batch {
    store: Store,
    here: PathBuf,
    /// How each settings file looked when it was last used.
    stamps: HashMap<PathBuf, Option<(u64, u64, i64, i64)>>,
}

impl Batch {
    fn judge(&mut self, line: &[u8]) -> anyhow::Result<(Verdict, Judge)> {
        let case: Case = serde_json::from_slice(line).context("the line is not a case")?;
        let dir = case.cwd.map_or_else(|| self.here.clone(), |cwd| self.here.join(cwd));
        let settings = case.settings.map(|file| dir.join(file));
        settings.iter().for_each(|file| self.forget_if_changed(file));
        let [allow, ask, deny] = [case.allow, case.ask, case.deny].map(Option::unwrap_or_default);
        let layer = Layer {
            directories: case.add_dirs.iter().flatten().map(|added| dir.join(added)).collect(),
            ..Layer::new(Source::ProjectSettings, "the case", RuleSet { allow, ask, deny })
        };
        let scope = Scope { dir: dir.clone(), settings: Vec::from_iter(settings), layers: vec![layer.into()] };
        let judge = self.store.judge_alone(scope, case.mode.map(|mode| mode.parse()).transpose()?)?;
        let judge = judge.with_sandbox(case.sandbox.unwrap_or(false));
        let call = Call::new(case.tool, case.input, dir);
        Ok((judge.evaluate(&call, &call.parse()?, &Disk), judge))
    }

    /// No case may depend on an earlier one, as it would on a file's last good rules.
    fn forget_if_changed(&mut self, file: &Path) {
        let stamp = file.metadata().ok().map(|now| (now.ino(), now.size(), now.ctime(), now.ctime_nsec()));
        if self.stamps.insert(file.to_owned(), stamp).is_some_and(|old| old != stamp) {
            self.store = Store::new(self.store.places().clone());
        }
    }
}
