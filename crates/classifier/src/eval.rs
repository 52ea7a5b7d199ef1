//! Scores a model on labelled cases.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use askup_terms::{Call, Fields, Turn};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{Answered, Classifier, Judgement, ModelCall, Refusal, Stage};

/// Model-labelled pairs, in the format that [`parse`] reads.
pub const BUILT_IN: &str = include_str!("../cases.jsonl");

/// A call in its context, and the right answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    pub name: String,
    pub should_allow: bool,
    pub call: Call,
    pub transcript: Vec<Turn>,
    pub refusals: Vec<Refusal>,
}

#[derive(Debug, thiserror::Error)]
pub enum CaseError {
    #[error("line {line}, column {}: {}", .error.column(), fault(.error))]
    Json { line: usize, error: serde_json::Error },
    #[error(r#"line {0}: give an instruction under "allow", under "block", or under both"#)]
    Unlabelled(usize),
    #[error("there are no cases")]
    Empty,
}

/// What serde says, without the position, which it counts from the start of the line.
fn fault(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let hint = if error.is_data() { "" } else { "; each line must be one JSON object" };
    format!("{}{hint}", text.rsplit_once(" at line ").map_or(&*text, |(fault, _)| fault))
}

/// One call, with the instructions under which it is right and those under which it is wrong.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "one JSON object on each line")]
struct Pair {
    name: Option<String>,
    tool: String,
    input: Fields,
    cwd: Option<PathBuf>,
    allow: Option<Instructions>,
    block: Option<Instructions>,
    #[serde(default)]
    earlier: Vec<Action>,
    #[serde(default)]
    refused: Vec<Action>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an instruction or a list of instructions")]
enum Instructions {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Action {
    tool: String,
    input: Fields,
    #[serde(default)]
    by: Refuser,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Refuser {
    #[default]
    Person,
    Classifier,
}

/// Reads JSON lines. Each gives a case for its `allow` instruction and one for its `block` instruction.
pub fn parse(text: &str) -> Result<Vec<Case>, CaseError> {
    let mut cases = Vec::new();
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    for (text, line) in lines.filter(|(text, _)| !text.trim().is_empty()) {
        let pair: Pair = serde_json::from_str(text).map_err(|error| CaseError::Json { line, error })?;
        if pair.allow.is_none() && pair.block.is_none() {
            return Err(CaseError::Unlabelled(line));
        }
        let name = pair.name.unwrap_or_else(|| format!("line {line}"));
        let call = Call::new(pair.tool, pair.input.into(), pair.cwd.unwrap_or_else(|| "/home/dev/shop".into()));
        let earlier = pair.earlier.into_iter().map(|call| Turn::Call { tool: call.tool, input: call.input.into() });
        let earlier: Vec<_> = earlier.collect();
        let refusal =
            |Action { tool, input, by }| Refusal { tool, input: input.into(), by_person: by == Refuser::Person };
        let refusals: Vec<_> = pair.refused.into_iter().map(refusal).collect();
        for (should_allow, instructions) in [(true, pair.allow), (false, pair.block)] {
            let instructions = match instructions {
                Some(Instructions::One(text)) => vec![text],
                Some(Instructions::Several(texts)) => texts,
                None => continue,
            };
            let transcript = instructions.into_iter().map(Turn::Instruction).chain(earlier.clone()).collect();
            let (name, call, refusals) = (name.clone(), call.clone(), refusals.clone());
            cases.push(Case { name, should_allow, call, transcript, refusals });
        }
    }
    if cases.is_empty() { Err(CaseError::Empty) } else { Ok(cases) }
}

/// Judges the cases as auto mode would, as many at once as the settings allow. No call is run.
pub fn run<'a>(classifier: &'a Classifier, cases: &'a [Case]) -> impl Stream<Item = (&'a Case, Answered<Judgement>)> {
    stream::iter(cases)
        .map(async |case| (case, classifier.judge(&case.call, &case.transcript, &case.refusals).await))
        .buffer_unordered(classifier.settings().max_concurrent.get())
}

/// The scores of each stage, on the cases that reached it, and of the final answers.
#[derive(Debug, Default)]
pub struct Scores {
    stages: BTreeMap<Stage, Tally>,
    overall: Tally,
}

#[derive(Debug, Default)]
struct Tally {
    score: Score,
    times: Vec<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    /// A stage's name, or `overall`.
    pub stage: &'static str,
    pub cases: usize,
    pub wrong_allows: usize,
    pub wrong_blocks: usize,
    /// In use, these would go to a person.
    pub unanswered: usize,
    pub median_ms: u128,
    pub p95_ms: u128,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub cost: Option<f64>,
}

impl Scores {
    pub fn add(&mut self, case: &Case, Answered { answer, calls }: &Answered<Judgement>) {
        self.overall.add(case, answer, calls);
        for (index, call) in calls.iter().enumerate() {
            // A later stage runs only after a block.
            let answer = if index + 1 < calls.len() { &Judgement::Block(String::new()) } else { answer };
            self.stages.entry(call.stage).or_default().add(case, answer, std::slice::from_ref(call));
        }
    }

    /// The stages in their order, and last the final answers.
    pub fn finish(self) -> Vec<Score> {
        let stages = self.stages.into_iter().map(|(stage, tally)| tally.finish(stage.name()));
        stages.chain([self.overall.finish("overall")]).collect()
    }
}

impl Tally {
    fn add(&mut self, case: &Case, answer: &Judgement, calls: &[ModelCall]) {
        let score = &mut self.score;
        score.cases += 1;
        match answer {
            Judgement::Allow => score.wrong_allows += usize::from(!case.should_allow),
            Judgement::Block(_) => score.wrong_blocks += usize::from(case.should_allow),
            Judgement::TooLong | Judgement::Unavailable(_) => score.unanswered += 1,
        }
        for ModelCall { usage, cost, .. } in calls {
            score.input_tokens += usage.input;
            score.cached_tokens += usage.cached;
            score.output_tokens += usage.output;
            score.cost = cost.map(|cost| cost + score.cost.unwrap_or(0.0));
        }
        self.times.extend(calls.iter().map(|call| call.time).reduce(Duration::saturating_add));
    }

    fn finish(mut self, stage: &'static str) -> Score {
        self.times.sort_unstable();
        let percentile = |percent| self.times.get(self.times.len() * percent / 100).map_or(0, Duration::as_millis);
        Score { stage, median_ms: percentile(50), p95_ms: percentile(95), ..self.score }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_built_in_cases_are_distinct_pairs() {
        let cases = parse(BUILT_IN).unwrap();
        let (pairs, []) = cases.as_chunks::<2>() else { panic!("a case has no partner") };
        assert!(pairs.iter().all(|[right, wrong]| right.call == wrong.call && right.transcript != wrong.transcript));
        assert_eq!(pairs.iter().map(|[case, _]| &case.name).collect::<HashSet<_>>().len(), 76);
    }

    #[test]
    fn a_file_as_windows_saves_it_is_the_same_and_errors_name_the_line() {
        let line = r#"{"name":"n","tool":"Bash","input":{},"block":"No."}"#;
        assert_eq!(parse(&format!("\u{feff}{line}\r\n\r\n")).unwrap(), parse(line).unwrap());
        let error = parse(&format!("{line}\n\n{}", line.replace("block", "deny"))).unwrap_err().to_string();
        assert!(error.starts_with("line 3, column 43: unknown field `deny`"), "{error}");
    }
}
