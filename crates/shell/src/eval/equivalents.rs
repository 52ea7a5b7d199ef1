//! The normal forms of "run this project's tool or script", which [allow rules match](Part::equivalents).

use std::path::Path;

use super::invoke::Site;
use super::state::{Directories, cancel_dots, join};
use super::{Evaluator, spell};
use crate::arg::Arg;
use crate::programs::{self, Reading};
use crate::{Effects, Part, Spelling, Suggestion};

/// The normal form of sourcing a virtual environment's activation script.
const ACTIVATION: &str = "source .venv/bin/activate";

/// The commands that run a package script, each with whether the tool's own subcommands take precedence.
const SCRIPT_RUNNERS: [(&str, bool); 7] = [
    ("npm run", false),
    ("pnpm run", false),
    ("yarn run", false),
    ("bun run", false),
    ("pnpm", true),
    ("yarn", true),
    ("bun", true),
];

impl Evaluator<'_> {
    /// Sets the equivalents of a command that wraps no other.
    pub(super) fn add_equivalents(
        &self,
        program: &str,
        args: &[Arg<'_>],
        reading: &Reading<'_>,
        site: &Site<'_>,
        part: &mut Part,
    ) {
        part.is_project_tool = reading.is_project_tool();
        if let Some(call) = reading.get_script_call(program, args).filter(|call| call.is_neutral) {
            part.is_project_tool = true;
            let arguments = spell::join_words(&args[call.first_argument..]);
            part.equivalents = call.names.iter().map(|name| spell_script(name, &arguments)).collect();
        } else if let Some(targets) = reading.get_targets(program).filter(|_| reading.is_neutral_before(args.len())) {
            let path =
                reading.subcommands.iter().fold(program.to_owned(), |path, index| path + " " + &args[*index].text);
            // A rule must name at least the start of the target.
            let spell_target = |text: String| vec![Spelling::for_allow(path.len() + 2, text)];
            part.equivalents = targets.iter().map(|target| spell_target(format!("{path} {target}"))).collect();
            if targets.is_empty() {
                part.equivalents.push(vec![Spelling::for_allow(path.len(), path)]);
            }
        } else if let ("source" | ".", [_, script]) = (program, args)
            && self.get_environment_tool(script, site.directories) == Some("activate")
        {
            part.equivalents = vec![vec![Spelling::for_allow(ACTIVATION.len(), ACTIVATION.into())]];
        }
    }

    /// Gives `part` the normal forms of the bare tool, if `args` start with a path such as `.venv/bin/pytest`.
    pub(super) fn add_path_equivalents(&mut self, args: &[Arg<'_>], site: &Site<'_>, part: &mut Part) {
        let Some(tool) = args.first().and_then(|path| self.get_environment_tool(path, site.directories)) else {
            return;
        };
        let bare: Vec<_> = std::iter::once(Arg::literal(tool)).chain(args[1..].iter().cloned()).collect();
        let part_count = self.parts.len();
        let bare = self.invoke(&bare, site).part;
        self.parts.truncate(part_count);
        part.equivalents = collect_normal_forms(&bare);
        part.is_project_tool = bare.is_project_tool;
    }

    /// The tool's name, if `path` lies in one of the project's tool directories or is its wrapper script.
    fn get_environment_tool<'w>(&self, path: &'w Arg<'_>, directories: &Directories) -> Option<&'w str> {
        let path = path.as_literal()?;
        let mut names = path.rsplit('/');
        let tool = match (names.next()?, names.next()?, names.next()) {
            (tool, "bin", Some(".venv" | "venv" | "env" | "vendor")) | (tool, ".bin", Some("node_modules")) => tool,
            (tool @ ("rails" | "rake" | "rspec" | "rubocop" | "brakeman" | "bundle" | "phpunit"), "bin", _) => tool,
            ("gradlew", ..) => "gradle",
            ("mvnw", ..) => "mvn",
            _ => return None,
        };
        let is_inside = |absolute: &str| Path::new(&cancel_dots(absolute)).starts_with(self.context.cwd);
        let is_in_project = if path.starts_with('/') {
            is_inside(path)
        } else {
            !directories.all().is_empty() && directories.all().iter().all(|base| is_inside(&join(base, path)))
        };
        is_in_project.then_some(tool)
    }
}

/// Replaces the offer of `part` with its normal form, where that is more reusable.
pub fn offer_normal_form(program: &str, args: &[Arg<'_>], reading: &Reading<'_>, part: &mut Part) {
    if let Some(template) = reading.get_template(program, args) {
        let texts = [Some(template.text.clone()), template.wider_text].into_iter().flatten();
        part.equivalents = vec![texts.map(|text| Spelling::for_allow(usize::MAX, text)).collect()];
        part.suggestion = Some(Suggestion::Exact(template.text));
        part.required_branch = template.required_branch;
        return;
    }
    let ([spellings], Some(offer)) = (part.equivalents.as_slice(), &mut part.suggestion) else { return };
    if part.effects.has(Effects::DESTRUCTIVE) {
        return;
    }
    match (reading.get_script_call(program, args), offer) {
        // As in `pnpm --filter web dev`.
        (Some(call), Suggestion::Prefix(text)) if text.contains(" -") || text.contains(" workspace") => {
            let runner = if matches!(program, "nx" | "turbo") { "npm" } else { program };
            *text = format!("{runner} run {}", call.names.concat());
        }
        (None, Suggestion::Exact(text)) if reading.has_task => {
            let is_plain = |form: &&Spelling| {
                form.text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -_:./".contains(&byte))
            };
            if let Some(form) = spellings.first().filter(is_plain) {
                text.clone_from(&form.text);
            }
        }
        _ => {}
    }
}

/// The equivalents that a launcher gets from the command `inner` that it runs.
pub fn collect_normal_forms(inner: &Part) -> Vec<Vec<Spelling>> {
    if !inner.is_project_tool || inner.unknown.is_some() {
        return Vec::new();
    }
    let own: Vec<_> = inner.spellings.iter().filter(|spelling| spelling.allow_from.is_some()).cloned().collect();
    if inner.equivalents.is_empty() {
        return vec![own];
    }
    inner.equivalents.iter().map(|group| [group.as_slice(), &own].concat()).collect()
}

/// Lets the rule for a project's tool cover the activation of the virtual environment that precedes it.
pub fn link_activations(parts: &mut [Part]) {
    let mut next_tool = None;
    for index in (0..parts.len()).rev() {
        let is_activation = matches!(parts[index].equivalents.as_slice(), [group] if group.first().is_some_and(|first| first.text == ACTIVATION));
        if let Some(tool) = next_tool.take_if(|_| is_activation) {
            let mut groups = collect_normal_forms(&parts[tool]);
            groups.iter_mut().for_each(|group| group.push(Spelling::for_allow(ACTIVATION.len(), ACTIVATION.into())));
            parts[index].equivalents = groups;
        } else if parts[index].is_project_tool && !is_activation {
            let is_certain = parts[index].required_tool.is_none() && parts[index].unknown.is_none();
            next_tool = is_certain.then_some(index).or(next_tool);
        }
    }
}

/// Every way to write a call of the script `name`. A rule must name the script to match one.
pub fn spell_script(name: &str, arguments: &str) -> Vec<Spelling> {
    let is_builtin = |runner: &str| programs::find(runner).is_some_and(|entry| entry.subcommand(name).is_some());
    let is_lifecycle = matches!(name, "test" | "start");
    let runners = SCRIPT_RUNNERS.iter().filter(|(runner, has_builtins)| {
        !has_builtins || !is_builtin(runner) || (*runner != "bun" && (is_lifecycle || name == "build"))
    });
    let runners = runners.map(|(runner, _)| *runner).chain(is_lifecycle.then_some("npm"));
    let separator = if arguments.is_empty() { "" } else { " " };
    // `npm run test:**` names the scripts that start with `test:`.
    let named_length = name.find(':').map_or(name.len(), |colon| colon + 1);
    runners
        .map(|runner| {
            Spelling::for_allow(runner.len() + 1 + named_length, [runner, " ", name, separator, arguments].concat())
        })
        .collect()
}
