//! One scope's pooled settings.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use askup_terms::{Layer, Mode, Ruling, Source};

use crate::concurrency::ConcurrencyLimit;
use crate::fs::Place;
use crate::index::{Entry, Index};
use crate::rule::{Anchor, PathPattern};
use crate::settings::{Classifier, Hook, HookGroup, Hooks};
use crate::store::Loaded;
use crate::{Citation, Error, Places, Problem, Project, path};

pub(crate) struct Policy {
    pub dir: Place,
    pub project: Place,
    /// The main checkout if `project` is a linked worktree, else `project`.
    pub main_checkout: Place,
    pub home: Option<Place>,
    /// `dir` first.
    pub working: Vec<Place>,
    pub sources: Vec<Bound>,
    /// Each concurrency rule, compiled as an ask rule, with its slot count.
    pub concurrency: Vec<(Bound, u32)>,
    /// Each list of the only tools that may be used.
    pub tool_lists: Vec<(Vec<String>, Citation)>,
    pub state: Option<Place>,
    /// Claude Code's directory of user settings.
    pub claude_config: Option<Place>,
    guard_digest: OnceLock<u64>,
    /// Settings files, their directories outside the project, and hook scripts.
    pub own_files: Vec<Place>,
    pub default_mode: Option<Mode>,
    pub bypass_disabled: bool,
    pub auto_disabled: bool,
    /// Managed settings have switched off the allow rules of all other sources.
    pub managed_rules_only: bool,
    pub hooks: Hooks,
    pub classifier: Option<Classifier>,
    pub problems: Vec<Problem>,
}

/// Compiled rules, and where they come from.
pub(crate) struct Bound {
    pub index: Arc<Index>,
    pub source: Source,
    pub origin: Arc<str>,
    /// Where `/a` starts.
    pub base: Place,
    /// Where `./a` starts, if not in the scope's directory.
    pub dir: Option<Place>,
}

impl Bound {
    pub fn cite(&self, entry: &Entry) -> Citation {
        Citation {
            ruling: entry.ruling,
            rule: entry.text.clone(),
            source: self.source,
            origin: Arc::clone(&self.origin),
        }
    }
}

impl Policy {
    pub fn is_working(&self, place: &Place) -> bool {
        place.forms().all(|form| self.working.iter().any(|dir| dir.holds(form)))
    }

    /// If `form` is in a worktree, returns the path of the same file in the checkout that the worktree was made from,
    /// so that rules anchored at that checkout apply to it too.
    pub fn map_to_main_checkout(&self, form: &str) -> Option<String> {
        // Claude Code runs a sub-agent with `isolation: "worktree"` here, while the agent's directory stays the same.
        let in_subagent_worktree = form
            .rsplit_once("/.claude/worktrees/")
            .and_then(|(checkout, rest)| Some(path::join(checkout, rest.split_once('/')?.1)));
        in_subagent_worktree.or_else(|| {
            let relative = path::below(form, self.project.real()).filter(|_| self.project != self.main_checkout)?;
            Some(path::join(self.main_checkout.real(), relative))
        })
    }

    /// Returns a hash of all that determines which files the deny and ask rules and the safety checks cover.
    pub fn get_guard_digest(&self) -> u64 {
        *self.guard_digest.get_or_init(|| {
            let mut hasher = DefaultHasher::new();
            (&self.dir, &self.project, &self.main_checkout, &self.home, &self.state).hash(&mut hasher);
            for bound in &self.sources {
                let guards = bound.index.entries.iter().filter(|entry| entry.ruling != Ruling::Allow);
                guards.for_each(|entry| (&bound.base, &entry.rule).hash(&mut hasher));
            }
            hasher.finish()
        })
    }

    pub fn home(&self) -> Option<&str> {
        self.home.as_ref().map(|home| home.given.as_str())
    }

    /// The directories at which a pattern starts. A deny or ask rule also starts at the project, where its author
    /// may have meant it to.
    pub fn anchors<'a>(
        &'a self,
        bound: &'a Bound,
        pattern: &PathPattern,
        guard: bool,
    ) -> impl Iterator<Item = &'a str> {
        let (own, also) = match pattern.anchor {
            Anchor::Root => (None, None),
            Anchor::Home => (self.home.as_ref(), None),
            Anchor::Base => (Some(&bound.base), Some(&self.project)),
            Anchor::Current => (Some(bound.dir.as_ref().unwrap_or(&self.dir)), Some(&self.project)),
        };
        let also = also.filter(|also| guard && Some(*also) != own);
        let root = (pattern.anchor == Anchor::Root).then_some("/");
        let up = pattern.up;
        let dirs = own.into_iter().chain(also).flat_map(Place::forms).chain(root);
        dirs.map(move |dir| (0..up).fold(dir, |dir, _| path::parent(dir)))
    }
}

pub(crate) fn absolute_text(path: &Path) -> Result<&str, Error> {
    path.to_str().filter(|text| text.starts_with('/')).ok_or_else(|| Error::Path(path.to_owned()))
}

/// Takes the sources from the weakest to the strongest.
pub(crate) struct Builder {
    policy: Policy,
    files: Vec<(Source, Arc<Loaded>)>,
}

impl Builder {
    pub fn new(places: &Places, dir: &Path, project: &Project) -> Result<Self, Error> {
        let place = |path: &Option<std::path::PathBuf>| Some(Place::on_disk(path.as_ref()?.to_str()?));
        let same = dir == project.root;
        let dir = Place::on_disk(absolute_text(dir)?);
        let settings_dirs = [&places.config, &places.claude_config, &places.managed, &places.claude_managed];
        let root = if same { dir.clone() } else { Place::on_disk(absolute_text(&project.root)?) };
        let is_main = project.main == project.root;
        let policy = Policy {
            main_checkout: if is_main { root.clone() } else { Place::on_disk(absolute_text(&project.main)?) },
            project: root,
            concurrency: Vec::new(),
            home: place(&places.home),
            working: vec![dir.clone()],
            dir,
            sources: Vec::new(),
            tool_lists: Vec::new(),
            state: place(&places.state),
            claude_config: place(&places.claude_config),
            guard_digest: OnceLock::new(),
            own_files: settings_dirs.into_iter().filter_map(place).collect(),
            default_mode: None,
            bypass_disabled: false,
            auto_disabled: false,
            managed_rules_only: false,
            hooks: Hooks::default(),
            classifier: None,
            problems: Vec::new(),
        };
        Ok(Self { policy, files: Vec::new() })
    }

    /// A place that is usually in or near the working directory, whose own links are known.
    fn place(&self, absolute: &str) -> Place {
        Place::locate(absolute, self.policy.dir.real(), &crate::Disk)
            .unwrap_or_else(|| Place::plain(path::normalize(absolute)))
    }

    pub fn add_file(&mut self, source: Source, file: &Path, base: &Path, loaded: Option<Arc<Loaded>>) {
        let Some(loaded) = loaded else { return };
        let origin = file.to_string_lossy();
        let base = self.place(&base.to_string_lossy());
        self.protect(&origin);
        let permissions = &loaded.settings.permissions;
        for directory in
            permissions.additional_directories.iter().map(|text| text.trim()).filter(|text| !text.is_empty())
        {
            let in_project = matches!(source, Source::ProjectSettings | Source::LocalSettings);
            let start = if in_project { &base } else { &self.policy.project };
            self.policy.working.push(self.place(&path::absolute(directory, &start.given, self.policy.home())));
        }
        let policy = &mut self.policy;
        policy.default_mode = permissions.default_mode.or(policy.default_mode);
        policy.bypass_disabled |= permissions.disable_bypass_permissions_mode.is_some();
        policy.auto_disabled |= permissions.disable_auto_mode.is_some();
        policy.classifier = loaded.settings.classifier.clone().or(policy.classifier.take());
        policy.problems.extend(loaded.problems.iter().cloned());
        self.add_concurrency_limits(&loaded.concurrency, source, &origin, &base);
        self.bind(Arc::clone(&loaded.index), source, &origin, base);
        self.files.push((source, loaded));
    }

    pub fn add_layer(&mut self, layer: &Layer, problems: Vec<Problem>, index: Arc<Index>) -> Result<(), Error> {
        for directory in &layer.directories {
            self.policy.working.push(self.place(absolute_text(directory)?));
        }
        if let Some(tools) = &layer.tools {
            let rule = format!("--tools {}", tools.join(","));
            let citation =
                Citation { ruling: Ruling::Deny, rule, source: layer.source, origin: layer.origin.as_str().into() };
            let names = tools.iter().map(|name| askup_terms::normalize_tool_name(name.trim()).to_owned());
            self.policy.tool_lists.push((names.collect(), citation));
        }
        self.protect(&layer.origin);
        for file in &layer.protected {
            self.protect(absolute_text(file)?);
        }
        let limits = ConcurrencyLimit::compile_layer(layer)?;
        self.add_concurrency_limits(&limits, layer.source, &layer.origin, &self.policy.project.clone());
        self.policy.problems.extend(problems);
        self.bind(index, layer.source, &layer.origin, self.policy.project.clone());
        Ok(())
    }

    fn add_concurrency_limits(&mut self, limits: &[ConcurrencyLimit], source: Source, origin: &str, base: &Place) {
        self.policy.concurrency.extend(limits.iter().map(|limit| {
            let index = Arc::clone(&limit.index);
            (Bound { index, source, origin: origin.into(), base: base.clone(), dir: None }, limit.slot_count)
        }));
    }

    fn bind(&mut self, index: Arc<Index>, source: Source, origin: &str, base: Place) {
        if !index.entries.is_empty() {
            self.policy.sources.push(Bound { index, source, origin: origin.into(), base, dir: None });
        }
    }

    fn protect(&mut self, file: &str) {
        if file.starts_with('/') {
            self.policy.own_files.push(self.place(file));
        }
    }

    pub fn finish(mut self) -> Policy {
        let files = std::mem::take(&mut self.files);
        let managed =
            || files.iter().filter(|(source, _)| *source == Source::PolicySettings).map(|(_, file)| &file.settings);
        self.policy.managed_rules_only = managed().any(|settings| settings.allow_managed_permission_rules_only);
        let none = managed().any(|settings| settings.disable_all_hooks);
        let only_managed = files.iter().any(|(_, file)| file.settings.disable_all_hooks);
        for (source, file) in &files {
            if !none && (!only_managed || *source == Source::PolicySettings) {
                let (all, more) = (&mut self.policy.hooks, &file.settings.hooks);
                pool(&mut all.pre_tool_use, &more.pre_tool_use);
                pool(&mut all.permission_request, &more.permission_request);
                pool(&mut all.permission_denied, &more.permission_denied);
            }
        }
        for script in self.hook_scripts() {
            self.protect(&script);
        }
        self.policy
    }

    /// The words of hook commands that name files.
    fn hook_scripts(&self) -> Vec<String> {
        let Policy { hooks, project, .. } = &self.policy;
        let groups = hooks.pre_tool_use.iter().chain(&hooks.permission_request).chain(&hooks.permission_denied);
        let commands = groups.flat_map(|group| &group.hooks).filter_map(|hook| match hook {
            Hook::Command { command, .. } => shlex::split(command),
            Hook::Http { .. } => None,
        });
        let in_project = |word: String| {
            let variables =
                ["${CLAUDE_PROJECT_DIR}", "$CLAUDE_PROJECT_DIR", "${ASKUP_PROJECT_DIR}", "$ASKUP_PROJECT_DIR"];
            let word = variables.iter().fold(word, |word, variable| word.replace(variable, &project.given));
            [project, &self.policy.dir]
                .map(|dir| path::absolute(word.trim_end_matches(';'), &dir.given, self.policy.home()))
        };
        commands.flatten().flat_map(in_project).filter(|file| Path::new(file).is_file()).collect()
    }
}

/// A worktree reads the same hooks from two files, and they should run once.
fn pool(all: &mut Vec<HookGroup>, more: &[HookGroup]) {
    for group in more {
        if !group.hooks.is_empty() && !all.contains(group) {
            all.push(group.clone());
        }
    }
}
