//! Turns a call into what it would do. This depends on the file system, but on no rule.

use std::sync::LazyLock;

use askup_shell::{Access, Origin, PathUse, Target, Walk};
use askup_terms::{Call, NetworkHost, ToolCall, ToolCheck, ToolKind};

use super::files::{Finder, Reach, Touched};
use super::host::{self, HostRun};
use super::network::Connection;
use crate::fs::Place;
use crate::git::Repository;
use crate::{FileSystem, path, rule, sensitive, wildcard};

const MAX_GLOB_BYTES: usize = 1024;

pub(crate) struct Request<'a> {
    pub tool: &'a str,
    pub kind: ToolKind,
    /// The [keys](rule::get_tool_key) of the rules for this whole tool: its own, and its family's or server's.
    pub keys: [Option<String>; 2],
    pub call: &'a Call,
    pub tool_call: &'a ToolCall,
    pub check: Option<&'a ToolCheck>,
    /// A shell call's command line.
    pub line: &'a str,
    /// The host that a fetch would reach, if its URL can be understood.
    pub host: Option<String>,
    /// One for each part of a command line, or one for the whole of any other call.
    pub steps: Vec<Step>,
    /// The directory that a command line starts in, where that is not the agent's own.
    pub start: Option<Step>,
    /// For a merge, the roots of the checkouts that its paths are relative to.
    pub checkouts: Vec<String>,
    /// Why the input cannot be judged.
    pub fault: Option<String>,
    pub fs: &'a dyn FileSystem,
}

#[derive(Default)]
pub(crate) struct Step {
    pub command: Option<askup_shell::Part>,
    pub touched: Touched,
    /// The connections that the step makes through the sandbox's proxy.
    pub connections: Vec<Connection>,
    /// Set if the agent has a sandbox and this command runs outside it.
    pub host_run: Option<HostRun>,
    /// The command can take an entry from a stash that the checkout shares with others.
    pub uses_shared_stash: bool,
}

impl Step {
    pub fn exposes_secret(&self) -> bool {
        self.touched.files.iter().any(|file| file.secret)
            || self.command.as_ref().is_some_and(|part| part.effects.has(askup_shell::Effects::SECRETS))
    }
}

/// Where a call is made.
pub(crate) struct Setting<'a> {
    pub home: Option<&'a str>,
    /// The call's directory is that of every level.
    pub at_home: bool,
    /// Some level has a sandbox.
    pub sandboxed: bool,
}

impl<'a> Request<'a> {
    pub fn new(call: &'a Call, tool_call: &'a ToolCall, setting: &Setting<'_>, mut finder: Finder<'a>) -> Self {
        let (tool, kind) = (askup_terms::normalize_tool_name(&call.tool), tool_call.kind());
        let wider = kind.family().filter(|family| *family != tool).or_else(|| askup_terms::get_mcp_server(tool));
        let mut request = Self {
            tool,
            kind,
            keys: [Some(tool), wider].map(|name| name.map(rule::get_tool_key)),
            call,
            tool_call,
            check: call.check.as_ref(),
            line: tool_call.command().unwrap_or(""),
            host: None,
            steps: Vec::new(),
            start: None,
            checkouts: Vec::new(),
            fault: None,
            fs: finder.fs,
        };
        request.fault = match call.cwd.to_str().filter(|cwd| cwd.starts_with('/')) {
            None => Some("the call's directory is not an absolute path in UTF-8".into()),
            Some(cwd) => request.add_steps(cwd, setting, &mut finder).err(),
        };
        if request.steps.is_empty() && kind != ToolKind::Shell {
            request.steps.push(Step::default());
        }
        request
    }

    /// Returns whether the call is a command line that runs on the host as a whole.
    pub fn escapes_sandbox(&self) -> bool {
        matches!(self.tool_call, ToolCall::Shell { unsandboxed: true, .. })
    }

    fn add_steps(&mut self, cwd: &str, setting: &Setting<'_>, finder: &mut Finder<'_>) -> Result<(), String> {
        let home = setting.home;
        let mut step = Step::default();
        let mut add_paths = |paths: &[String], get_usage: &dyn Fn(String) -> PathUse| {
            // Claude Code trims a path, and another tool may not.
            let spellings =
                paths.iter().flat_map(|text| [Some(&**text), Some(text.trim()).filter(|trimmed| trimmed != text)]);
            let default = (paths.is_empty() && self.kind != ToolKind::Other).then(|| cwd.to_owned());
            for path in spellings.flatten().flat_map(|text| list_readings(text, cwd, home, self.fs)).chain(default) {
                finder.add(&get_usage(path), &mut step.touched);
            }
        };
        match self.tool_call {
            ToolCall::Malformed { reason, .. } => return Err(reason.clone()),
            ToolCall::Shell { .. } => return self.add_command_line(cwd, setting, finder),
            ToolCall::Read { paths } => add_paths(paths, &|path| operand(Access::Read, Target::Path(path), None)),
            ToolCall::Write { paths } => add_paths(paths, &|path| operand(Access::Write, Target::Path(path), None)),
            ToolCall::Other { paths, .. } => {
                add_paths(paths, &|path| operand(Access::Mention, Target::Path(path), None))
            }
            ToolCall::List { paths, pattern } => {
                let pattern = pattern.as_deref().unwrap_or("");
                add_paths(paths, &|path| operand(Access::List, glob_root(&path, pattern, home), None));
            }
            ToolCall::Grep { paths, glob, file_type, prints_content } => {
                let access = if *prints_content { Access::Read } else { Access::Scan };
                let walk = build_grep_walk(glob.as_deref(), file_type.as_deref());
                add_paths(paths, &|path| operand(access, Target::Path(path), Some(walk.clone())));
            }
            ToolCall::Fetch { url } => {
                let destination = parse_destination(url);
                self.host = destination.as_ref().map(|destination| destination.host.clone());
                let connection = destination.map(|destination| Connection::new(destination, false));
                step.connections.extend(connection.filter(|_| setting.sandboxed));
            }
            ToolCall::Network(network) => {
                let host = rule::normalize_host(&network.host).ok_or("the `host` of Network is not a valid host")?;
                let destination = NetworkHost { host, port: network.port };
                step.connections.push(Connection::new(destination, network.private_address));
            }
            ToolCall::Merge(merge) => {
                let is_normal = |file: &String| file.split('/').all(|name| !matches!(name, "" | "." | ".."));
                if !merge.files.iter().all(is_normal) {
                    return Err("the `files` of Merge must be normalized paths relative to the repository".into());
                }
            }
            _ => {}
        }
        self.steps.push(step);
        Ok(())
    }

    fn add_command_line(&mut self, cwd: &str, setting: &Setting<'_>, finder: &mut Finder<'_>) -> Result<(), String> {
        let checkout = self
            .line
            .contains("--show-toplevel")
            .then(|| Repository::discover(cwd, self.fs))
            .flatten()
            .map(|found| found.root);
        let context = askup_shell::Context { cwd, home: setting.home, checkout: checkout.as_deref() };
        let analysis = askup_shell::analyze(self.line, &context);
        let is_read_only = analysis.parts.iter().all(askup_shell::Part::is_read_only);
        let can_stage_files = !is_read_only && finder.guarded && analysis.parts.iter().any(super::git::can_stage_files);
        let mut has_written_files = false;
        self.steps.reserve_exact(analysis.parts.len());
        for mut part in analysis.parts {
            let mut touched = Touched::default();
            for usage in &part.paths {
                finder.add(usage, &mut touched);
                if let (Origin::GitSettings, Target::Path(dir)) = (usage.origin, &usage.target) {
                    finder.add_git_settings(dir, setting.home, &mut touched);
                }
            }
            // `cp -r` and `mv` keep the names in a tree, so a secret in it stays one.
            if part.is_edit()
                && part.paths.iter().filter_map(|usage| usage.walk.as_ref()).all(|walk| !walk.follows_links)
            {
                let carried =
                    touched.files.iter_mut().filter(|file| file.reach == Reach::Visited && file.access == Access::Read);
                carried.for_each(|file| file.secret &= !sensitive::is_secret_name(path::file_name(&file.place.given)));
            }
            if let Some(read) = &part.tracked_read {
                finder.add_tracked_reads(read, &part, is_read_only, &mut touched);
                if can_stage_files && !read.prints_only_operands {
                    finder.add_staged_reads(&part, &mut touched);
                }
            }
            if part.required_tool.as_ref().is_some_and(|tool| !is_tool_installed(tool, &part.directories, self.fs)) {
                part.equivalents.clear();
            }
            let is_file = |name: &String| {
                let exists_in = |directory: &String| {
                    let file = path::join(directory, name);
                    self.fs.kind(&file).is_some() || self.fs.read_link(&file).is_some()
                };
                has_written_files || part.directories.is_empty() || part.directories.iter().any(exists_in)
            };
            if part.required_branch.as_ref().is_some_and(is_file) {
                (part.equivalents, part.suggestion) = (Vec::new(), None);
            }
            has_written_files |= touched.files.iter().any(|file| super::matching::is_write(file.access));
            let uses_shared_stash = super::git::uses_shared_stash(&part, cwd, self.fs);
            if let Some(why) = touched.misread.take() {
                part.unknown = Some(why.into());
            }
            self.steps.push(Step { command: Some(part), touched, uses_shared_stash, ..Step::default() });
        }
        if self.steps.len() > 1 {
            super::interplay::mark(&mut self.steps, self.fs);
        }
        if setting.sandboxed {
            let is_whole_line = self.escapes_sandbox();
            host::place_steps(&mut self.steps, is_whole_line, finder.judge.own(), self.fs);
        }
        if !setting.at_home {
            let start = self.start.insert(Step::default());
            finder.add(&operand(Access::List, Target::Path(cwd.to_owned()), None), &mut start.touched);
        }
        Ok(())
    }
}

/// Returns the absolute paths that `text` can stand for. Some tools expand a leading `~` or `$HOME`, and others take it
/// for a directory's name, which matters if that directory exists or `..` cancels it.
fn list_readings(
    text: &str,
    cwd: &str,
    home: Option<&str>,
    fs: &dyn FileSystem,
) -> impl Iterator<Item = String> + use<> {
    let has_literal_reading = path::below_home(text).is_some_and(|rest| {
        let first = path::join(cwd, text.split('/').next().unwrap_or(text));
        rest.contains("..") || fs.read_link(&first).is_some() || fs.kind(&first).is_some()
    });
    std::iter::once(path::absolute(text, cwd, home)).chain(has_literal_reading.then(|| path::join(cwd, text)))
}

/// Returns whether `npx` finds `tool` from each of `directories`, and so downloads nothing.
fn is_tool_installed(tool: &str, directories: &[String], fs: &dyn FileSystem) -> bool {
    let has_tool = |ancestor: &str| fs.kind(&path::join(ancestor, &format!("node_modules/.bin/{tool}"))).is_some();
    let is_installed = |directory: &String| {
        Place::locate(directory, "/", fs).is_some_and(|directory| path::ancestors(directory.real()).any(has_tool))
    };
    !directories.is_empty() && directories.iter().all(is_installed)
}

/// Claude Code's `Grep` is ripgrep with `--hidden`.
fn build_grep_walk(glob: Option<&str>, file_type: Option<&str>) -> Walk {
    let include = match (glob, file_type) {
        (Some(globs), _) if !globs.trim().is_empty() => {
            // A glob also selects ignored files, so one that is not understood counts as `*`.
            Some(name_patterns(globs).unwrap_or_else(|| vec!["*".into()]))
        }
        (_, Some(name)) => FILE_TYPES.iter().find(|kind| kind.name() == name).map(|kind| kind.globs().to_vec()),
        _ => None,
    };
    let exclude_dirs = [".git", ".svn", ".hg", ".bzr", ".jj", ".sl"].map(String::from).into();
    Walk { skips_ignored: true, include: include.unwrap_or_default(), exclude_dirs, ..Walk::default() }
}

static FILE_TYPES: LazyLock<Vec<ignore::types::FileTypeDef>> =
    LazyLock::new(|| ignore::types::TypesBuilder::new().add_defaults().definitions());

pub(super) fn operand(access: Access, target: Target, walk: Option<Walk>) -> PathUse {
    PathUse { access, target, origin: Origin::Operand, walk: walk.map(Box::new) }
}

/// Patterns for the names of all files that a list of globs selects. `None` where they could have any name.
fn name_patterns(globs: &str) -> Option<Vec<String>> {
    // A separator in a class or after an escape does not end a name.
    if globs.len() > MAX_GLOB_BYTES || (globs.contains(['[', '\\']) && globs.contains(['/', '{'])) {
        return None;
    }
    let mut patterns = Vec::new();
    // Claude Code splits the text at blanks and commas, and OpenCode does not.
    for glob in globs.split_whitespace().chain([globs]).filter(|glob| !glob.starts_with('!')) {
        for alternative in wildcard::expand_braces(glob)? {
            let globs = alternative.split(',').chain([alternative.as_str()]);
            patterns.extend(globs.map(|glob| path::file_name(glob.trim_end_matches('/')).to_owned()));
        }
    }
    patterns.sort_unstable();
    patterns.dedup();
    Some(patterns)
}

/// The directory that a `Glob` pattern reaches into, which may lie outside the one that the call names.
fn glob_root(dir: &str, pattern: &str, home: Option<&str>) -> Target {
    let wildcard_at = pattern.find(['*', '?', '[', '{', '(']).unwrap_or(pattern.len());
    let (start, rest) = pattern.split_at(pattern[..wildcard_at].rfind('/').map_or(0, |slash| slash + 1));
    let climbs = rest.split(['/', '{', '}', ',']).any(|name| name == "..");
    if climbs || (start.is_empty() && ["{/", ",/", "{~", ",~"].iter().any(|root| rest.contains(root))) {
        Target::Unknown(pattern.to_owned())
    } else {
        Target::Path(path::absolute(start, dir, home))
    }
}

fn parse_destination(address: &str) -> Option<NetworkHost> {
    let url = url::Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(NetworkHost { host: url.host_str()?.trim_end_matches('.').to_owned(), port: url.port_or_known_default()? })
}
