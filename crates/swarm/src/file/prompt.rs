//! Prompts in Markdown files, in the format of Claude Code's commands and sub-agents.

use std::path::Path;
use std::sync::Arc;

use askup_protocol::AgentSpec;
use askup_terms::{Layer, Mode, RuleSet, Ruling, Source};

use super::text::Text;
use crate::error::{IoContext, Result};
use crate::rules;

/// The modes that a prompt file can select, from the least strict to the strictest.
const RESTRICTING_MODES: [Mode; 3] = [Mode::Default, Mode::DontAsk, Mode::Plan];

/// A prompt, and the rules and restrictions of its front matter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prompt {
    text: String,
    layer: Layer,
    /// The `permissionMode` key, to pass to [`restrict_mode`].
    pub mode_limit: Option<Mode>,
    /// The parts of the front matter that have no effect, each with its file and line.
    pub warnings: Vec<String>,
}

/// Sets `spec.mode` to `limit`, unless the agent's mode, or else `default_mode`, is stricter.
pub fn restrict_mode(spec: &mut AgentSpec, limit: Option<Mode>, default_mode: Option<Mode>) {
    let get_strictness = |mode: Option<Mode>| RESTRICTING_MODES.iter().position(|other| Some(*other) == mode);
    if get_strictness(limit) > get_strictness(spec.mode.or(default_mode)) {
        spec.mode = limit;
    }
}

impl Prompt {
    pub fn read(path: &Path) -> Result<Self> {
        let text = Text::read(path)?;
        Self::parse(&text, &std::path::absolute(path).with_path("find", path)?)
    }

    /// Sets the prompt of `spec`, and adds the front matter's rules to it.
    pub fn apply_to(&self, spec: &mut AgentSpec) {
        spec.prompt = Some(self.text.clone());
        let protected = vec![self.layer.origin.clone().into()];
        spec.layers.push(Arc::new(Layer { protected, ..self.layer.clone() }));
    }

    /// Front matter is often not valid YAML (`argument-hint: [a] [b]`), so only the relevant keys are parsed.
    fn parse(file: &Text, origin: &Path) -> Result<Self> {
        let text = file.text.trim_start();
        let layer = Layer::new(Source::Command, origin.display().to_string(), RuleSet::default());
        let mut prompt = Self { text: text.trim_end().into(), layer, mode_limit: None, warnings: Vec::new() };
        let get_offset = |part: &str| part.as_ptr().addr() - file.text.as_ptr().addr();
        let mut lines = text.split_inclusive('\n').peekable();
        let is_fence = |line: &&str| line.trim_end() == "---";
        if lines.next_if(is_fence).is_none() {
            return Ok(prompt);
        }
        loop {
            let Some(line) = lines.next() else {
                return Err(file.error(get_offset(text)..0, "the front matter has no closing ---"));
            };
            if is_fence(&line) {
                prompt.text = file.text[get_offset(line) + line.len()..].trim().into();
                return Ok(prompt);
            }
            let Some((key, value)) = line.split_once(':').filter(|_| !line.trim_start().starts_with('#')) else {
                continue;
            };
            // Such a key could look like one that restricts, and be ignored.
            if askup_text::visible(key.trim()) != key.trim() {
                return Err(file.error(get_offset(line)..0, "this key has a control or invisible character"));
            }
            let is_continuation = |next: &&str| {
                let is_nested = measure_indent(next) > measure_indent(line) || next.trim().is_empty();
                !is_fence(next) && (is_nested || next.trim_start().starts_with(['-', '#', ']']))
            };
            let parts = std::iter::once(value).chain(std::iter::from_fn(|| lines.next_if(is_continuation)));
            let items = parts.flat_map(|part| split_items(part).into_iter().map(move |item| (get_offset(part), item)));
            let entry = Entry {
                offset: get_offset(line),
                is_list: value.trim_start().starts_with('['),
                items: items.collect(),
            };
            prompt.apply_entry(file, key.trim().trim_matches(['"', '\'']), entry)?;
        }
    }

    fn apply_entry(&mut self, file: &Text, key: &str, Entry { offset, is_list, items }: Entry) -> Result<()> {
        let mut warn = |offset: usize, message: String| self.warnings.push(file.error(offset..0, message).to_string());
        match key.to_lowercase().replace(['-', '_'], "").as_str() {
            "allowedtools" => {
                for (offset, rule) in items {
                    match rules::check(Ruling::Allow, &rule) {
                        Ok(()) => self.layer.rules.allow.push(rule),
                        Err(message) => warn(offset, format!("{message}; the rule is ignored")),
                    }
                }
            }
            "disallowedtools" => {
                for (offset, rule) in items {
                    rules::check(Ruling::Deny, &rule).map_err(|message| file.error(offset..0, message))?;
                    self.layer.rules.deny.push(rule);
                }
            }
            // No value and `*` both stand for every tool, and `[]` for none.
            "tools" if (items.is_empty() && !is_list) || items.iter().any(|(_, tool)| tool == "*") => {}
            "tools" => {
                for (offset, tool) in items.iter().filter(|(_, tool)| tool.contains('(')) {
                    warn(
                        *offset,
                        format!("{key} takes tool names, so {tool} makes no tool available; list the name alone"),
                    );
                }
                self.layer.tools = Some(items.into_iter().map(|(_, tool)| tool).collect());
            }
            "permissionmode" => {
                for (offset, name) in items {
                    match name.parse::<Mode>().map_err(|error| file.error(offset..0, error.to_string()))? {
                        mode if RESTRICTING_MODES.contains(&mode) => self.mode_limit = Some(mode),
                        mode => {
                            warn(offset, format!("{key} can only restrict, so {mode} is ignored; set the agent's mode"))
                        }
                    }
                }
            }
            "hooks" => warn(offset, "hooks in a prompt file do not run; put them in askup's settings".into()),
            "isolation" => warn(offset, "isolation is ignored; give the agent a worktree".into()),
            "maxturns" => warn(offset, format!("{key} is ignored; give the agent max_tokens or a timeout")),
            _ => {}
        }
        Ok(())
    }
}

/// The value of one front matter key. Offsets are in bytes from the start of the file.
struct Entry {
    offset: usize,
    is_list: bool,
    items: Vec<(usize, String)>,
}

fn measure_indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Splits one line of a YAML scalar or list. Outside parentheses, YAML's punctuation is never part of an item.
fn split_items(line: &str) -> Vec<String> {
    let is_punctuation = |character| matches!(character, '[' | ']' | '"' | '\'' | '-' | '>' | '|');
    let words = RuleSet::split(line).into_iter().take_while(|word| !word.starts_with('#'));
    let items = words.map(|word| {
        let item = word.trim_matches(is_punctuation);
        match word.trim_end_matches(']').chars().last() {
            Some('"') => item.replace("\\\"", "\"").replace("\\\\", "\\"),
            Some('\'') => item.replace("''", "'"),
            _ => item.into(),
        }
    });
    items.filter(|item| !item.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use askup_protocol::Launch;

    use super::*;

    fn parse_text(text: &str) -> Result<Prompt> {
        Prompt::parse(&Text { path: "task.md".into(), text: text.into() }, "/task.md".as_ref())
    }

    fn parse_front_matter(front_matter: &str) -> Prompt {
        parse_text(&format!("---\nargument-hint: [a] [b]\n{front_matter}\nmodel: x\n---\n\nDo it.\n")).unwrap()
    }

    #[test]
    fn all_list_syntaxes_give_same_rules() {
        for list in [
            " Bash(git add:*), Read",
            " \"Bash(git add:*), Read\"  # not Write",
            " [\"Bash(git add:*)\", 'Read']",
            " [\n  \"Bash(git add:*)\",\n  Read\n]",
            "\n  - Bash(git add:*)\n\n  # - Write\n  - \"Read\"",
            "\n- Bash(git add:*)\n- Read",
            " >-\n  Bash(git add:*)\n  Read",
        ] {
            let prompt = parse_front_matter(&format!("allowed-tools:{list}"));
            assert_eq!(prompt.layer.rules.allow, ["Bash(git add:*)", "Read"], "{list}");
            assert_eq!(prompt.text, "Do it.");
        }
    }

    #[test]
    fn only_top_level_front_matter_keys_give_rules() {
        for text in ["Do it.\n---\nallowed-tools: Bash\n---\n", "---\nnote: |\n  allowed-tools: Bash\n---\ntools: Bash"]
        {
            assert!(parse_text(text).unwrap().layer.is_empty(), "{text}");
        }
    }

    #[test]
    fn tools_key_lists_available_tools() {
        let parse_tools = |value: &str| parse_front_matter(&format!("tools:{value}")).layer.tools;
        assert_eq!(parse_tools(" Read, Grep"), Some(vec!["Read".into(), "Grep".into()]));
        assert_eq!(parse_tools(" []"), Some(Vec::new()));
        assert_eq!((parse_tools(""), parse_tools(" \"*\"")), (None, None));
    }

    #[test]
    fn restriction_is_never_skipped_silently() {
        let prompt = parse_text("---\n# note: x\n  name: a\n  tools: Read\n---\n").unwrap();
        assert_eq!(prompt.layer.tools, Some(vec!["Read".into()]));
        assert!(parse_text("---\n\u{1b}[1mtools: Read\n---\n").is_err());
    }

    #[test]
    fn permission_mode_only_restricts() {
        for (name, own_mode, default_mode, expected) in [
            ("plan", Some(Mode::AcceptEdits), None, Some(Mode::Plan)),
            ("default", None, Some(Mode::Auto), Some(Mode::Default)),
            ("default", None, Some(Mode::Plan), None),
            ("dontAsk", Some(Mode::Plan), None, Some(Mode::Plan)),
            ("bypassPermissions", None, None, None),
        ] {
            let mut spec = AgentSpec { mode: own_mode, ..AgentSpec::new("a", Launch::InProcess, "/") };
            restrict_mode(&mut spec, parse_front_matter(&format!("permissionMode: {name}")).mode_limit, default_mode);
            assert_eq!(spec.mode, expected, "{name}");
        }
    }

    #[test]
    fn invalid_allow_rule_warns_and_invalid_deny_rule_fails() {
        let prompt = parse_front_matter("allowed-tools: Read, Bash(ls");
        assert_eq!(prompt.layer.rules.allow, ["Read"]);
        assert!(prompt.warnings[0].starts_with("task.md:3: "), "{:?}", prompt.warnings);
        assert!(parse_text("---\ndisallowedTools: Bash(ls\n---\n").is_err());
    }

    #[test]
    fn unclosed_front_matter_is_an_error() {
        let error = parse_text("\n---\nallowed-tools: Read\nDo it.").unwrap_err();
        assert_eq!(error.to_string(), "task.md:2: the front matter has no closing ---");
    }
}
