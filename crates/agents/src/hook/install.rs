//! Adds askup's hook to a vendor's settings and takes it out again, leaving all else in the file as it was.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;

use super::{Event, HookEntry, HookVendor};
use crate::json::Json;
use crate::{Error, files};

const BOM: &str = "\u{feff}";
/// Longer than the hook gives itself, since a vendor that gives up lets the call through.
const BEFORE_TOOL_SECONDS: u64 = 60;
/// A week. After that, the vendor's own prompt is left.
const PERMISSION_SECONDS: u64 = 7 * 24 * 3600;
/// Status 2 with a message blocks the call. This covers a program that is missing or killed.
const OR_BLOCK: &str = " || sh -c 'echo \"The askup hook failed to run.\" >&2; exit 2'";

/// Whose settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    User,
    /// Those of the project in this directory.
    Project(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot tell where {0}'s settings are; set HOME")]
    NoHome(HookVendor),
    #[error("{} was left as it is: {why}", path.display())]
    Malformed { path: PathBuf, why: String },
    #[error("the path {0:?} cannot be written as a command")]
    BadProgram(PathBuf),
    #[error(transparent)]
    File(#[from] Error),
}

impl HookVendor {
    /// The file that holds the vendor's hooks.
    pub fn settings_file(self, scope: &Scope) -> Result<PathBuf, SettingsError> {
        let format = self.describe_settings();
        Ok(match scope {
            Scope::User => {
                let directory = format.user_directory.or_else(|| Some(env::home_dir()?.join(format.directory_name)));
                directory.ok_or(SettingsError::NoHome(self))?.join(format.user_file_name)
            }
            Scope::Project(project) => project.join(format.directory_name).join(format.project_file_name),
        })
    }

    /// Makes `file` run `program VENDOR`, in place of any earlier askup hook. It says whether the file changed.
    pub fn install(self, file: &Path, program: &Path) -> Result<bool, SettingsError> {
        let quoted = program.to_str().and_then(|program| shlex::try_quote(program).ok());
        let command = format!("{} {self}", quoted.ok_or_else(|| SettingsError::BadProgram(program.into()))?);
        edit(self, file, |root| {
            let settings = root.object_value_or_create().ok_or("it is not a JSON object")?;
            if let Some(switch) = settings.to_serde_value().as_ref().and_then(switch_against_hooks) {
                return Err(format!("its {switch} would keep askup's hook from running; remove that first"));
            }
            let hooks = settings.object_value_or_create("hooks").ok_or("its \"hooks\" is not an object")?;
            for event in [Event::BeforeTool, Event::Permission] {
                let Some(name) = self.get_event_name(event) else { continue };
                let groups = hooks.array_value_or_create(name).ok_or(format!("its {name:?} is not a list"))?;
                let entry = self.entry(event, &command);
                // Replacing it where it stands keeps the order of hooks, by which Codex knows those that are trusted.
                let mut own = self.own_entries(&groups).into_iter();
                match own.next() {
                    Some((_, first)) => drop(first.replace_with(entry)),
                    None => drop(groups.append(object(vec![("hooks", CstInputValue::Array(vec![entry]))]))),
                }
                own.for_each(remove_entry);
            }
            Ok(())
        })
    }

    /// Takes askup's hook out of `file`, with what that leaves empty. It says whether there was one.
    pub fn uninstall(self, file: &Path) -> Result<bool, SettingsError> {
        edit(self, file, |root| {
            let Some(section) = root.object_value().and_then(|settings| settings.get("hooks")) else { return Ok(()) };
            let mut emptied = false;
            for event in section.object_value().iter().flat_map(CstObject::properties) {
                let Some(groups) = event.array_value() else { continue };
                let own = self.own_entries(&groups);
                let had_own = !own.is_empty();
                own.into_iter().for_each(remove_entry);
                if had_own && groups.elements().is_empty() {
                    event.remove();
                    emptied = true;
                }
            }
            if emptied && section.object_value().is_some_and(|hooks| hooks.properties().is_empty()) {
                section.remove();
            }
            Ok(())
        })
    }

    fn entry(self, event: Event, command: &str) -> CstInputValue {
        let text = |text: &str| CstInputValue::String(text.into());
        let HookEntry { timeout_units_per_second, needs_shell_guard, extra_field } = self.describe_entry(event);
        let seconds = if event == Event::Permission { PERMISSION_SECONDS } else { BEFORE_TOOL_SECONDS };
        let timeout = CstInputValue::Number((seconds * timeout_units_per_second).to_string());
        let command = format!("{command}{}", if needs_shell_guard { OR_BLOCK } else { "" });
        let mut fields = vec![("type", text("command")), ("command", text(&command)), ("timeout", timeout)];
        fields.extend(extra_field.map(|(key, value)| (key, text(value))));
        object(fields)
    }

    /// The askup programs that `file` runs as this vendor's hook.
    pub fn hooked_programs(self, file: &Path) -> Result<Vec<PathBuf>, SettingsError> {
        let mut programs = Vec::new();
        edit(self, file, |root| {
            let hooks = root.object_value().and_then(|settings| settings.object_value("hooks"));
            let events = hooks.iter().flat_map(CstObject::properties).filter_map(|event| event.array_value());
            let entries = events.flat_map(|groups| self.own_entries(&groups));
            programs.extend(entries.filter_map(|(_, entry)| self.program_of(&entry)));
            Ok(())
        })?;
        Ok(programs)
    }

    /// The program that a hook's entry runs, if the entry is askup's.
    fn program_of(self, entry: &CstObject) -> Option<PathBuf> {
        let command = entry.get("command")?.to_serde_value()?;
        let command = command.as_str()?;
        let words = shlex::split(command.strip_suffix(OR_BLOCK).unwrap_or(command))?;
        let (program, vendor) = match &words[..] {
            [program, vendor] if Path::new(program).ends_with("askup-hook") => (program, vendor),
            [program, subcommand, vendor] if program.contains("askup") && subcommand == "hook" => (program, vendor),
            _ => return None,
        };
        (vendor == self.kind.name()).then(|| program.into())
    }

    /// askup's entries under one event, each with its group.
    fn own_entries(self, groups: &CstArray) -> Vec<(CstObject, CstObject)> {
        let is_own = |entry: &CstObject| self.program_of(entry).is_some();
        let objects = |array: CstArray| Vec::from_iter(array.elements().iter().filter_map(CstNode::as_object));
        let entries_of = |group: CstObject| {
            let entries = group.array_value("hooks").map(objects).unwrap_or_default();
            entries.into_iter().filter(is_own).map(move |entry| (group.clone(), entry))
        };
        objects(groups.clone()).into_iter().flat_map(entries_of).collect()
    }
}

/// The setting, if any, by which the vendor would skip askup's hook.
fn switch_against_hooks(settings: &Value) -> Option<&'static str> {
    let gemini = &settings["hooksConfig"];
    let switches = [
        ("disableAllHooks", settings["disableAllHooks"] == true),
        ("hooksConfig.enabled", gemini["enabled"] == false),
        ("hooksConfig.disabled", gemini.items("disabled").contains(&"askup".into())),
    ];
    switches.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
}

fn remove_entry((group, entry): (CstObject, CstObject)) {
    entry.remove();
    if group.array_value("hooks").is_some_and(|entries| entries.elements().is_empty()) {
        group.remove();
    }
}

fn repeated_keys(object: &CstObject) -> Vec<String> {
    let mut seen = HashSet::new();
    let keys = object.properties().into_iter().filter_map(|property| property.name()?.decoded_value().ok());
    keys.filter(|key| !seen.insert(key.clone())).collect()
}

fn object(fields: Vec<(&str, CstInputValue)>) -> CstInputValue {
    CstInputValue::Object(fields.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

fn edit(
    vendor: HookVendor,
    file: &Path,
    change: impl FnOnce(&CstRootNode) -> Result<(), String>,
) -> Result<bool, SettingsError> {
    let malformed = |why: String| SettingsError::Malformed { path: file.into(), why };
    let whole = match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        Err(error) if error.kind() == ErrorKind::InvalidData => return Err(malformed("it is not UTF-8".into())),
        read => read.map_err(Error::file("read", file))?,
    };
    // A hook in a file that its vendor cannot read would never run.
    let format = vendor.describe_settings();
    let text = whole.strip_prefix(BOM).unwrap_or(&whole);
    let bom = if format.allows_bom && whole.starts_with(BOM) { BOM } else { "" };
    let syntax = jsonc_parser::ParseOptions {
        allow_comments: format.allows_comments,
        allow_trailing_commas: false,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..Default::default()
    };
    let root = CstRootNode::parse(text, &syntax).map_err(|error| malformed(error.to_string()))?;
    let settings = root.object_value();
    let hooks = settings.as_ref().and_then(|settings| settings.object_value("hooks"));
    let repeated_section = settings.iter().flat_map(repeated_keys).filter(|key| key == "hooks");
    // An edit would go to the first, and the vendor reads the last.
    if let Some(key) = repeated_section.chain(hooks.iter().flat_map(repeated_keys)).next() {
        return Err(malformed(format!("it has the key {key:?} twice; merge the two")));
    }
    let before = root.to_serde_value();
    change(&root).map_err(malformed)?;
    let changed = root.to_serde_value() != before;
    if changed {
        files::replace(file, &format!("{bom}{root}"))?;
    }
    Ok(changed)
}
