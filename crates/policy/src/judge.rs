//! Judges calls over all the levels of one agent's context.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::Arc;

use askup_terms::{Available, Call, Context, HostAccess, Mode, Role, RuleSet, Ruling, Source, ToolCall};
use foldhash::fast::FixedState;

use crate::evaluate::{
    Connection, Evaluation, Finder, Finding, Outcome, Placement, Request, Rules, Setting, gravest, to_host_command,
};
use crate::fs::Place;
use crate::index::Index;
use crate::policy::{Bound, Policy, absolute_text};
use crate::rule::Content;
use crate::settings::{Classifier, Hooks};
use crate::{Cause, Citation, Description, Error, FileSystem, Part, Problem, Rule, Verdict};
use askup_terms::ToolKind;

/// One agent's policy at one moment. It does no I/O but through the file system that it is given.
pub struct Judge {
    pub(crate) levels: Vec<Level>,
    /// Positions of the first and the last level that judges.
    own: usize,
    outermost: usize,
    available: Available,
}

pub(crate) struct Level {
    pub policy: Arc<Policy>,
    pub role: Role,
    mode: Mode,
    sandboxed: bool,
}

/// The `may_approve` rules of an agent: what it may allow its descendants.
pub struct Grant(Bound);

impl Grant {
    /// Path rules start at `dir`, the granter's directory.
    pub fn new(rules: &[String], dir: &Path) -> Result<Self, Error> {
        for rule in rules {
            if matches!(Rule::parse(rule, Ruling::Allow)?.content, Content::Prompt(_)) {
                let fault = "is a description, which a grant cannot hold; name the commands".into();
                return Err(crate::RuleError { ruling: Ruling::Allow, rule: rule.clone(), fault }.into());
            }
        }
        let dir = Place::on_disk(absolute_text(dir)?);
        Ok(Self(Bound { dir: Some(dir.clone()), ..trial(rules, dir) }))
    }
}

/// The same few rules are offered, and so tried, for call after call.
const REMEMBERED_TRIALS: usize = 32;

fn trial(rules: &[String], base: Place) -> Bound {
    thread_local!(static COMPILED: RefCell<[(RuleSet, Arc<Index>); REMEMBERED_TRIALS]> = RefCell::default());
    let index = COMPILED.with_borrow_mut(|compiled| {
        let (known, index) = &mut compiled[FixedState::default().hash_one(rules) as usize % REMEMBERED_TRIALS];
        if known.allow != rules {
            rules.clone_into(&mut known.allow);
            *index = Arc::new(Index::compile(known));
        }
        Arc::clone(index)
    });
    Bound { index, source: Source::Session, origin: "this answer".into(), base, dir: None }
}

impl Judge {
    pub(crate) fn new(context: &Context, policies: Vec<Arc<Policy>>, any_mode: bool) -> Result<Self, Error> {
        let judges = |level: &askup_terms::Level| level.role == Role::Judge;
        let own = context.levels.iter().position(judges).ok_or(Error::NoJudge)?;
        let outermost = context.levels.iter().rposition(judges).unwrap_or(own);
        let available = Available {
            bypass: any_mode || !policies.iter().any(|policy| policy.bypass_disabled),
            auto: any_mode
                || (policies[outermost].classifier.is_some() && !policies.iter().any(|policy| policy.auto_disabled)),
        };
        let levels = context.levels.iter().zip(policies).map(|(level, policy)| {
            // A file can never be the opt-in that bypassing needs.
            let named = level.mode.or(policy.default_mode.filter(|mode| *mode != Mode::BypassPermissions));
            let mode = named.filter(|mode| match mode {
                Mode::BypassPermissions => available.bypass,
                Mode::Auto => available.auto,
                mode => *mode != Mode::Bubble,
            });
            Level { policy, role: level.role, mode: mode.unwrap_or_default(), sandboxed: level.sandboxed }
        });
        Ok(Self { levels: levels.collect(), own, outermost, available })
    }

    /// Returns the judge of the same context for an agent that has a sandbox, or has none.
    #[must_use]
    pub fn with_sandbox(&self, sandboxed: bool) -> Self {
        let levels = self.levels.iter().map(|level| Level { policy: Arc::clone(&level.policy), sandboxed, ..*level });
        Self { levels: levels.collect(), ..*self }
    }

    pub(crate) fn own(&self) -> &Policy {
        &self.levels[self.own].policy
    }

    /// The mode in force at the first level that judges. One that is switched off counts as `default`.
    pub fn mode(&self) -> Mode {
        self.levels[self.own].mode
    }

    /// The modes that settings leave open. Bypassing also needs its opt-in, which is the caller's to know.
    pub fn available(&self) -> Available {
        self.available
    }

    /// The hooks of the outermost level that judges, so that a spawned child gains nothing by its directory.
    pub fn hooks(&self) -> &Hooks {
        &self.levels[self.outermost].policy.hooks
    }

    /// The classifier of that same level.
    pub fn classifier(&self) -> Option<&Classifier> {
        self.levels[self.outermost].policy.classifier.as_ref()
    }

    /// The root of the project that [`hooks`](Self::hooks) belong to.
    pub fn project(&self) -> &Path {
        Path::new(&self.levels[self.outermost].policy.project.given)
    }

    /// The warnings about this context's own files and layers.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = self.levels.iter().flat_map(|level| &level.policy.problems).cloned().collect();
        problems.sort();
        problems.dedup();
        problems
    }

    /// The allow rules that do not count because their level is in auto mode.
    pub fn set_aside(&self) -> Vec<Citation> {
        let in_auto = self.levels.iter().filter(|level| level.role == Role::Judge && level.mode == Mode::Auto);
        let mut citations = Vec::new();
        for bound in in_auto.flat_map(|level| &level.policy.sources) {
            for citation in
                bound.index.entries.iter().filter(|entry| entry.bypasses_model()).map(|entry| bound.cite(entry))
            {
                if !citations.contains(&citation) {
                    citations.push(citation);
                }
            }
        }
        citations
    }

    /// Returns whether both judges were built from the same settings, so that they give the same verdicts.
    pub fn is_same_snapshot(&self, other: &Self) -> bool {
        let is_same = |(first, second): (&Level, &Level)| {
            Arc::ptr_eq(&first.policy, &second.policy)
                && (first.role, first.mode, first.sandboxed) == (second.role, second.mode, second.sandboxed)
        };
        self.levels.len() == other.levels.len() && self.levels.iter().zip(&other.levels).all(is_same)
    }

    /// Evaluates `call`, whose [parsed](Call::parse) form is `tool_call`. The strictest level decides.
    pub fn evaluate(&self, call: &Call, tool_call: &ToolCall, fs: &dyn FileSystem) -> Verdict {
        if let ToolCall::Network(network) = tool_call
            && let Some(verdict) = Verdict::for_settled_connection(network)
        {
            return verdict;
        }
        let request = self.request(call, tool_call, fs);
        let outcomes: Vec<_> = self.levels.iter().map(|level| level.evaluation(&request, None).run()).collect();
        let decisive = outcomes
            .iter()
            .filter_map(Outcome::decisive)
            .min_by_key(|(finding, _)| std::cmp::Reverse(finding.weight()));
        let (ruling, cause, reason) = match decisive {
            Some((finding, step)) => (finding.ruling, finding.cause.clone(), sentence(&request, finding, step)),
            None => (Ruling::Ask, Cause::NoRule, "no level judged the call".into()),
        };
        let asks = |outcome: &Outcome| outcome.decisive().is_some_and(|(finding, _)| finding.ruling == Ruling::Ask);
        let asking = self.levels.iter().zip(&outcomes).filter(|(_, outcome)| asks(outcome));
        let asking_steps = asking.clone().flat_map(|(level, outcome)| {
            let evaluation = level.evaluation(&request, None);
            evaluation.open_steps(outcome).map(move |step| (evaluation.for_step(step), step))
        });
        let exposes_secret = ruling == Ruling::Ask && asking_steps.clone().any(|(_, step)| step.exposes_secret());
        // Neither a model nor a description can tell what the project's code will do on the host, or what a private
        // address exposes.
        let excludes_model = { asking_steps }.any(|(evaluation, step)| {
            evaluation.get_project_code(step).is_some()
                || evaluation.find_uncovered_connections(step).any(|connection| connection.is_private)
        });
        let mut verdict = Verdict {
            exposes_secret,
            to_classifier: ruling == Ruling::Ask
                && cause.model_may_settle()
                && request.kind != ToolKind::Merge
                && !excludes_model
                && asking.clone().all(|(level, _)| level.mode == Mode::Auto),
            suggestions: if cause == Cause::NoRule { self.suggest(&request, asking.clone()) } else { Vec::new() },
            ..Verdict::new(ruling, cause, reason)
        };
        if ruling == Ruling::Ask
            && self.levels.iter().any(|level| level.role == Role::Judge && level.mode == Mode::DontAsk)
        {
            verdict.reason.push_str("; dontAsk mode denies what would ask");
            (verdict.ruling, verdict.cause, verdict.to_classifier) = (Ruling::Deny, Cause::Mode(Mode::DontAsk), false);
        }
        if verdict.ruling != Ruling::Deny {
            let open_levels = asking.filter(|_| verdict.is_open() && !excludes_model).map(|(level, _)| level);
            verdict.descriptions = self.descriptions(&request, open_levels);
            verdict.host_access = self.get_host_access(&request);
            verdict.concurrency = self.find_concurrency_limits(&request);
        }
        verdict.parts = parts(&request, outcomes);
        verdict
    }

    /// Whether the grant covers all of the call that is still open. It never covers an ask rule or a safety check.
    pub fn covers(&self, grant: &Grant, call: &Call, tool_call: &ToolCall, fs: &dyn FileSystem) -> bool {
        self.allows_with(&self.request(call, tool_call, fs), &grant.0)
    }

    /// Whether the call would be allowed with these allow rules added to the project's settings.
    pub fn would_allow(&self, rules: &[String], call: &Call, tool_call: &ToolCall, fs: &dyn FileSystem) -> bool {
        self.allows_with(&self.request(call, tool_call, fs), &self.trial(rules))
    }

    fn trial(&self, rules: &[String]) -> Bound {
        trial(rules, self.own().project.clone())
    }

    fn allows_with(&self, request: &Request<'_>, extra: &Bound) -> bool {
        let allows = |level: &Level| {
            level
                .evaluation(request, Some(extra))
                .run()
                .decisive()
                .is_none_or(|(finding, _)| finding.ruling == Ruling::Allow)
        };
        self.levels.iter().all(allows)
    }

    fn request<'a>(&'a self, call: &'a Call, tool_call: &'a ToolCall, fs: &'a dyn FileSystem) -> Request<'a> {
        let at_home = self.levels.iter().all(|level| call.cwd.as_os_str() == level.policy.dir.given.as_str());
        let finder = Finder::new(self, fs);
        let sandboxed = self.levels.iter().any(|level| level.sandboxed);
        let mut request =
            Request::new(call, tool_call, &Setting { home: self.own().home(), at_home, sandboxed }, finder);
        if let ToolCall::Merge(merge) = tool_call {
            let roots = self.levels.iter().flat_map(|level| [&level.policy.project, &level.policy.main_checkout]);
            let repository = merge.repository.as_deref().and_then(Path::to_str);
            request.checkouts = roots.flat_map(Place::forms).chain(repository).map(crate::path::normalize).collect();
            request.checkouts.sort();
            request.checkouts.dedup();
        }
        request
    }

    fn get_host_access(&self, request: &Request<'_>) -> HostAccess {
        let mut access = HostAccess::default();
        let sandboxed_levels = self.levels.iter().filter(|level| level.sandboxed);
        if request.kind == ToolKind::Network || sandboxed_levels.clone().next().is_none() {
            return access;
        }
        access.whole_line = request.escapes_sandbox();
        for step in &request.steps {
            let part = step.command.as_ref().filter(|_| step.host_run.is_some());
            access.commands.extend(part.and_then(|part| to_host_command(part, request.line)));
            let is_uncovered = |connection: &&Connection| {
                let mut judging = self.levels.iter().filter(|level| level.role == Role::Judge);
                step.host_run.is_none()
                    && judging.any(|level| level.evaluation(request, None).find_connection_allow(connection).is_none())
            };
            access
                .hosts
                .extend(step.connections.iter().filter(is_uncovered).map(|connection| connection.destination.clone()));
        }
        access.hosts.sort();
        access.hosts.dedup();
        access
    }

    /// Returns whether a deny or ask rule of any level covers reading `file`.
    pub(crate) fn is_read_guarded(&self, file: &Place) -> bool {
        self.levels.iter().any(|level| level.rules(None).file_guard(file, askup_shell::Access::Read).is_some())
    }

    /// Returns a hash that is equal for judges with the same [`is_read_guarded`](Self::is_read_guarded).
    pub(crate) fn get_guard_digest(&self) -> u64 {
        self.levels.iter().fold(0, |digest, level| digest.rotate_left(7) ^ level.policy.get_guard_digest())
    }

    /// Where several sources limit the same rule, the smallest slot count applies.
    fn find_concurrency_limits(&self, request: &Request<'_>) -> Vec<(String, u32)> {
        let mut limits = Vec::new();
        for level in &self.levels {
            for (bound, slot_count) in &level.policy.concurrency {
                let rules = Rules { sources: std::slice::from_ref(bound), ..Rules::new(&level.policy) };
                let evaluation =
                    Evaluation { rules, mode: Mode::Default, role: Role::Limit, ..level.evaluation(request, None) };
                if evaluation.matches_any_guard() {
                    limits.extend(bound.index.entries.iter().map(|entry| (entry.text.clone(), *slot_count)));
                }
            }
        }
        limits.sort();
        limits.dedup_by(|later, earlier| later.0 == earlier.0);
        limits
    }

    /// An offer is made only if it does allow the call.
    fn suggest<'a>(
        &self,
        request: &Request<'_>,
        mut asking: impl Iterator<Item = (&'a Level, &'a Outcome)> + Clone,
    ) -> Vec<String> {
        let mut rules = Vec::new();
        for (level, outcome) in asking.clone() {
            let Some(mut more) = level.evaluation(request, None).suggest(outcome) else { return Vec::new() };
            more.retain(|rule| !rules.contains(rule));
            rules = if rules.is_empty() { more } else { [rules, more].concat() };
        }
        let trial = self.trial(&rules);
        let is_safe = !rules.iter().any(|rule| askup_text::holds_secret(rule));
        let settles = |(level, outcome): (&Level, _)| level.evaluation(request, Some(&trial)).settles(outcome);
        if is_safe && asking.all(settles) { rules } else { Vec::new() }
    }

    fn descriptions<'a>(&self, request: &Request<'_>, asking: impl Iterator<Item = &'a Level>) -> Vec<Description> {
        let of = |level: &Level, allow: bool| -> Vec<Description> {
            let rules = level.rules(None);
            let allows = allow.then(|| rules.tool_allows(request)).into_iter().flatten();
            let guards = (!allow).then(|| rules.tool_guards(request)).into_iter().flatten();
            let described = allows.chain(guards).filter_map(|hit| match &hit.entry.rule.content {
                Content::Prompt(text) => Some(Description { text: text.clone(), rule: hit.cite() }),
                _ => None,
            });
            described.collect()
        };
        let common = asking.map(|level| of(level, true)).reduce(|mut common, more| {
            common.retain(|description| more.iter().any(|other| other.text == description.text));
            common
        });
        let mut all = Vec::new();
        for description in self.levels.iter().flat_map(|level| of(level, false)).chain(common.into_iter().flatten()) {
            if !all.contains(&description) {
                all.push(description);
            }
        }
        all
    }
}

impl Level {
    pub fn rules<'a>(&'a self, extra: Option<&'a Bound>) -> Rules<'a> {
        Rules { extra, narrow_only: self.mode == Mode::Auto, ..Rules::new(&self.policy) }
    }

    fn evaluation<'a>(&'a self, request: &'a Request<'a>, extra: Option<&'a Bound>) -> Evaluation<'a> {
        let is_confinable = request.kind.family().is_some();
        let placement = if self.sandboxed && is_confinable { Placement::Sandbox } else { Placement::Unconfined };
        Evaluation { request, rules: self.rules(extra), mode: self.mode, role: self.role, placement }
    }
}

/// The finding with its subject: the part of the command line that it is about, or the call.
fn sentence(request: &Request<'_>, finding: &Finding, step: Option<usize>) -> String {
    let several = request.steps.len() > 1;
    let part =
        step.filter(|_| several && finding.cause != Cause::ReadOnly).and_then(|at| request.steps[at].command.as_ref());
    let reason = &finding.reason;
    match part.and_then(|part| request.line.get(part.span.clone())) {
        Some(text) => ["`", &askup_text::excerpt(text, 60), "` ", reason].concat(),
        None if request.kind == ToolKind::Shell => ["the command ", reason].concat(),
        None => [request.tool, " ", reason].concat(),
    }
}

fn parts(request: &Request<'_>, mut outcomes: Vec<Outcome>) -> Vec<Part> {
    let mut parts = Vec::with_capacity(if request.kind == ToolKind::Shell { request.steps.len() } else { 0 });
    parts.extend(request.steps.iter().enumerate().filter_map(|(at, step)| {
        let span = step.command.as_ref()?.span.clone();
        let finding = gravest(outcomes.iter_mut().map(|outcome| outcome.steps[at].take()))?;
        Some(Part { span, ruling: finding.ruling, reason: finding.reason.into_owned() })
    }));
    parts
}
