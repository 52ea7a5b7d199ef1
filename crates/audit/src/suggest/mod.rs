//! Learns allow rules from past answers.
//!
//! The policy names the narrowest rules that would have allowed each approved call. Those, and the directories above
//! their files, are the candidates. The few that settle the most prompts are chosen, and the choice is replayed against
//! every refusal until it allows none.

mod candidates;
mod claude;
mod estimate;

use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use askup_policy::{Judge, Store};
use askup_protocol::Decider;
use askup_terms::{Call, Context, Mode, Ruling, Scope, ToolCall};
use foldhash::{HashMap, HashSet};
use serde::Serialize;

use self::candidates::{Candidates, RuleId};
pub use self::claude::Transcripts;
pub use self::estimate::{PromptEstimate, estimate_prompts};
use crate::judges::{Judges, StillDisk};
use crate::{Error, Filter, History};

/// How many calls' verdicts are remembered.
const REMEMBERED: usize = 200_000;
/// Past this many kinds of prompt, those seen only once are forgotten.
const KINDS: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Suggestion {
    pub rule: String,
    /// How many past prompts the suggested rules would have settled with its help.
    pub saves: u64,
    /// None of those prompts was in the project given to [`Learner::for_project`].
    #[serde(skip)]
    pub is_foreign: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Suggestions {
    /// The one that saves most comes first.
    pub rules: Vec<Suggestion>,
    /// How many approved calls would still be prompts today,
    pub prompts: u64,
    /// and how many of those the rules settle together.
    pub saved: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub rules: usize,
    /// A rule must save at least this many prompts.
    pub least_saves: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { rules: 30, least_saves: 2 }
    }
}

struct Case {
    judge: Arc<Judge>,
    call: Call,
}

impl Case {
    fn is_allowed_by(&self, rules: &[String], tool_call: &ToolCall, disk: &StillDisk) -> bool {
        self.judge.would_allow(rules, &self.call, tool_call, disk)
    }
}

/// Approved calls that lack the same rules.
struct Kind {
    count: u64,
    /// Some were in the project that the rules are for.
    is_local: bool,
    example: Case,
}

/// Gathers answers, and then suggests rules.
pub struct Learner<'a> {
    judges: Judges<'a>,
    disk: StillDisk,
    candidates: Candidates,
    /// What a call lacks, by a hash of it and its judge. `None` if it is no prompt today.
    lacks: HashMap<u64, Option<Arc<[RuleId]>>>,
    kinds: HashMap<Arc<[RuleId]>, Kind>,
    /// How many were left when the rare ones were last forgotten.
    common_kinds: usize,
    prompts: u64,
    refusals: Vec<Case>,
    refused: HashSet<(usize, Call)>,
    bare_judges: HashMap<PathBuf, Arc<Judge>>,
    /// The main checkout of the project that the rules are for, and whether each directory seen belongs to it.
    project: Option<(PathBuf, HashMap<PathBuf, bool>)>,
}

impl<'a> Learner<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            judges: Judges::new(store, None),
            disk: StillDisk::default(),
            candidates: Candidates::default(),
            lacks: HashMap::default(),
            kinds: HashMap::default(),
            common_kinds: 0,
            prompts: 0,
            refusals: Vec::new(),
            refused: HashSet::default(),
            bare_judges: HashMap::default(),
            project: None,
        }
    }

    /// Marks the rules that only projects other than that of `dir` have a use for. Its worktrees count as the project.
    pub fn for_project(&mut self, dir: &Path) {
        self.project = Some((self.judges.store.project(dir).main, HashMap::default()));
    }

    fn is_local(&mut self, context: &Context) -> bool {
        let Some(((main, known), level)) = self.project.as_mut().zip(context.levels.first()) else { return true };
        *known.entry(level.scope.dir.clone()).or_insert_with_key(|dir| self.judges.store.project(dir).main == *main)
    }

    /// Learns from what a person allowed among the matching requests, and from every refusal, matching or not.
    pub fn read_history(&mut self, history: &History, filter: &Filter) -> Result<(), Error> {
        history.for_each(&Filter::default(), |entry| {
            let Some(decision) = entry.decision() else { return Ok(()) };
            let spawned = entry.spawned_command();
            if entry.was_refused() {
                let by_policy = decision.by == Decider::Policy && entry.ruling == Ruling::Deny;
                let (context, call) = (entry.relocate_context(), entry.relocate_call());
                spawned.iter().chain([&*call]).try_for_each(|call| self.refuse(&context, call, by_policy))
            } else if decision.by == Decider::Person && entry.forwarded && filter.matches(&entry) {
                self.approve(&entry.relocate_context(), spawned.as_ref().unwrap_or(&entry.relocate_call()))
            } else {
                Ok(())
            }
        })
    }

    /// Judges with no rules at all, in the default mode.
    fn bare_judge(&mut self, context: &Context) -> Result<Arc<Judge>, Error> {
        let dir = context.levels.first().map(|level| level.scope.dir.clone()).unwrap_or_default();
        if let Some(judge) = self.bare_judges.get(&dir) {
            return Ok(judge.clone());
        }
        let judge = self.judges.store.judge_alone(Scope { dir: dir.clone(), ..Scope::default() }, None)?;
        Ok(self.bare_judges.entry(dir).or_insert(judge).clone())
    }

    /// The context's judge today. Its settings may be gone, as a finished swarm's often are.
    fn judge(&mut self, context: &Arc<Context>) -> Result<Arc<Judge>, Error> {
        self.judges.of(context).or_else(|_| self.bare_judge(context))
    }

    /// A person allowed this call.
    pub fn approve(&mut self, context: &Arc<Context>, call: &Call) -> Result<(), Error> {
        let judge = self.judge(context)?;
        if self.lacks.len() >= REMEMBERED {
            self.lacks.clear();
        }
        let lacks = self.lacks.entry(self.lacks.hasher().hash_one((Arc::as_ptr(&judge), call))).or_insert_with(|| {
            let verdict = judge.evaluate(call, &call.parse().ok()?, &self.disk);
            let lacks = verdict.suggestions.iter().map(|rule| self.candidates.add(rule));
            (verdict.ruling == Ruling::Ask).then(|| lacks.collect::<Option<_>>().unwrap_or_default())
        });
        self.prompts += u64::from(lacks.is_some());
        if let Some(lacks) = lacks.clone().filter(|lacks| !lacks.is_empty()) {
            if self.kinds.len() >= KINDS + self.common_kinds {
                self.kinds.retain(|_, kind| kind.count > 1);
                self.common_kinds = self.kinds.len();
            }
            let is_local = self.is_local(context);
            let new = || Kind { count: 0, is_local, example: Case { judge, call: call.clone() } };
            let kind = self.kinds.entry(lacks).or_insert_with(new);
            kind.count += 1;
            kind.is_local |= is_local;
        }
        Ok(())
    }

    /// Judges by the settings files alone, which is all that stands beside a saved rule in the next run.
    fn lasting_judge(&mut self, context: &Context) -> Result<Arc<Judge>, Error> {
        let dir = context.levels.first().map(|level| level.scope.dir.clone()).unwrap_or_default();
        self.judge(&Arc::new(Context::single(Scope { dir, ..Scope::default() }, Some(Mode::Default))))
    }

    /// This call was refused. Unless the policy itself did that, the refusal also holds under any other rules and mode.
    /// A deny rule's refusal holds once the run that had the rule is over.
    pub fn refuse(&mut self, context: &Arc<Context>, call: &Call, by_policy: bool) -> Result<(), Error> {
        let Ok(tool_call) = call.parse() else { return Ok(()) };
        let own = self.judge(context)?;
        let elsewhere = match by_policy {
            false => Some(self.bare_judge(context)?),
            true if own.evaluate(call, &tool_call, &self.disk).deny_rule().is_some() => {
                Some(self.lasting_judge(context)?)
            }
            true => None,
        };
        for judge in [own].into_iter().chain(elsewhere) {
            let key = (Arc::as_ptr(&judge).addr(), call.clone());
            if self.refused.contains(&key) {
                continue;
            }
            // No allow rule changes a call that is allowed already, or that a deny rule refuses.
            let verdict = judge.evaluate(call, &tool_call, &self.disk);
            if verdict.ruling != Ruling::Allow && verdict.deny_rule().is_none() {
                if let [only] = &verdict.suggestions[..] {
                    self.candidates.veto_all_that_cover(only);
                }
                self.refused.insert(key);
                self.refusals.push(Case { judge, call: call.clone() });
            }
        }
        Ok(())
    }

    pub fn suggest(mut self, limits: Limits) -> Suggestions {
        loop {
            let chosen = self.choose(limits);
            let (rules, saved) = self.count_saves(chosen, limits.least_saves);
            let texts: Vec<_> = rules.iter().map(|suggestion| suggestion.rule.clone()).collect();
            let culprits: HashSet<_> = self.refusals.iter().flat_map(|case| self.culprits(case, &texts)).collect();
            if culprits.is_empty() {
                return Suggestions { rules, prompts: self.prompts, saved };
            }
            culprits.iter().for_each(|rule| self.candidates.veto_all_that_cover(rule));
        }
    }

    /// Takes the best rule again and again. A prompt that lacks several rules counts in part for each.
    fn choose(&self, limits: Limits) -> Vec<RuleId> {
        let is_possible = |lacks: &[RuleId]| lacks.iter().all(|rule| self.candidates.covering(*rule).next().is_some());
        let kinds = self.kinds.iter().filter(|(lacks, _)| is_possible(lacks));
        let mut open: Vec<_> = kinds.map(|(lacks, kind)| (lacks.to_vec(), kind.count)).collect();
        let mut chosen = Vec::new();
        while chosen.len() < limits.rules {
            // Shares are in 840ths, which any number of rules up to eight divides.
            let mut scores = HashMap::<RuleId, (u64, u64)>::default();
            for (lacks, count) in &open {
                for rule in lacks.iter().flat_map(|rule| self.candidates.covering(*rule)) {
                    let (share, uses) = scores.entry(rule).or_default();
                    (*share, *uses) = (*share + count * 840 / lacks.len() as u64, *uses + count);
                }
            }
            let worthy = scores.into_iter().filter(|(_, (_, uses))| *uses >= limits.least_saves);
            let Some((best, _)) = worthy.max_by_key(|(rule, (share, _))| (*share, self.candidates.narrowness(*rule)))
            else {
                break;
            };
            chosen.push(best);
            open.retain_mut(|(lacks, _)| {
                lacks.retain(|rule| !self.candidates.covering(*rule).any(|rule| rule == best));
                !lacks.is_empty()
            });
        }
        chosen
    }

    /// Replays the approved calls under the chosen rules, and leaves out those that turn out to save too little.
    fn count_saves(&self, mut chosen: Vec<RuleId>, least: u64) -> (Vec<Suggestion>, u64) {
        loop {
            let texts: Vec<_> = chosen.iter().map(|rule| self.candidates.text(*rule).to_owned()).collect();
            let (mut saves, mut saved) = (HashMap::<RuleId, u64>::default(), 0);
            let mut local = HashSet::default();
            for (lacks, Kind { count, is_local, example }) in &self.kinds {
                let used = |rule: &RuleId| self.candidates.covering(*rule).filter(|rule| chosen.contains(rule)).last();
                if let Some(used) = lacks.iter().map(used).collect::<Option<HashSet<_>>>()
                    && example.call.parse().is_ok_and(|tool_call| example.is_allowed_by(&texts, &tool_call, &self.disk))
                {
                    saved += count;
                    local.extend(used.iter().copied().filter(|_| *is_local));
                    used.into_iter().for_each(|rule| *saves.entry(rule).or_default() += count);
                }
            }
            chosen.retain(|rule| saves.get(rule).is_some_and(|saves| *saves >= least));
            if chosen.len() == texts.len() {
                let mut rules: Vec<_> = chosen
                    .iter()
                    .zip(texts)
                    .map(|(id, rule)| Suggestion { rule, saves: saves[id], is_foreign: !local.contains(id) })
                    .collect();
                rules.sort_by(|a, b| (b.saves, &a.rule).cmp(&(a.saves, &b.rule)));
                return (rules, saved);
            }
        }
    }

    /// The fewest of `rules` that allow a refused call, or none if all together do not.
    fn culprits(&self, case: &Case, rules: &[String]) -> Vec<String> {
        let Ok(tool_call) = case.call.parse() else { return Vec::new() };
        if !case.is_allowed_by(rules, &tool_call, &self.disk) {
            return Vec::new();
        }
        let mut needed = rules.to_vec();
        for index in (0..needed.len()).rev() {
            let rule = needed.remove(index);
            if !case.is_allowed_by(&needed, &tool_call, &self.disk) {
                needed.push(rule);
            }
        }
        needed
    }
}
