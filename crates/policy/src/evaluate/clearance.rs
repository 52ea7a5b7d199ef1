//! What allows a part of a call, once no deny rule, ask rule or safety check has stopped it.

use std::borrow::Cow;

use askup_shell::{Access, Effects, Endpoint, Origin, Part};
use askup_terms::{Mode, Ruling};

use super::files::{Blind, FileUse, Reach};
use super::matching::{Hit, Rules, is_write};
use super::network::Connection;
use super::request::Step;
use super::{Blanket, Evaluation, Finding, Placement, nature, verb};
use crate::fs::Place;
use crate::zones::TEMPORARY_DIRECTORY;
use crate::{Cause, Kind, path, sensitive};
use askup_terms::ToolKind;

const SCRATCH_REASON: &str = "uses scratch files in the temporary directory";
const PLAN_REASON: &str = "only concerns the agent's own plan";
const DEPENDENCY_REASON: &str = "only reads installed dependencies or the agent's own data";

impl<'a> Evaluation<'a> {
    /// Steps 7 to 9.
    pub(super) fn clearance(self, step: &'a Step, blanket: Blanket<'a>) -> Finding {
        if self.mode == Mode::BypassPermissions && !step.connections.iter().any(|connection| connection.is_private) {
            return self.allow_by_bypass_mode();
        }
        if let Some(connection) = self.find_uncovered_connections(step).next() {
            return Finding::ask(Cause::NoRule, connection.describe() + ", and no rule allows that");
        }
        if self.names_computed_host(step) {
            return Finding::ask(
                Cause::NoRule,
                "connects to a host that is computed as it runs, and no rule allows that",
            );
        }
        let blanket = self.get_step_blanket(step, blanket);
        let by_parts = self.clear_by_parts(step, blanket);
        match (by_parts.map_err(|lack| self.despite_sandbox(step, lack)), blanket.whole) {
            (Ok((Pass::Rule(hit), Some(file))), _) => {
                Finding::by_rule(hit, &[verb(file.access), " ", &file.place.given, ", which matches"].concat())
            }
            (Ok((Pass::Rule(hit), None)), _) | (Err(_), Some(hit)) => Finding::by_rule(hit, "matches"),
            (Ok((Pass::Mode, _)), _) => {
                let reason = format!("edits inside the working directories, which {} mode accepts", self.mode);
                Finding::new(Ruling::Allow, Cause::Mode(self.mode), reason)
            }
            (Ok((Pass::Sandbox, _)), _) | (Err(None), None) => {
                Finding::new(Ruling::Allow, Cause::Sandbox, "will run in the sandbox")
            }
            (Ok((Pass::Free(reason), _)), _) => Finding::new(Ruling::Allow, Cause::ReadOnly, reason),
            (Err(Some(lack)), None) => {
                Finding::ask(Cause::NoRule, [&self.describe_lack(step, lack), ", and no rule allows that"].concat())
            }
        }
    }

    pub(super) fn allow_by_bypass_mode(self) -> Finding {
        Finding::new(Ruling::Allow, Cause::Mode(self.mode), "is allowed by bypassPermissions mode")
    }

    /// Returns the step's connections that need a `Network` rule and have none. A fetch needs only its own rule.
    pub(crate) fn find_uncovered_connections(self, step: &'a Step) -> impl Iterator<Item = &'a Connection> {
        step.connections.iter().filter(move |connection| {
            let needs_rule = self.placement == Placement::Sandbox || self.request.kind == ToolKind::Network;
            needs_rule && self.find_connection_allow(connection).is_none()
        })
    }

    /// Returns whether a confined command names a URL whose host cannot be determined.
    fn names_computed_host(self, step: &Step) -> bool {
        step.command.as_ref().is_some_and(|part| {
            self.placement == Placement::Sandbox
                && part.endpoints.contains(&Endpoint::Computed)
                && self.request.line.get(part.span.clone()).is_some_and(|text| {
                    text.split("://")
                        .skip(1)
                        .any(|rest| !rest.starts_with("localhost:") && !rest.starts_with("127.0.0.1:"))
                })
        })
    }

    /// On the host, `Unsandboxed` rules apply too, and `Bash` rules only if the step runs no project code.
    fn get_step_blanket(self, step: &Step, blanket: Blanket<'a>) -> Blanket<'a> {
        if self.placement != Placement::Host {
            return blanket;
        }
        let unsandboxed = self.with_unsandboxed_allows().blanket();
        let is_covered = self.get_project_code(step).is_none();
        Blanket {
            whole: unsandboxed.whole.or(blanket.whole.filter(|_| is_covered)),
            line: unsandboxed.line.or(blanket.line.filter(|_| is_covered)),
        }
    }

    fn with_unsandboxed_allows(self) -> Self {
        Self { rules: Rules { unsandboxed_allows: true, ..self.rules }, ..self }
    }

    /// Returns why a step that runs on the host executes code that the sandboxed agent controls, if it does.
    pub(crate) fn get_project_code(self, step: &Step) -> Option<&str> {
        step.host_run.as_ref().filter(|_| self.placement == Placement::Host)?.project_code.as_deref()
    }

    /// Returns what allows the program of a sandboxed agent's step to run on the host.
    fn clear_host_action(self, step: &'a Step, part: &'a Part) -> Option<Pass<'a>> {
        let runs_project_code = self.get_project_code(step).is_some();
        let bash_rule = || self.find_command_rule(part).filter(|_| !runs_project_code);
        if let Some(hit) = self.with_unsandboxed_allows().find_command_rule(part).or_else(bash_rule) {
            return Some(Pass::Rule(hit));
        }
        if !self.request.escapes_sandbox() {
            return None;
        }
        if part.delegated {
            return Some(Pass::Free("is judged with the command that runs it"));
        }
        // `cd` and filters such as `tail` need no rule of their own beside a command that has one.
        let opens_no_file = |step: &Step| {
            step.command.as_ref().is_some_and(|part| part.is_read_only() && part.host_command.is_none())
                && self.get_project_code(step).is_none()
                && step.touched.files.iter().all(|file| file.access == Access::List)
        };
        (opens_no_file(step) && !self.request.steps.iter().all(opens_no_file)).then_some(Pass::Free("opens no file"))
    }

    fn find_command_rule(self, part: &'a Part) -> Option<Hit<'a>> {
        self.rules.command_allow(part, self.request.tool)
    }

    /// What a step still lacks, given that it may run in the sandbox.
    fn despite_sandbox(self, step: &'a Step, lack: Lack<'a>) -> Option<Lack<'a>> {
        if self.placement == Placement::Sandbox && self.request.kind == ToolKind::Shell {
            step.touched.files.iter().find(|file| self.opens_secret(file)).map(Lack::File)
        } else {
            Some(lack)
        }
    }

    /// A sandbox may be older than the file, and so not hide it.
    pub(super) fn opens_secret(self, file: &'a FileUse) -> bool {
        let exists = || self.request.fs.kind(file.place.real()) == Some(Kind::File);
        let is_secret = match file.access {
            Access::Read | Access::Scan => file.secret,
            Access::Mention => file.place.forms().any(sensitive::is_secret) && exists(),
            // A program that may change a file can also print it, or move it into sight.
            Access::Write | Access::Remove => file.secret && file.origin != Origin::Redirect && exists(),
            Access::List => false,
        };
        is_secret && self.rules.file_allow(&file.place, Access::Read, true, self.request.tool).is_none()
    }

    /// What allows the step, with the file that this is about if it is not about the action.
    fn clear_by_parts(self, step: &'a Step, blanket: Blanket<'a>) -> Result<(Pass<'a>, Option<&'a FileUse>), Lack<'a>> {
        if let Some(hit) = blanket.line.filter(|_| is_plain(step)) {
            return Ok((Pass::Rule(hit), None));
        }
        let action = self.clear_action(step).ok_or(Lack::Action)?;
        if let Some(blind) = step.touched.blind.iter().find(|blind| blind.access != Access::Mention) {
            return Err(Lack::Blind(blind));
        }
        let mut decisive = (action, None);
        for file in &step.touched.files {
            let pass = self.clear_file(step, file, matches!(action, Pass::Rule(_)) || is_delegated(step));
            if let (
                Pass::Free(_),
                pass @ (Pass::Rule(_)
                | Pass::Mode
                | Pass::Sandbox
                | Pass::Free(SCRATCH_REASON | PLAN_REASON | DEPENDENCY_REASON)),
            ) = (decisive.0, pass.ok_or(Lack::File(file))?)
            {
                decisive = (pass, Some(file));
            }
        }
        Ok(decisive)
    }

    fn describe_lack(self, step: &Step, lack: Lack<'_>) -> Cow<'static, str> {
        if self.placement == Placement::Host {
            let unconfined = Self { placement: Placement::Unconfined, ..self };
            let detail = match (self.get_project_code(step), lack) {
                (Some(project_code), Lack::Action) => project_code.to_owned().into(),
                _ => unconfined.describe_lack(step, lack),
            };
            return format!("will run outside the sandbox, where it {detail}").into();
        }
        match (lack, &step.command) {
            (Lack::Blind(blind), _) => format!("{} {}", verb(blind.access), blind.what).into(),
            (Lack::File(file), _) => self.describe(file).into(),
            (Lack::Action, Some(part)) => nature(part),
            (Lack::Action, None) if self.request.kind == ToolKind::Agent => "starts an agent in auto mode".into(),
            (Lack::Action, None) => self.beyond_reading(step).unwrap_or_default(),
        }
    }

    /// What allows the program or tool itself, its files aside.
    pub(super) fn clear_action(self, step: &'a Step) -> Option<Pass<'a>> {
        let Some(part) = &step.command else {
            return match self.request.kind {
                ToolKind::Agent if self.mode == Mode::Auto => None,
                ToolKind::Agent => Some(Pass::Free("starts an agent, each of whose calls is judged")),
                ToolKind::Network => self.find_connection_allow(step.connections.first()?).map(Pass::Rule),
                ToolKind::Skill => Some(Pass::Free("only loads instructions")),
                ToolKind::Notes | ToolKind::EnterPlan => {
                    Some(Pass::Free("only concerns the agent's own notes and tasks"))
                }
                class => class.family().map(|_| Pass::Free("only reads inside the working directories")),
            };
        };
        if part.unknown.is_some() && !part.delegated {
            return None;
        }
        if self.placement == Placement::Host {
            return self.clear_host_action(step, part);
        }
        // A rule comes first where the command writes, since it also covers the files that the command works on.
        if part.is_read_only() && !step.touched.files.iter().any(|file| is_write(file.access)) {
            return Some(Pass::Free("only reads inside the working directories"));
        }
        match self.find_command_rule(part) {
            Some(hit) => Some(Pass::Rule(hit)),
            None if part.is_read_only() => Some(Pass::Free("only reads")),
            None if part.delegated => Some(Pass::Free("is judged with the command that runs it")),
            None if part.is_edit() && self.accepts_edits() => Some(Pass::Mode),
            None => (part.is_edit() && self.edits_only_scratch(step)).then_some(Pass::Free(SCRATCH_REASON)),
        }
    }

    /// What allows one use of a file. An allowed command covers its operands inside the working directories.
    pub(super) fn clear_file(self, step: &Step, file: &'a FileUse, command_allowed: bool) -> Option<Pass<'a>> {
        let is_shell = self.request.kind == ToolKind::Shell;
        if self.placement == Placement::Host {
            if self.opens_secret(file) {
                return None;
            }
            // The shell inside the sandbox opens the redirections of a single command that leaves it.
            if file.origin == Origin::Redirect && !self.request.escapes_sandbox() {
                return Some(Pass::Sandbox);
            }
        }
        let is_ordinary = !file.secret && self.rules.policy.is_working(&file.place);
        let is_covered = !is_write(file.access) || (command_allowed && file.origin == Origin::Operand);
        // A program that may change a secret can also move it or print it.
        let could_leak = file.secret && is_shell && file.origin != Origin::Redirect;
        if file.access != Access::Mention && self.could_be_forbidden_output(file) {
            None
        } else if file.access == Access::Mention || (is_ordinary && is_covered) {
            Some(Pass::Free(""))
        } else if could_leak && self.rules.file_allow(&file.place, Access::Read, true, self.request.tool).is_none() {
            None
        } else if let Some(hit) = self.rules.file_allow(&file.place, file.access, file.secret, self.request.tool) {
            Some(Pass::Rule(hit))
        } else if is_ordinary && self.accepts_edits() {
            Some(Pass::Mode)
        } else if is_ordinary {
            (self.placement == Placement::Sandbox).then_some(Pass::Sandbox)
        } else {
            self.clear_outside_file(step, file, command_allowed).filter(|_| !file.secret)
        }
    }

    /// Returns whether `file` is the value of an unlisted option, and a write to it would ask.
    pub(super) fn could_be_forbidden_output(self, file: &'a FileUse) -> bool {
        let is_writable = || {
            self.rules.policy.is_working(&file.place)
                || self.rules.file_allow(&file.place, Access::Write, file.secret, self.request.tool).is_some()
        };
        file.origin == Origin::UnlistedOption
            && (file.place.forms().any(|form| sensitive::protection(form).is_some()) || !is_writable())
    }

    /// Returns what allows a use of a file outside the working directories without a rule.
    fn clear_outside_file(self, step: &Step, file: &FileUse, command_allowed: bool) -> Option<Pass<'a>> {
        let policy = self.rules.policy;
        let is_readable = |form: &str| {
            policy.working.iter().any(|working| working.holds(form))
                || policy.is_dependency_source(form)
                || policy.is_own_session_data(form)
        };
        // A formatter or build tool may modify its operands, and the directory in which it runs.
        let only_reads = step.command.as_ref().is_none_or(|part| part.is_read_only() || part.is_edit());
        if !is_write(file.access)
            && only_reads
            && file.place.forms().all(is_readable)
            && !self.runs_outside(|part| !part.is_read_only())
        {
            return Some(Pass::Free(DEPENDENCY_REASON));
        }
        if self.is_own_plan(file) {
            return Some(Pass::Free(PLAN_REASON));
        }
        let is_top = file.place.forms().all(|form| form == TEMPORARY_DIRECTORY);
        if self.placement == Placement::Sandbox {
            return (is_top || self.is_scratch(file)).then_some(Pass::Sandbox);
        }
        // Any program can write to the temporary directory, so a rule for a tool does not cover loading code from it.
        let runs_code = |part: &Part| part.effects.has(Effects::RUNS_CODE);
        let is_tool = step.command.as_ref().is_some_and(runs_code);
        let is_data = match (file.access, file.origin) {
            (Access::Scan, _) | (Access::Read, Origin::Redirect) => true,
            (Access::Write, Origin::Option | Origin::Redirect) => is_tool && command_allowed,
            (Access::List, _) if self.runs_outside(runs_code) => return None,
            _ if is_tool => return None,
            (access, _) => access == Access::Read,
        };
        let lists_top = is_top
            && file.access == Access::List
            && step.command.as_ref().is_some_and(|part| part.paths.iter().all(|usage| usage.walk.is_none()));
        ((is_data || self.may_edit_project()) && (lists_top || self.is_scratch(file)))
            .then_some(Pass::Free(SCRATCH_REASON))
    }

    /// Returns whether a command that satisfies `predicate` could run outside the working directories.
    fn runs_outside(self, predicate: fn(&Part) -> bool) -> bool {
        let policy = self.rules.policy;
        let is_outside = |directory: &String| {
            Place::locate(directory, policy.dir.real(), self.request.fs).is_none_or(|found| !policy.is_working(&found))
        };
        let mut parts = self.request.steps.iter().flat_map(|step| &step.command).filter(|part| predicate(part));
        parts.any(|part| part.directories.is_empty() || part.directories.iter().any(is_outside))
    }

    /// Returns whether `file` is Claude Code's plan, which its file tools write even in `plan` mode.
    pub(super) fn is_own_plan(self, file: &FileUse) -> bool {
        self.request.kind == ToolKind::Write && file.place.forms().all(|form| self.rules.policy.is_plan_file(form))
    }

    fn is_scratch(self, file: &FileUse) -> bool {
        let is_private_mount = self.placement == Placement::Sandbox;
        // A wildcard at the top also matches the files of other programs, and a tree may hold anything.
        let is_indiscriminate = match (file.reach, file.access) {
            (Reach::Matched, _) => path::parent(&file.place.given) == TEMPORARY_DIRECTORY,
            (_, Access::Remove) => self.request.fs.kind(file.place.real()) == Some(Kind::Directory),
            _ => false,
        };
        (is_private_mount || !is_indiscriminate)
            && file.place.forms().all(|form| self.rules.policy.is_scratch(form, is_private_mount, self.request.fs))
    }

    fn edits_only_scratch(self, step: &Step) -> bool {
        let mut written = step.touched.files.iter().filter(|file| is_write(file.access)).peekable();
        written.peek().is_some() && written.all(|file| self.is_scratch(file)) && self.may_edit_project()
    }

    fn may_edit_project(self) -> bool {
        let any_file = Place::plain(path::join(self.rules.policy.dir.real(), crate::review::ANY));
        self.accepts_edits() || self.rules.file_allow(&any_file, Access::Write, false, self.request.tool).is_some()
    }

    fn accepts_edits(self) -> bool {
        matches!(self.mode, Mode::AcceptEdits | Mode::Auto)
    }

    pub(super) fn describe(self, file: &FileUse) -> String {
        let place = &file.place;
        let leads = if place.real() == place.given { String::new() } else { format!(" (that is {})", place.real()) };
        let remark = if file.secret {
            ", which usually holds secrets"
        } else if self.rules.policy.is_working(place) {
            ""
        } else {
            " outside the working directories"
        };
        format!("{} {}{leads}{remark}", verb(file.access), place.given)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Pass<'a> {
    Rule(Hit<'a>),
    /// The mode accepts edits.
    Mode,
    /// The sandbox confines it.
    Sandbox,
    /// It needs no allow, for this reason.
    Free(&'static str),
}

/// What a step has no allow for.
#[derive(Clone, Copy)]
enum Lack<'a> {
    Action,
    Blind(&'a Blind),
    File(&'a FileUse),
}

/// Whether all that the step does can be read off the command line.
pub(super) fn is_plain(step: &Step) -> bool {
    step.touched.blind.is_empty() && step.command.as_ref().is_some_and(|part| part.unknown.is_none())
}

pub(super) fn is_destructive(step: &Step) -> bool {
    step.command.as_ref().is_some_and(|part| part.effects.has(Effects::DESTRUCTIVE))
}

pub(super) fn is_delegated(step: &Step) -> bool {
    step.command.as_ref().is_some_and(|part| part.delegated)
}
