//! The evaluation steps, for one level.

mod clearance;
mod files;
mod git;
mod host;
mod interplay;
mod matching;
mod merge;
mod network;
mod request;
mod safety;
mod suggest;

use std::borrow::Cow;

use askup_shell::Access;
use askup_terms::{Mode, Role, Ruling, ToolCall, ToolCheck};

pub use self::files::MAX_ENTRIES;
use self::files::Reach;
pub(crate) use self::files::{Finder, Found};
pub(crate) use self::host::{Placement, to_host_command};
use self::matching::is_write;
pub(crate) use self::matching::{Hit, Rules, patterns};
pub(crate) use self::network::Connection;
use self::request::Step;
pub(crate) use self::request::{Request, Setting};
use crate::{Cause, Kind};
use askup_terms::ToolKind;

/// What one step of the evaluation says of a call or a part.
#[derive(Clone)]
pub(crate) struct Finding {
    pub ruling: Ruling,
    pub cause: Cause,
    /// A predicate whose subject is the call or the part.
    pub reason: Cow<'static, str>,
}

impl Finding {
    fn new(ruling: Ruling, cause: Cause, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { ruling, cause, reason: reason.into() }
    }

    fn ask(cause: Cause, reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Ruling::Ask, cause, reason)
    }

    fn by_rule(hit: Hit<'_>, lead: &str) -> Self {
        let citation = hit.cite();
        let reason = citation.after(lead);
        Self::new(citation.ruling, Cause::Rule(citation), reason)
    }

    fn by_doubt(hit: Hit<'_>, lead: &str) -> Self {
        let citation = hit.cite();
        let reason = citation.after(lead);
        Self::ask(Cause::CouldMatch(citation), reason)
    }

    /// Of two findings the greater decides. Among asks, those that only a person may settle are greater.
    pub fn weight(&self) -> (Ruling, u8) {
        let rank = match self.cause {
            Cause::ReadOnly => 0,
            Cause::NoRule | Cause::Sandbox => 1,
            Cause::Safety { model_may_settle: true } | Cause::Mode(_) => 2,
            Cause::Safety { model_may_settle: false } => 3,
            Cause::CouldMatch(_) => 4,
            Cause::ToolCheck | Cause::Interactive => 5,
            Cause::Rule(_) => 6,
        };
        (self.ruling, rank)
    }
}

/// The first of the weightiest findings.
pub(crate) fn gravest(findings: impl IntoIterator<Item = Option<Finding>>) -> Option<Finding> {
    findings.into_iter().flatten().min_by_key(|finding| std::cmp::Reverse(finding.weight()))
}

/// What one level says.
#[derive(Default)]
pub(crate) struct Outcome {
    /// About the call as a whole. Where `decides` is set, it stands whatever the steps say.
    pub call: Option<Finding>,
    pub decides: bool,
    /// One for each of the request's steps.
    pub steps: Vec<Option<Finding>>,
}

impl Outcome {
    /// The finding that decides, and the step that it is about. A level that only limits may have none.
    pub fn decisive(&self) -> Option<(&Finding, Option<usize>)> {
        let steps = self.steps.iter().enumerate().filter_map(|(at, finding)| Some((finding.as_ref()?, Some(at))));
        let all = self.call.iter().map(|finding| (finding, None)).chain(steps.filter(|_| !self.decides));
        all.min_by_key(|(finding, _)| std::cmp::Reverse(finding.weight()))
    }
}

/// One level's look at one call.
#[derive(Clone, Copy)]
pub(crate) struct Evaluation<'a> {
    pub request: &'a Request<'a>,
    pub rules: Rules<'a>,
    pub mode: Mode,
    pub role: Role,
    pub placement: Placement,
}

/// What allows all of a call at once.
#[derive(Clone, Copy)]
struct Blanket<'a> {
    whole: Option<Hit<'a>>,
    /// An exact rule for the command line. It covers all that the line plainly says.
    line: Option<Hit<'a>>,
}

impl<'a> Evaluation<'a> {
    pub fn run(self) -> Outcome {
        let Self { request, .. } = self;
        let leaves_sandbox = request.steps.iter().any(|step| self.for_step(step).placement == Placement::Host);
        let rules = Rules { on_host: leaves_sandbox, ..self.rules };
        let is_confined = self.placement == Placement::Sandbox && request.kind == ToolKind::Shell && !leaves_sandbox;
        let blanket = self.blanket();
        let steps: Vec<_> = request.steps.iter().map(|step| self.step(step, blanket)).collect();
        let whole = rules.whole_guard(request).filter(|hit| hit.entry.ruling == Ruling::Deny || !is_confined);
        let whole = whole.map(|hit| Finding::by_rule(hit, "matches"));
        let start = request.start.as_ref().and_then(|start| self.step(start, Blanket { line: None, ..blanket }));
        let call = gravest([
            self.unlisted_tool(),
            Self { rules, ..self }.call_guard(),
            start.filter(|start| start.ruling != Ruling::Allow),
        ]);

        let is_deny_rule =
            |finding: &Finding| finding.ruling == Ruling::Deny && matches!(finding.cause, Cause::Rule(_));
        if whole.iter().chain(&call).chain(steps.iter().flatten()).any(is_deny_rule) {
            return Outcome { call: gravest([whole, call]), decides: false, steps };
        }
        if let Some(finding) = whole.or_else(|| self.tool_says()) {
            return Outcome { call: Some(finding), decides: true, steps };
        }
        let for_person = match (request.check, &request.fault) {
            (Some(ToolCheck::Ask(reason)), _) => Some(format!("needs a person: {reason}")),
            (_, fault) => fault.as_ref().map(|fault| format!("cannot be judged: {fault}")),
        };
        let for_person = for_person.map(|reason| match self.mode {
            Mode::Plan if request.fault.is_some() => in_plan_mode(&reason),
            _ => Finding::ask(Cause::ToolCheck, reason),
        });
        let idle = (steps.is_empty() && self.role == Role::Judge)
            .then(|| Finding::new(Ruling::Allow, Cause::ReadOnly, "does nothing"));
        Outcome { call: gravest([call, for_person, idle]), decides: false, steps }
    }

    /// Returns whether a deny or ask rule certainly matches the call or one of its parts.
    pub fn matches_any_guard(self) -> bool {
        let Self { request, rules, .. } = self;
        let blanket = Blanket { whole: None, line: None };
        let mut findings = request.steps.iter().filter_map(|step| self.step(step, blanket));
        rules.whole_guard(request).or_else(|| rules.call_guard(request)).is_some()
            || findings.any(|finding| matches!(finding.cause, Cause::Rule(_)))
    }

    /// Returns the evaluation that applies to `step`, which differs from that of the call if the step runs on the host.
    pub fn for_step(self, step: &Step) -> Self {
        if self.placement == Placement::Unconfined || step.host_run.is_none() {
            return self;
        }
        Self { placement: Placement::Host, rules: Rules { on_host: true, ..self.rules }, ..self }
    }

    fn blanket(self) -> Blanket<'a> {
        let is_shell = self.request.kind == ToolKind::Shell;
        Blanket {
            whole: self.rules.call_allow(self.request),
            line: is_shell.then(|| self.rules.line_allow(self.request)).flatten(),
        }
    }

    fn unlisted_tool(self) -> Option<Finding> {
        let Request { tool, kind, .. } = *self.request;
        if kind.is_reserved() {
            return None;
        }
        let lists =
            |name: &String| name == tool || Some(name.trim_end_matches("__*")) == askup_terms::get_mcp_server(tool);
        let (_, citation) = self.rules.policy.tool_lists.iter().find(|(names, _)| !names.iter().any(lists))?;
        Some(Finding::new(Ruling::Deny, Cause::Rule(citation.clone()), format!("is a tool left out by {citation}")))
    }

    fn call_guard(self) -> Option<Finding> {
        let matched = self.rules.call_guard(self.request).map(|hit| Finding::by_rule(hit, "matches"));
        matched.or_else(|| {
            let lacks_host = self.request.kind == ToolKind::Fetch && self.request.host.is_none();
            let hit = lacks_host.then(|| self.rules.any_host_guard())??;
            Some(Finding::by_doubt(hit, "has a URL that cannot be understood, and so could match"))
        })
    }

    /// Steps 3 and 4.
    fn tool_says(self) -> Option<Finding> {
        match (self.request.check, self.request.kind) {
            (Some(ToolCheck::Refuse(reason)), _) => Some(Finding::new(
                Ruling::Deny,
                Cause::ToolCheck,
                format!("is refused by the tool's own check: {reason}"),
            )),
            (_, kind) if kind.is_interactive() || kind == ToolKind::Budget => {
                Some(Finding::ask(Cause::Interactive, "is a question for a person"))
            }
            _ => None,
        }
    }

    fn step(self, step: &'a Step, blanket: Blanket<'a>) -> Option<Finding> {
        if let (ToolCall::Merge(merge), None) = (self.request.tool_call, &self.request.fault) {
            return self.evaluate_merge(merge);
        }
        self.for_step(step).evaluate_step(step, blanket)
    }

    fn evaluate_step(self, step: &'a Step, blanket: Blanket<'a>) -> Option<Finding> {
        let unplanned = (self.mode == Mode::Plan).then(|| self.beyond_reading(step)).flatten();
        let connections = step.connections.iter().map(|connection| self.check_connection_guards(connection));
        let limits = [self.command_guard(step), self.file_guard(step), unplanned.as_deref().map(in_plan_mode)];
        let limits = gravest(limits.into_iter().chain(connections));
        if self.role == Role::Limit {
            return limits;
        }
        // A sandbox has a stash of its own.
        let stash = (step.uses_shared_stash && self.placement != Placement::Sandbox).then(|| {
            let reason = "could take another checkout's entry from the stash that all worktrees share";
            Finding::ask(Cause::Safety { model_may_settle: false }, reason)
        });
        let alarm = safety::check(step, self.request.line, self.rules.policy).or(stash);
        Some(gravest([limits, alarm]).unwrap_or_else(|| self.clearance(step, blanket)))
    }

    fn command_guard(self, step: &'a Step) -> Option<Finding> {
        let part = step.command.as_ref()?;
        let any = self.rules.any_command_guard();
        let written = self.request.line.get(part.span.clone()).filter(|_| any.is_some());
        let texts = part.spellings.iter().filter(|_| any.is_some()).map(|spelling| spelling.text.as_str());
        let matched =
            texts.chain(written).map(|text| Some(Finding::by_rule(self.rules.command_guard(text)?, "matches")));
        gravest(matched).or_else(|| match &part.unknown {
            Some(why) => {
                let hit = any
                    .or_else(|| self.rules.any_file_guard(Access::Read))
                    .or_else(|| self.rules.any_file_guard(Access::Write))?;
                Some(Finding::by_doubt(hit, &format!("cannot be known ({why}), and so could match")))
            }
            None => {
                let hit =
                    any.and_then(|_| part.spellings.iter().find_map(|spelling| self.rules.command_doubt(spelling)))?;
                Some(Finding::by_doubt(hit, "could amount to what is named by"))
            }
        })
    }

    fn file_guard(self, step: &Step) -> Option<Finding> {
        if !self.rules.guards_files() {
            return None;
        }
        let known = step.touched.files.iter().map(|file| {
            let hit = self.rules.file_guard(&file.place, file.access)?;
            let is_certain = match (file.access, file.reach) {
                // An argument such as `build` may only happen to be a directory's name.
                (Access::Mention, _) => self.request.fs.kind(file.place.real())? == Kind::File,
                (Access::List, Reach::Visited) => return None,
                (_, reach) => reach != Reach::Visited,
            };
            let lead = format!("{} {}, which matches", verb(file.access), file.place.given);
            Some(if is_certain || hit.entry.ruling == Ruling::Ask {
                Finding::by_rule(hit, &lead)
            } else {
                Finding::by_doubt(hit, &lead)
            })
        });
        // `git checkout FILE` overwrites an argument that is not known to be a file.
        let is_destructive = clearance::is_destructive(step);
        let at_risk =
            step.touched.files.iter().filter(|file| is_destructive && file.access == Access::Mention).map(|file| {
                let hit = self
                    .rules
                    .file_guard(&file.place, Access::Write)
                    .filter(|_| self.request.fs.kind(file.place.real()).is_some())?;
                Some(Finding::by_doubt(hit, &format!("could change {}, which matches", file.place.given)))
            });
        let blind = step.touched.blind.iter().map(|blind| {
            let hit = self.rules.any_file_guard(blind.access)?;
            Some(Finding::by_doubt(hit, &format!("{} {}, and so could match", verb(blind.access), blind.what)))
        });
        gravest(known.chain(at_risk).chain(blind))
    }

    /// Why the step is not read-only, if it is not.
    fn beyond_reading(self, step: &Step) -> Option<Cow<'static, str>> {
        let by_nature = match &step.command {
            Some(part) => (!part.is_read_only()).then(|| nature(part)),
            None => match self.request.kind {
                ToolKind::Fetch | ToolKind::Network => Some("uses the network".into()),
                ToolKind::Other => Some("is not known to be read-only".into()),
                _ => None,
            },
        };
        by_nature.or_else(|| {
            let file = step
                .touched
                .files
                .iter()
                .filter(|file| !self.is_own_plan(file))
                .find(|file| is_write(file.access) || (file.secret && file.reach != Reach::Visited));
            let blind = step.touched.blind.iter().find(|blind| is_write(blind.access));
            let blind = blind.map(|blind| format!("{} {}", verb(blind.access), blind.what));
            file.map(|file| self.describe(file)).or(blind).map(Cow::Owned)
        })
    }
}

fn in_plan_mode(reason: &str) -> Finding {
    Finding::new(Ruling::Deny, Cause::Mode(Mode::Plan), format!("{reason}, and plan mode only reads"))
}

fn nature(part: &askup_shell::Part) -> Cow<'static, str> {
    match (&part.unknown, &part.caution) {
        (Some(why), _) => format!("cannot be known ({why})").into(),
        (None, Some(caution)) => format!("{} ({caution})", part.effects).into(),
        (None, None) => part.effects.predicate(),
    }
}

fn verb(access: Access) -> &'static str {
    match access {
        Access::Mention => "names",
        Access::List => "looks at",
        Access::Scan | Access::Read => "reads",
        Access::Write => "writes",
        Access::Remove => "removes",
    }
}
