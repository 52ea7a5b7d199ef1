//! Reads a settings file's text. One bad entry is reported with its line; it never drops the rest in silence.

use askup_terms::{Mode, Ruling};
use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};
use serde::de::DeserializeOwned;

use crate::concurrency::ConcurrencyLimit;
use crate::settings::{Disable, Hook, HookGroup, Hooks, Settings};
use crate::{Problem, Severity};

/// Comments and trailing commas, but nothing that leaves the meaning in doubt.
pub(super) fn syntax() -> ParseOptions {
    ParseOptions { allow_missing_commas: false, allow_loose_object_property_names: false, ..ParseOptions::default() }
}

/// Whose file it is. Only the permissions of Claude Code's files are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Dialect {
    Askup,
    Claude,
}

#[derive(Default)]
pub(super) struct Document {
    pub settings: Settings,
    pub warnings: Vec<Problem>,
    pub concurrency: Vec<ConcurrencyLimit>,
    /// Where each rule starts, in the order of its list.
    offsets: [Vec<usize>; 3],
}

impl Document {
    pub fn parse(text: &str, origin: &str, dialect: Dialect) -> Result<Self, Problem> {
        let mut reader = Reader { text, origin, document: Self::default() };
        let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &syntax()).map_err(|error| {
            reader.problem(Severity::Broken, error.range().start, format!("not valid JSON: {}", error.kind()))
        })?;
        if let Some(root) = parsed.value {
            for property in reader.object(root, "the settings")?.properties {
                reader.top_level(property, dialect)?;
            }
        }
        Ok(reader.document)
    }

    /// The line of a rule in `text`, from which this was parsed.
    pub fn line_of(&self, text: &str, ruling: Ruling, rule: &str) -> Option<usize> {
        let position = self.settings.permissions.list(ruling).iter().position(|written| written == rule)?;
        Some(line_at(text, *self.offsets[ruling as usize].get(position)?))
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

fn ruling_named(key: &str) -> Option<Ruling> {
    let names = [("allow", Ruling::Allow), ("ask", Ruling::Ask), ("deny", Ruling::Deny)];
    names.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(key.trim())).map(|(_, ruling)| ruling)
}

struct Reader<'a> {
    text: &'a str,
    origin: &'a str,
    document: Document,
}

impl Reader<'_> {
    fn problem(&self, severity: Severity, offset: usize, message: String) -> Problem {
        Problem { severity, origin: self.origin.to_owned(), line: Some(line_at(self.text, offset)), message }
    }

    fn warn(&mut self, offset: usize, message: String) {
        self.document.warnings.push(self.problem(Severity::Warning, offset, message));
    }

    fn object<'v>(&self, value: Value<'v>, what: &str) -> Result<Object<'v>, Problem> {
        match value {
            Value::Object(object) => Ok(object),
            other => Err(self.problem(Severity::Broken, other.start(), format!("{what} must be an object in braces"))),
        }
    }

    fn typed<T: DeserializeOwned>(&self, key: &str, value: Value<'_>) -> Result<T, Problem> {
        let start = value.start();
        serde_json::from_value(value.into())
            .map_err(|error| self.problem(Severity::Broken, start, format!("`{key}`: {error}")))
    }

    fn top_level(&mut self, property: ObjectProp<'_>, dialect: Dialect) -> Result<(), Problem> {
        let (start, key, value) = (property.start(), property.name.as_str(), property.value);
        match key {
            _ if matches!(value, Value::NullKeyword(_)) => {}
            _ if key.eq_ignore_ascii_case("permissions") => {
                for property in self.object(value, "`permissions`")?.properties {
                    self.permission(property, dialect)?;
                }
            }
            "disableAutoMode" | "disableBypassPermissionsMode" => self.switch(key, value)?,
            "allowManagedPermissionRulesOnly" => {
                self.document.settings.allow_managed_permission_rules_only = self.typed(key, value)?;
            }
            _ if ruling_named(key).is_some() || matches!(key, "permission" | "defaultMode") => {
                self.warn(start, format!("`{key}` does nothing here; rules and the mode belong inside `permissions`"));
            }
            _ if dialect == Dialect::Claude => {}
            "hooks" => self.hooks(value)?,
            "concurrency" => {
                for limit in self.object(value, "`concurrency`")?.properties {
                    let (start, rule) = (limit.start(), limit.name.as_str());
                    let slot_count = self.typed(rule, limit.value)?;
                    let compiled = ConcurrencyLimit::compile(rule, slot_count);
                    let compiled = compiled.map_err(|message| self.problem(Severity::Broken, start, message))?;
                    self.document.concurrency.push(compiled);
                }
            }
            "disableAllHooks" => self.document.settings.disable_all_hooks = self.typed(key, value)?,
            "classifier" => self.document.settings.classifier = self.typed(key, value)?,
            "notify" => self.document.settings.app.notify = self.typed(key, value)?,
            "telegram" => self.document.settings.app.telegram = self.typed(key, value)?,
            "telemetry" => self.document.settings.app.telemetry = self.typed(key, value)?,
            "retentionDays" => self.document.settings.app.retention_days = self.typed(key, value)?,
            // A file copied from Claude Code has many keys that are not askup's.
            _ => {}
        }
        Ok(())
    }

    fn permission(&mut self, property: ObjectProp<'_>, dialect: Dialect) -> Result<(), Problem> {
        let (start, key, value) = (property.start(), property.name.as_str(), property.value);
        if matches!(value, Value::NullKeyword(_)) {
            return Ok(());
        }
        if let Some(ruling) = ruling_named(key) {
            return self.rules(ruling, value);
        }
        match key {
            "defaultMode" => match self.typed::<String>(key, value).map(|name| name.parse()) {
                Ok(Ok(Mode::Bubble)) => {
                    self.warn(start, "`defaultMode` is skipped: bubble is only for children".into())
                }
                // There it only says how a session starts, and Claude Code itself enters and leaves it.
                Ok(Ok(Mode::Plan)) if dialect == Dialect::Claude => {}
                Ok(Ok(mode)) => self.document.settings.permissions.default_mode = Some(mode),
                Ok(Err(error)) => self.warn(start, format!("`defaultMode` is skipped: {error}")),
                Err(problem) => self.warn(start, problem.message),
            },
            "additionalDirectories" => match self.typed::<Vec<String>>(key, value) {
                Ok(directories) => self.document.settings.permissions.additional_directories.extend(directories),
                Err(problem) => self.warn(start, problem.message),
            },
            "disableAutoMode" | "disableBypassPermissionsMode" => self.switch(key, value)?,
            _ if key.starts_with(['$', '_', '/']) => {}
            _ => self.warn(start, format!("`{key}` is not a key of `permissions`; rules go in allow, ask and deny")),
        }
        Ok(())
    }

    fn switch(&mut self, key: &str, value: Value<'_>) -> Result<(), Problem> {
        let switch = match value {
            Value::BooleanLit(flag) => flag.value.then_some(Disable::Disable),
            other => self.typed(key, other)?,
        };
        let permissions = &mut self.document.settings.permissions;
        match key {
            "disableAutoMode" => permissions.disable_auto_mode = switch,
            _ => permissions.disable_bypass_permissions_mode = switch,
        }
        Ok(())
    }

    /// A list that appears twice is pooled, so that the second cannot drop the first.
    fn rules(&mut self, ruling: Ruling, value: Value<'_>) -> Result<(), Problem> {
        let Value::Array(list) = value else {
            return self.bad_rule(
                ruling,
                value.start(),
                format!("`{ruling}` must be a list, such as [\"Bash(ls:*)\"]"),
            );
        };
        for element in list.elements {
            match element {
                Value::StringLit(rule) => {
                    self.document.offsets[ruling as usize].push(rule.start());
                    self.document.settings.permissions.list_mut(ruling).push(rule.value.into_owned());
                }
                other => self.bad_rule(ruling, other.start(), format!("each {ruling} rule must be text in quotes"))?,
            }
        }
        Ok(())
    }

    fn bad_rule(&mut self, ruling: Ruling, offset: usize, message: String) -> Result<(), Problem> {
        if ruling != Ruling::Allow {
            return Err(self.problem(Severity::Broken, offset, message));
        }
        self.warn(offset, message);
        Ok(())
    }

    fn hooks(&mut self, value: Value<'_>) -> Result<(), Problem> {
        for event in self.object(value, "`hooks`")?.properties {
            let name = event.name.as_str();
            let get_groups: fn(&mut Hooks) -> &mut Vec<HookGroup> = match name {
                "PreToolUse" => |hooks| &mut hooks.pre_tool_use,
                "PermissionRequest" => |hooks| &mut hooks.permission_request,
                "PermissionDenied" => |hooks| &mut hooks.permission_denied,
                _ => {
                    let events = "PreToolUse, PermissionRequest and PermissionDenied";
                    self.warn(event.start(), format!("`{name}` hooks are skipped: askup runs only {events} hooks"));
                    continue;
                }
            };
            let Value::Array(groups) = event.value else {
                return Err(self.problem(Severity::Broken, event.start(), format!("`{name}` must be a list")));
            };
            for group in groups.elements {
                let group = self.hook_group(group)?;
                get_groups(&mut self.document.settings.hooks).push(group);
            }
        }
        Ok(())
    }

    fn hook_group(&mut self, value: Value<'_>) -> Result<HookGroup, Problem> {
        let mut object = self.object(value, "each entry of an event")?;
        let Some(list) = object.take_array("hooks") else {
            let message = r#"each entry of an event needs "hooks": [{"type": "command", "command": "…"}]"#;
            return Err(self.problem(Severity::Broken, object.start(), message.into()));
        };
        let matcher = object.take("matcher").map(|matcher| self.typed::<Option<String>>("matcher", matcher.value));
        let mut group = HookGroup { matcher: matcher.transpose()?.flatten().unwrap_or_default(), hooks: Vec::new() };
        for hook in list.elements {
            if hook.as_object().is_some_and(|hook| hook.get("onFailure").is_some()) {
                self.warn(
                    hook.start(),
                    "`onFailure` does nothing: when a hook fails, the request goes to a person".into(),
                );
            }
            match unsupported(&hook) {
                Some(feature) => {
                    self.warn(hook.start(), format!("this hook is skipped: askup has no hooks with {feature}"))
                }
                None => group.hooks.push(self.typed::<Hook>("hooks", hook)?),
            }
        }
        Ok(group)
    }
}

/// A feature of Claude Code's hooks without which the hook would do something that its author did not mean.
fn unsupported(hook: &Value<'_>) -> Option<String> {
    let hook = hook.as_object()?;
    let kind = hook
        .get_string("type")
        .map(|kind| &*kind.value)
        .filter(|kind| matches!(*kind, "prompt" | "agent" | "mcp_tool"));
    let is_async = hook.get_boolean("async").is_some_and(|flag| flag.value).then_some("async");
    let key = ["args", "if"].into_iter().find(|key| hook.get(key).is_some()).or(is_async);
    kind.map(|kind| format!("the type `{kind}`")).or_else(|| key.map(|key| format!("`{key}`")))
}
