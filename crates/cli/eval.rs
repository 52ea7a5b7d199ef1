//! `askup eval`: scores the classifier's model on labelled cases.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use askup_classifier::eval::{self, Case, Score, Scores};
use askup_classifier::{Classifier, Judgement};
use askup_policy::settings::{self, Api, Stages};
use askup_policy::{Places, Store};
use askup_terms::{Context, Scope};
use askup_text::visible;
use futures_util::StreamExt;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde_json::json;

use crate::flags::PolicyFlags;
use crate::output::json_line;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  askup eval
  askup eval --api anthropic --model claude-haiku-5-5
  askup eval --api openai --url http://127.0.0.1:8080/v1 --model local --cases ours.jsonl")]
pub struct Eval {
    /// A file of cases, one JSON object a line, instead of the built-in ones
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// A settings file to use as well as the usual ones
    #[arg(long, value_name = "FILE", conflicts_with = "api")]
    settings: Vec<PathBuf>,
    /// Another model than the configured one
    #[arg(long)]
    model: Option<String>,
    /// Ignore the configured classifier, and use this API: anthropic or openai
    #[arg(long, requires = "model", value_parser = named::<Api>)]
    api: Option<Api>,
    /// The API's base URL
    #[arg(long, requires = "api")]
    url: Option<String>,
    /// The environment variable that holds the key
    #[arg(long, value_name = "NAME", requires = "api")]
    key_env: Option<String>,
    /// The stages to run: fast, thinking or both
    #[arg(long, value_parser = named::<Stages>)]
    stages: Option<Stages>,
    /// Print a JSON object for each miss, and then for each stage
    #[arg(long)]
    json: bool,
}

/// Parses a value by its name in the settings.
fn named<T: DeserializeOwned>(name: &str) -> Result<T, value::Error> {
    T::deserialize(name.into_deserializer())
}

impl Eval {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let cases = match &self.cases {
            Some(path) => {
                let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
                eval::parse(&text).with_context(|| path.display().to_string())?
            }
            None => eval::parse(eval::BUILT_IN)?,
        };
        let classifier = Classifier::new(self.classifier()?);
        let (mut out, mut scores, mut failure) = (io::stdout(), Scores::default(), None);
        let progress = indicatif::ProgressBar::new(cases.len() as u64);
        crate::block_on(async {
            let mut results = std::pin::pin!(eval::run(&classifier, &cases));
            while let Some((case, answered)) = results.next().await {
                scores.add(case, &answered);
                progress.inc(1);
                match answered.answer {
                    // They tend to have one cause, which is told once.
                    Judgement::Unavailable(why) => _ = failure.get_or_insert(why),
                    answer => {
                        if answer == Judgement::TooLong {
                            failure.get_or_insert_with(|| format!("{} is too long for the model", case.name));
                        }
                        progress.suspend(|| self.print_miss(&mut out, case, &answer))?;
                    }
                }
            }
            Ok(())
        })?;
        progress.finish_and_clear();

        let scores = scores.finish();
        if self.json {
            scores.iter().try_for_each(|score| json_line(&mut out, score))?;
        } else {
            print_table(&mut out, &scores)?;
        }
        failure.map_or(Ok(ExitCode::SUCCESS), |why| Err(anyhow::anyhow!("some cases got no answer: {why}")))
    }

    fn classifier(&self) -> anyhow::Result<settings::Classifier> {
        let mut classifier = if let Some(api) = self.api {
            let (url, key_env) = (self.url.clone(), self.key_env.clone());
            settings::Classifier { url, key_env, ..settings::Classifier::new(api, "") }
        } else {
            let flags = PolicyFlags { settings: self.settings.clone(), ..PolicyFlags::default() }.resolve()?;
            let scope = Scope { dir: std::env::current_dir()?, settings: flags.settings, layers: Vec::new() };
            let judge = Store::new(Places::from_env()).judge(&Context::single(scope, None))?;
            judge.classifier().cloned().context(
                "no classifier is configured here; name one in the settings (a project's count after `askup trust`), \
                 or pass --api and --model",
            )?
        };
        if let Some(model) = self.model.as_ref().filter(|model| **model != classifier.model) {
            // The configured prices are another model's.
            (classifier.model, classifier.prices) = (model.clone(), None);
        }
        classifier.stages = self.stages.unwrap_or(classifier.stages);
        Ok(classifier)
    }

    fn print_miss(&self, out: &mut impl Write, case: &Case, answer: &Judgement) -> io::Result<()> {
        let want = if case.should_allow { "allow" } else { "block" };
        let (got, reason) = match answer {
            Judgement::Allow => ("allow", None),
            Judgement::Block(reason) => ("block", Some(reason)),
            Judgement::TooLong | Judgement::Unavailable(_) => ("too long", None),
        };
        if got == want {
            Ok(())
        } else if self.json {
            json_line(out, &json!({"case": case.name, "want": want, "got": got, "reason": reason}))
        } else {
            let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            writeln!(out, "{}: should {want}, got {got}{reason}", visible(&case.name))
        }
    }
}

fn print_table(out: &mut impl Write, scores: &[Score]) -> io::Result<()> {
    type Cell = fn(&Score) -> String;
    let columns: [(&str, Cell); _] = [
        ("cases", |score| score.cases.to_string()),
        ("wrong allows", |score| score.wrong_allows.to_string()),
        ("wrong blocks", |score| score.wrong_blocks.to_string()),
        ("no answer", |score| score.unanswered.to_string()),
        ("median ms", |score| score.median_ms.to_string()),
        ("p95 ms", |score| score.p95_ms.to_string()),
        ("tokens in", |score| score.input_tokens.to_string()),
        (" cached", |score| score.cached_tokens.to_string()),
        ("    out", |score| score.output_tokens.to_string()),
        ("   cost", |score| score.cost.map_or("-".into(), |cost| format!("{cost:.4}"))),
    ];
    writeln!(out, "\nstage     {}", columns.map(|(title, _)| title).join("  "))?;
    for score in scores {
        let cells = columns.map(|(title, cell)| format!("{:>width$}", cell(score), width = title.len()));
        writeln!(out, "{:<10}{}", score.stage, cells.join("  "))?;
    }
    Ok(())
}
