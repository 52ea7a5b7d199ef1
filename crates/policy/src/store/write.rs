//! Changes settings files: under a lock, keeping the rest of each as it was, and by renaming into place.

use std::path::{Path, PathBuf};
use std::{fs, io};

use askup_terms::{Destination, RuleSet, Ruling, Update};
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};

use super::document::{self, Dialect, Document};
use super::sources::{self, LOCAL, SHARED};
use super::transaction::Transaction;
use super::trust::{self, Record};
use super::{Store, Untrusted};
use crate::{Error, Problem, Rule, Severity};

const BOM: char = '\u{feff}';

/// Checks that a rule may be saved: it can be understood, and holds no secret.
pub fn validate_rule(rule: &str, ruling: Ruling) -> Result<Rule, Error> {
    let parsed = Rule::parse(rule, ruling)?;
    if askup_text::holds_secret(rule) { Err(Error::Secret(rule.to_owned())) } else { Ok(parsed) }
}

impl Store {
    /// Makes the change for the project of `dir`, and returns the file that it changed, if any. What it adds counts as
    /// accepted, and nothing else does. A mode, and the destination `Session`, are the caller's to keep: it only
    /// validates them.
    pub fn apply(&self, dir: &Path, update: &Update) -> Result<Option<PathBuf>, Error> {
        self.run_transaction(|transaction| self.stage_update(transaction, dir, update))
    }

    /// Makes each change for the project of its directory, as [`apply`](Self::apply) does, and returns the files that
    /// changed. If any change fails, no file changes.
    pub fn apply_all(&self, updates: &[(PathBuf, Update)]) -> Result<Vec<PathBuf>, Error> {
        self.run_transaction(|transaction| {
            let files = updates.iter().map(|(dir, update)| self.stage_update(transaction, dir, update));
            let files: std::collections::BTreeSet<PathBuf> =
                files.filter_map(Result::transpose).collect::<Result<_, _>>()?;
            Ok(files.into_iter().collect())
        })
    }

    fn run_transaction<T>(&self, stage: impl FnOnce(&mut Transaction) -> Result<T, Error>) -> Result<T, Error> {
        let mut transaction = Transaction::default();
        let output = stage(&mut transaction)?;
        let paths = transaction.commit()?;
        for file in self.list_files().iter().filter(|file| paths.iter().any(|path| file.depends_on(path))) {
            self.refresh_file(file);
        }
        Ok(output)
    }

    fn stage_update(
        &self,
        transaction: &mut Transaction,
        dir: &Path,
        update: &Update,
    ) -> Result<Option<PathBuf>, Error> {
        match update {
            Update::AddRules { ruling, rules, to } => {
                let mut set = RuleSet::default();
                set.list_mut(*ruling).clone_from(rules);
                self.stage_rules(transaction, dir, &set, *to)
            }
            Update::RemoveRules { from, .. } if !self.file_of(dir, *from)?.is_some_and(|file| file.exists()) => {
                Ok(None)
            }
            Update::RemoveRules { ruling, rules, from } => self.edit(transaction, dir, *from, &[], |permissions| {
                let lists = permissions.properties().into_iter();
                let named = lists.filter(|list| list.decoded_name().is_some_and(|name| name == ruling.to_string()));
                let unwanted = |written: &str| rules.iter().any(|rule| same_rule(written, rule, *ruling));
                let elements = named.filter_map(|list| list.array_value()).flat_map(|list| list.elements());
                let found: Vec<_> =
                    elements.filter(|element| text_of(element).is_some_and(|text| unwanted(&text))).collect();
                let changed = !found.is_empty();
                found.into_iter().for_each(CstNode::remove);
                changed
            }),
            Update::AddDirectories { directories, to } => {
                let texts: Result<Vec<_>, _> =
                    directories.iter().map(|path| crate::policy::absolute_text(path)).collect();
                let texts = texts?;
                let entries: Vec<_> = texts.iter().map(|text| trust::directory_entry(text)).collect();
                self.edit(transaction, dir, *to, &entries, |permissions| {
                    append(permissions, "additionalDirectories", &texts, |text| Some(text.to_owned()))
                })
            }
            Update::SetMode(_) => Ok(None),
        }
    }

    /// Adds rules of all three kinds in one write, as [`apply`](Self::apply) does.
    pub fn add_rules(&self, dir: &Path, rules: &RuleSet, to: Destination) -> Result<Option<PathBuf>, Error> {
        self.run_transaction(|transaction| self.stage_rules(transaction, dir, rules, to))
    }

    fn stage_rules(
        &self,
        transaction: &mut Transaction,
        dir: &Path,
        rules: &RuleSet,
        to: Destination,
    ) -> Result<Option<PathBuf>, Error> {
        let lists = [(Ruling::Allow, &rules.allow), (Ruling::Ask, &rules.ask), (Ruling::Deny, &rules.deny)];
        for (ruling, list) in lists {
            list.iter().try_for_each(|rule| validate_rule(rule, ruling).map(drop))?;
        }
        let entries: Vec<_> = rules.allow.iter().map(|rule| trust::allow_entry(rule)).collect();
        self.edit(transaction, dir, to, &entries, |permissions| {
            lists.into_iter().fold(false, |changed, (ruling, list)| {
                // An allow rule is accepted by its text, so another spelling that is already there will not do.
                let meaning = |text: &str| match ruling {
                    Ruling::Allow => Some(Err(text.trim().to_owned())),
                    _ => Rule::parse(text, ruling).ok().map(Ok),
                };
                changed | append(permissions, &ruling.to_string(), list, meaning)
            })
        })
    }

    /// The file that a destination names for the project of `dir`. `Session` has none.
    pub fn file_of(&self, dir: &Path, destination: Destination) -> Result<Option<PathBuf>, Error> {
        Ok(match destination {
            Destination::LocalSettings => Some(self.project(dir).main.join(".askup").join(LOCAL)),
            Destination::ProjectSettings => Some(self.project(dir).root.join(".askup").join(SHARED)),
            Destination::UserSettings => Some(self.config()?.join(SHARED)),
            Destination::Session => None,
        })
    }

    /// Accepts exactly these entries, whatever their files hold by now.
    pub fn trust(&self, untrusted: &[Untrusted]) -> Result<(), Error> {
        self.run_transaction(|transaction| {
            untrusted.iter().try_for_each(|file| self.accept(transaction, &file.key, &file.entries))
        })
    }

    /// Forgets all that was accepted of the project of `dir`, and says whether there was anything.
    pub fn distrust(&self, dir: &Path) -> Result<bool, Error> {
        let mut forgot = false;
        let project = self.project(dir);
        let sources = sources::of_project(&self.places, &project, dir);
        let vendor_record = Record::path(self.config()?, &super::vendor_files::get_record_key(&project.main));
        for record in sources.iter().filter_map(|source| source.spec.record()).chain([vendor_record.as_path()]) {
            match fs::remove_file(record) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                removed => forgot |= removed.map(|()| true).map_err(Error::io("remove", record))?,
            }
        }
        self.refresh_files(|spec| spec.record().is_some());
        Ok(forgot)
    }

    fn config(&self) -> Result<&Path, Error> {
        self.places.config.as_deref().ok_or(Error::NoConfigDir)
    }

    fn accept(&self, transaction: &mut Transaction, key: &Path, entries: &[String]) -> Result<(), Error> {
        transaction
            .stage(&Record::path(self.config()?, key), |text| {
                let mut record = Record::parse(text.map(str::as_bytes));
                let before = record.accepted.len();
                record.file = key.to_owned();
                record.accepted.extend(entries.iter().cloned());
                Ok((record.accepted.len() > before).then(|| format!("{:#}\n", serde_json::json!(record))))
            })
            .map(drop)
    }

    /// Lets `change` at the file's `permissions`; it says whether it changed them.
    fn edit(
        &self,
        transaction: &mut Transaction,
        dir: &Path,
        destination: Destination,
        accepted: &[String],
        change: impl FnOnce(&CstObject) -> bool,
    ) -> Result<Option<PathBuf>, Error> {
        let Some(path) = self.file_of(dir, destination)? else { return Ok(None) };
        let in_project = destination != Destination::UserSettings;
        let key = self.project(dir).in_main(&path);
        let origin = path.to_string_lossy();
        let broken = |message: String| {
            Error::Settings(Problem { severity: Severity::Broken, origin: origin.to_string(), line: None, message })
        };
        if in_project && path.ancestors().take(2).any(Path::is_symlink) {
            // A clone could aim the link at the user's settings, or at any other file.
            return Err(broken("askup does not write a project's settings through a symbolic link".into()));
        }
        if destination == Destination::LocalSettings {
            keep_out_of_git(transaction, &path)?;
        }
        transaction.add_alias(&path);
        let changed = transaction.stage(&path.canonicalize().unwrap_or_else(|_| path.clone()), |text| {
            let text = text.unwrap_or("");
            Document::parse(text, &origin, Dialect::Askup).map_err(Error::Settings)?;
            let body = text.trim_start_matches(BOM);
            let source = if body.trim().is_empty() { "{\n}\n" } else { body };
            let root = CstRootNode::parse(source, &document::syntax()).map_err(|error| broken(error.to_string()))?;
            let permissions = root.object_value_or_set().object_value_or_set("permissions");
            let is_no_list = |key: &&str| {
                permissions
                    .get(key)
                    .and_then(|list| list.value())
                    .is_some_and(|list| list.as_array().is_none() && list.as_null_keyword().is_none())
            };
            if let Some(key) = ["allow", "additionalDirectories"].into_iter().find(is_no_list) {
                return Err(broken(format!("`{key}` must be a list before askup can change this file")));
            }
            let changed = change(&permissions);
            Ok(changed.then(|| format!("{}{root}", &text[..text.len() - body.len()])))
        })?;
        if in_project && !accepted.is_empty() {
            self.accept(transaction, &key, accepted)?;
        }
        Ok(changed.then(|| path.clone()))
    }
}

fn same_rule(one: &str, other: &str, ruling: Ruling) -> bool {
    one.trim() == other.trim() || Rule::parse(one, ruling).is_ok_and(|one| Rule::parse(other, ruling) == Ok(one))
}

fn text_of(element: &CstNode) -> Option<String> {
    element.as_string_lit()?.decoded_value().ok()
}

/// Appends those `texts` whose meaning the list does not have yet, and says whether there were any.
fn append<Meaning: Eq + std::hash::Hash>(
    permissions: &CstObject,
    key: &str,
    texts: &[impl AsRef<str>],
    meaning: impl Fn(&str) -> Option<Meaning>,
) -> bool {
    let elements = permissions.array_value(key).as_ref().map(CstArray::elements).unwrap_or_default();
    let mut present: foldhash::HashSet<_> = elements.iter().filter_map(|element| meaning(&text_of(element)?)).collect();
    let mut changed = false;
    for text in texts.iter().map(|text| text.as_ref().trim()) {
        if meaning(text).is_some_and(|meaning| present.insert(meaning)) {
            let list = permissions.array_value_or_set(key);
            if elements.is_empty() && !changed {
                list.ensure_multiline();
            }
            list.append(CstInputValue::String(text.to_owned()));
            changed = true;
        }
    }
    changed
}

fn keep_out_of_git(transaction: &mut Transaction, local_settings: &Path) -> Result<(), Error> {
    transaction
        .stage(&local_settings.with_file_name(".gitignore"), |text| {
            Ok(match text {
                None => Some(format!("/{LOCAL}\n/.gitignore\n")),
                Some(text) if text.lines().any(|line| matches!(line.trim().trim_start_matches('/'), LOCAL | "*")) => {
                    None
                }
                Some(text) => Some(format!("{}\n/{LOCAL}\n", text.trim_end())),
            })
        })
        .map(drop)
}
