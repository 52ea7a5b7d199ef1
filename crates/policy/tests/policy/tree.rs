//! The file tree that cases run in, and short ways to write rules and calls.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use askup_policy::{Disk, Judge, Places, Store, Verdict};
use askup_terms::{Call, Context, Layer, Mode, RuleSet, Ruling, Scope, Source};
use serde_json::{Value, json};

pub fn repository_file(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

pub struct Tree {
    pub root: PathBuf,
    pub store: Store,
    _scratch: tempfile::TempDir,
}

impl Tree {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let places = Places { managed: Some(root.join("etc")), ..Places::in_home(&root.join("home")) };
        let tree = Self { root, store: Store::new(places), _scratch: scratch };
        let fixture: Value = serde_json::from_str(&repository_file("fixtures/policy/tree.json")).unwrap();
        for (name, text) in fixture["files"].as_object().unwrap() {
            tree.write(name, text.as_str().unwrap());
        }
        for (name, target) in fixture["links"].as_object().unwrap() {
            std::os::unix::fs::symlink(target.as_str().unwrap(), tree.root.join(name)).unwrap();
        }
        tree
    }

    pub fn project(&self) -> PathBuf {
        self.root.join("project")
    }

    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// Writes a settings file that holds these `permissions`.
    pub fn settings(&self, path: &str, permissions: Value) -> PathBuf {
        self.write(path, format!("{:#}\n", json!({ "permissions": permissions })))
    }

    pub fn expand(&self, text: &str) -> String {
        let places = [("{cwd}", "project"), ("{home}", "home"), ("{outside}", "outside")];
        places
            .iter()
            .fold(text.to_owned(), |text, (name, dir)| text.replace(name, self.root.join(dir).to_str().unwrap()))
    }

    pub fn scope(&self, rules: RuleSet) -> Scope {
        Scope {
            dir: self.project(),
            settings: Vec::new(),
            layers: vec![Layer::new(Source::CliArg, "a test", rules).into()],
        }
    }

    /// A judge with these rules alone.
    pub fn judge(&self, rules: RuleSet, mode: Mode) -> Arc<Judge> {
        self.store.judge_alone(self.scope(rules), Some(mode)).unwrap()
    }

    /// The judge under the settings files in force in the project.
    pub fn in_force(&self) -> Arc<Judge> {
        self.store.judge(&Context::single(self.scope(RuleSet::default()), None)).unwrap()
    }

    /// `Tool subject` for a tool's call, and anything else for a command.
    pub fn call(&self, text: &str) -> Call {
        let text = self.expand(text);
        let (tool, subject) = text.split_once(' ').unwrap_or((&text, ""));
        let input = match tool {
            _ if subject.starts_with("{\"") => serde_json::from_str(subject).unwrap(),
            "Read" | "Edit" | "Write" => json!({ "file_path": subject }),
            "WebFetch" => json!({ "url": subject }),
            "Agent" => json!({ "subagent_type": subject }),
            "Skill" => json!({ "skill": subject }),
            _ if tool.starts_with("mcp__") || (tool.starts_with(char::is_uppercase) && !tool.contains('=')) => {
                json!({})
            }
            _ => return Call::shell(&text, self.project()),
        };
        Call::new(tool, input.into(), self.project())
    }

    pub fn verdict(&self, judge: &Judge, call: &str) -> Verdict {
        evaluate(judge, &self.call(call))
    }

    /// The ruling under the settings files in force.
    pub fn ruling(&self, call: &str) -> Ruling {
        self.verdict(&self.in_force(), call).ruling
    }

    pub fn git(&self, arguments: &str) {
        let mut git = std::process::Command::new("git");
        git.current_dir(self.project()).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.test"]).args(arguments.split(' '));
        let output = git.output().unwrap();
        assert!(output.status.success(), "git {arguments}: {output:?}");
    }
}

pub fn evaluate(judge: &Judge, call: &Call) -> Verdict {
    judge.evaluate(call, &call.parse().unwrap(), &Disk)
}

/// Rules written as "allow `A` `B`, deny `C`".
pub fn rules(text: &str) -> RuleSet {
    let (mut rules, mut ruling) = (RuleSet::default(), Ruling::Allow);
    for (position, piece) in text.split('`').enumerate() {
        if position % 2 == 1 {
            rules.list_mut(ruling).push(piece.to_owned());
        } else {
            let named =
                [Ruling::Allow, Ruling::Ask, Ruling::Deny].into_iter().find(|name| piece.contains(&name.to_string()));
            ruling = named.unwrap_or(ruling);
        }
    }
    rules
}
