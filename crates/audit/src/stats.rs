//! Who decided, how long agents waited, what was asked most, and what the classifier cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

use askup_protocol::record::ModelCall;
use askup_protocol::{Decider, Decision, Timestamp, Usage};
use askup_text::{conceal, excerpt};
use foldhash::HashMap;
use foldhash::quality::FixedState;
use serde::Serialize;

use crate::subject::Subject;
use crate::{Entry, Error, Fate, Filter, History};

const SECOND: u64 = 1_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const WAIT_BUCKETS: [u64; 6] = [SECOND, 5 * SECOND, 30 * SECOND, 2 * MINUTE, 10 * MINUTE, HOUR];
const TIMELINE_STEPS: u64 = 60;
const LISTED: usize = 10;
/// Past this many different prompts, the rarer half is forgotten.
const COUNTED_PROMPTS: usize = 40_000;
/// Enough of a prompt's text to find the secrets in what is shown of it.
const KEPT_TEXT_BYTES: usize = 1_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stats {
    pub requests: u64,
    pub allowed: u64,
    pub denied: u64,
    pub withdrawn: u64,
    pub pending: u64,
    /// The requests that reached the inbox.
    pub prompts: u64,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    /// One for each [`Source`], in its order.
    pub sources: Vec<Decisions>,
    pub waiting: Waiting,
    pub commonest: Vec<Prompt>,
    pub classifier: Classifier,
    pub timeline: Timeline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// The policy: a rule, a mode or its own knowledge of what only reads.
    Rule,
    Hook,
    Classifier,
    Agent,
    PersonOnce,
    /// A person, who also saved a rule.
    PersonAlways,
    Timeout,
}

impl Source {
    pub const ALL: [Self; 7] =
        [Self::Rule, Self::Hook, Self::Classifier, Self::Agent, Self::PersonOnce, Self::PersonAlways, Self::Timeout];

    pub fn of(decision: &Decision) -> Self {
        match decision.by {
            Decider::Policy => Self::Rule,
            Decider::Hook => Self::Hook,
            Decider::Classifier => Self::Classifier,
            Decider::Agent => Self::Agent,
            Decider::Person if decision.saved.is_empty() => Self::PersonOnce,
            Decider::Person => Self::PersonAlways,
            Decider::Timeout => Self::Timeout,
        }
    }

    pub fn name(self) -> &'static str {
        ["rule", "hook", "classifier", "agent", "person once", "person always", "timeout"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Decisions {
    pub source: Source,
    pub allowed: u64,
    pub denied: u64,
}

/// The waits of the requests that have ended and that were not settled at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    pub requests: u64,
    pub total_ms: u64,
    pub median_ms: u64,
    pub p95_ms: u64,
    pub longest_ms: u64,
    pub buckets: Vec<Bucket>,
    /// Those that waited longest in all.
    pub agents: Vec<AgentWait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bucket {
    /// `None` in the last.
    pub below_ms: Option<u64>,
    pub requests: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentWait {
    pub agent: String,
    pub requests: u64,
    pub total_ms: u64,
}

/// Prompts for one command, file or address. Its texts are redacted and safe to show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Prompt {
    pub tool: String,
    pub text: String,
    pub prompts: u64,
    pub allowed: u64,
    pub denied: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Classifier {
    pub calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub total_ms: u64,
    /// Millionths of a US dollar, for the calls whose price was known.
    pub cost_micros: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    pub step_ms: u64,
    /// From the first request to the last, with no gap.
    pub steps: Vec<TimeStep>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TimeStep {
    pub at: Timestamp,
    pub requests: u64,
    pub prompts: u64,
}

impl Prompt {
    fn add(&mut self, prompts: u64, allowed: u64, denied: u64) {
        self.prompts += prompts;
        self.allowed += allowed;
        self.denied += denied;
    }
}

impl Classifier {
    fn add(&mut self, &ModelCall { usage, millis, .. }: &ModelCall) {
        let Usage { input_tokens, output_tokens, cached_tokens, cost_micros } = usage;
        self.merge(Self { calls: 1, input_tokens, output_tokens, cached_tokens, total_ms: millis, cost_micros });
    }

    fn merge(&mut self, other: Self) {
        // A model's server states these numbers, so they can be anything.
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.calls, other.calls);
        add(&mut self.input_tokens, other.input_tokens);
        add(&mut self.output_tokens, other.output_tokens);
        add(&mut self.cached_tokens, other.cached_tokens);
        add(&mut self.total_ms, other.total_ms);
        other.cost_micros.into_iter().for_each(|cost| add(self.cost_micros.get_or_insert(0), cost));
    }
}

struct Tally {
    stats: Stats,
    waits: Vec<u64>,
    agents: HashMap<String, (u64, u64)>,
    /// By a hash of the tool and the whole subject.
    prompts: HashMap<u64, Prompt>,
    minutes: BTreeMap<u64, (u64, u64)>,
}

impl Default for Tally {
    fn default() -> Self {
        let sources = Source::ALL.map(|source| Decisions { source, allowed: 0, denied: 0 }).into();
        let (waits, agents, prompts, minutes) = Default::default();
        Self { stats: Stats { sources, ..Stats::default() }, waits, agents, prompts, minutes }
    }
}

impl History {
    pub fn stats(&self, filter: &Filter) -> Result<Stats, Error> {
        Ok(self.fold_in_parallel(filter, Tally::add)?.into_iter().reduce(Tally::merge).unwrap_or_default().finish())
    }
}

impl Tally {
    fn add(&mut self, entry: &Entry) {
        let (stats, at, fate) = (&mut self.stats, entry.request.posted_at, Fate::of(entry));
        let (allowed, denied) = (u64::from(fate == Fate::Allow), u64::from(fate == Fate::Deny));
        stats.requests += 1;
        stats.allowed += allowed;
        stats.denied += denied;
        stats.withdrawn += u64::from(fate == Fate::Withdrawn);
        stats.pending += u64::from(fate == Fate::Pending);
        stats.prompts += u64::from(entry.forwarded);
        (stats.first, stats.last) = (Some(stats.first.map_or(at, |first| first.min(at))), stats.last.max(Some(at)));
        if let Some(decision) = entry.decision() {
            let source = &mut stats.sources[Source::of(decision) as usize];
            (source.allowed, source.denied) = (source.allowed + allowed, source.denied + denied);
        }
        entry.steps.iter().filter_map(|step| step.model_call.as_ref()).for_each(|call| stats.classifier.add(call));
        let minute = self.minutes.entry(at.0 / MINUTE).or_default();
        *minute = (minute.0 + 1, minute.1 + u64::from(entry.forwarded));

        let at_once = entry.steps.is_empty()
            && entry.decision().is_some_and(|decision| matches!(decision.by, Decider::Policy | Decider::Person));
        if fate != Fate::Pending && !at_once {
            self.add_wait(&entry.request.asker.name, entry.waited().as_millis() as u64);
        }
        if entry.forwarded {
            self.prompt(entry).add(1, allowed, denied);
        }
    }

    fn merge(mut self, other: Self) -> Self {
        let add_pair = |sum: &mut (u64, u64), more: (u64, u64)| *sum = (sum.0 + more.0, sum.1 + more.1);
        let (stats, more) = (&mut self.stats, other.stats);
        stats.requests += more.requests;
        stats.allowed += more.allowed;
        stats.denied += more.denied;
        stats.withdrawn += more.withdrawn;
        stats.pending += more.pending;
        stats.prompts += more.prompts;
        (stats.first, stats.last) = (stats.first.into_iter().chain(more.first).min(), stats.last.max(more.last));
        for (source, more) in stats.sources.iter_mut().zip(more.sources) {
            (source.allowed, source.denied) = (source.allowed + more.allowed, source.denied + more.denied);
        }
        stats.classifier.merge(more.classifier);
        self.waits.extend(other.waits);
        other.agents.into_iter().for_each(|(agent, sum)| add_pair(self.agents.entry(agent).or_default(), sum));
        other.minutes.into_iter().for_each(|(minute, sum)| add_pair(self.minutes.entry(minute).or_default(), sum));
        for (hash, Prompt { tool, text, prompts, allowed, denied }) in other.prompts {
            self.prompts
                .entry(hash)
                .or_insert(Prompt { tool, text, ..Prompt::default() })
                .add(prompts, allowed, denied);
        }
        self
    }

    fn add_wait(&mut self, agent: &str, millis: u64) {
        self.waits.push(millis);
        match self.agents.get_mut(agent) {
            Some(sum) => *sum = (sum.0 + 1, sum.1 + millis),
            None => drop(self.agents.insert(agent.into(), (1, millis))),
        }
    }

    fn prompt(&mut self, entry: &Entry) -> &mut Prompt {
        if self.prompts.len() >= COUNTED_PROMPTS {
            let mut counts: Vec<_> = self.prompts.values().map(|prompt| prompt.prompts).collect();
            let median = *counts.select_nth_unstable(COUNTED_PROMPTS / 2).1;
            self.prompts.retain(|_, prompt| prompt.prompts > median);
        }
        let call = &entry.request.call;
        let subject = Subject::of(call);
        let text = subject.text();
        let in_dir = || text.strip_prefix(entry.request.asker.dir.to_str()?)?.strip_prefix('/');
        let text = in_dir().unwrap_or(text);
        self.prompts.entry(FixedState::default().hash_one((&call.tool, text))).or_insert_with(|| Prompt {
            tool: call.tool.clone(),
            text: text[..text.floor_char_boundary(KEPT_TEXT_BYTES)].into(),
            ..Prompt::default()
        })
    }

    fn finish(self) -> Stats {
        let mut commonest: Vec<_> = self.prompts.into_values().collect();
        commonest.sort_unstable_by(|a, b| (b.prompts, &a.tool, &a.text).cmp(&(a.prompts, &b.tool, &b.text)));
        commonest.truncate(LISTED);
        for prompt in &mut commonest {
            (prompt.tool, prompt.text) = (excerpt(&prompt.tool, 80), excerpt(&conceal(&prompt.text), 120));
        }
        Stats { commonest, waiting: waiting(self.waits, self.agents), timeline: timeline(&self.minutes), ..self.stats }
    }
}

fn waiting(mut waits: Vec<u64>, agents: HashMap<String, (u64, u64)>) -> Waiting {
    waits.sort_unstable();
    let percentile =
        |percent: usize| waits.get((waits.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0);
    let mut counted = 0;
    let buckets = WAIT_BUCKETS.map(Some).into_iter().chain([None]).map(|below_ms| {
        let below = waits.partition_point(|wait| below_ms.is_none_or(|limit| *wait < limit));
        Bucket { below_ms, requests: (below - std::mem::replace(&mut counted, below)) as u64 }
    });
    let mut agents: Vec<_> =
        agents.into_iter().map(|(agent, (requests, total_ms))| AgentWait { agent, requests, total_ms }).collect();
    agents.sort_by_cached_key(|wait| (Reverse(wait.total_ms), wait.agent.clone()));
    agents.truncate(LISTED);
    Waiting {
        requests: waits.len() as u64,
        total_ms: waits.iter().sum(),
        median_ms: percentile(50),
        p95_ms: percentile(95),
        longest_ms: percentile(100),
        buckets: buckets.collect(),
        agents,
    }
}

fn timeline(minutes: &BTreeMap<u64, (u64, u64)>) -> Timeline {
    let Some((first, last)) = minutes.keys().next().zip(minutes.keys().next_back()) else { return Timeline::default() };
    let least = ((last - first + 1) * MINUTE).div_ceil(TIMELINE_STEPS);
    let round = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR].into_iter().find(|step| *step >= least);
    let step_ms = round.unwrap_or(least.next_multiple_of(DAY));
    let step_of = |minute: &u64| minute * MINUTE / step_ms;
    let empty = |step| TimeStep { at: Timestamp(step * step_ms), ..TimeStep::default() };
    let mut steps: Vec<_> = (step_of(first)..=step_of(last)).map(empty).collect();
    for (minute, (requests, prompts)) in minutes {
        let step = &mut steps[(step_of(minute) - step_of(first)) as usize];
        (step.requests, step.prompts) = (step.requests + requests, step.prompts + prompts);
    }
    Timeline { step_ms, steps }
}
