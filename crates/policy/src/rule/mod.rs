//! One rule: its syntax, and what it matches.
//!
//! Parsing leans the safe way. A deny or ask rule is read as its author most likely meant it, with a note where that
//! took a guess. An allow rule is never read more widely than Claude Code would read it.

mod command;
mod endpoint;
mod path;

use askup_shell::Risk;
use askup_terms::Ruling;

pub(crate) use self::command::{CommandPattern, squeeze};
pub(crate) use self::endpoint::{EndpointPattern, matches_host, normalize_host};
pub(crate) use self::path::{Anchor, PathPattern};
use askup_terms::ToolKind;

const MAX_RULE_BYTES: usize = 64 << 10;
const ZERO_WIDTH: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];

/// Why a rule cannot be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {ruling} rule `{}` {fault}", askup_text::excerpt(rule, 120))]
pub struct RuleError {
    pub ruling: Ruling,
    pub rule: String,
    /// The rest of the sentence, with a hint.
    pub fault: String,
}

/// A parsed rule. Rules that mean the same compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// A tool's name, `mcp__server`, or a pattern of names.
    pub(crate) tool: String,
    pub(crate) content: Content,
    /// This is an `Unsandboxed` rule: a `Bash` rule that applies only to a sandboxed agent's commands on the host.
    pub(crate) unsandboxed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Content {
    /// Every call of the tool.
    Any,
    Command(CommandPattern),
    /// One pattern, or one for each item of a brace list.
    Paths(Vec<PathPattern>),
    /// A host, which may hold `*`.
    Domain(String),
    Endpoint(EndpointPattern),
    /// What the classifier finds to fit this description.
    Prompt(String),
    /// A pattern for the tool's main field.
    Subject(String),
}

/// Why an allow rule deserves a second look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breadth {
    /// It lets the agent run anything at all, so auto mode sets it aside.
    RunsAnything,
    /// It covers commands that are hard to undo.
    Destructive,
    /// It covers every file, or all of the home directory.
    AllFiles,
    /// It covers every host.
    AllHosts,
}

impl std::fmt::Display for Breadth {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::RunsAnything => "lets an agent run anything",
            Self::Destructive => "covers commands that are hard to undo",
            Self::AllFiles => "covers files far outside the project",
            Self::AllHosts => "covers every host",
        })
    }
}

impl Rule {
    pub fn parse(text: &str, ruling: Ruling) -> Result<Self, RuleError> {
        Self::parse_noting(text, ruling).map(|(rule, _)| rule)
    }

    /// Also says how the rule was read, where that took a guess.
    pub(crate) fn parse_noting(text: &str, ruling: Ruling) -> Result<(Self, Option<String>), RuleError> {
        let mut reader = Reader { guard: ruling != Ruling::Allow, note: None };
        match reader.rule(text.trim()) {
            Ok(rule) => Ok((rule, reader.note)),
            Err(fault) => Err(RuleError { ruling, rule: text.to_owned(), fault }),
        }
    }

    /// Whether this, as an allow rule, is broad or destructive.
    pub fn breadth(&self) -> Option<Breadth> {
        let runs_code = matches!(self.tool.as_str(), "Bash" | "Monitor" | "PowerShell" | "REPL" | "Agent");
        match &self.content {
            Content::Any if runs_code => Some(Breadth::RunsAnything),
            Content::Any => match ToolKind::from_name(&self.tool) {
                ToolKind::Read | ToolKind::Grep | ToolKind::Write => Some(Breadth::AllFiles),
                ToolKind::Fetch | ToolKind::Network => Some(Breadth::AllHosts),
                _ => None,
            },
            Content::Command(pattern) => command_breadth(pattern.open_after()?),
            Content::Subject(pattern) if self.tool == "PowerShell" => {
                let start = pattern.split_once('*')?.0.trim_end_matches([':', ' ']).to_lowercase();
                let runners =
                    ["iex", "invoke-expression", "icm", "invoke-command", "start-process", "pwsh", "powershell", "cmd"];
                if runners.contains(&start.trim_end_matches(".exe")) {
                    Some(Breadth::RunsAnything)
                } else {
                    command_breadth(&start)
                }
            }
            Content::Paths(patterns) => patterns.iter().any(PathPattern::is_vast).then_some(Breadth::AllFiles),
            Content::Domain(host) | Content::Endpoint(EndpointPattern { host, .. }) => {
                (host == "*").then_some(Breadth::AllHosts)
            }
            Content::Prompt(_) | Content::Subject(_) => None,
        }
    }
}

fn command_breadth(start: &str) -> Option<Breadth> {
    if start.trim().is_empty() {
        return Some(Breadth::RunsAnything);
    }
    askup_shell::prefix_risk(start.trim()).map(|risk| match risk {
        Risk::Interpreter | Risk::RunsAnything => Breadth::RunsAnything,
        Risk::Destructive => Breadth::Destructive,
    })
}

/// Returns the key under which rules for the tool `name` are indexed. Deny and ask rules match by key.
///
/// Vendors replace the punctuation in an MCP tool's name with `_`, so `db.drop` and `db_drop` have the same key.
pub(crate) fn get_tool_key(name: &str) -> String {
    let key = name.to_lowercase();
    let is_rewritten = |character: char| !character.is_ascii_alphanumeric() && !matches!(character, '*' | '_');
    if key.starts_with("mcp__") { key.replace(is_rewritten, "_") } else { key }
}

/// The text of the rule for `tool` whose content is exactly `content`.
pub fn rule_text(tool: &str, content: &str) -> String {
    let mut text = String::with_capacity(tool.len() + content.len() + 2);
    text.push_str(tool);
    text.push('(');
    for character in content.chars() {
        if matches!(character, '(' | ')' | '\\') {
            text.push('\\');
        }
        text.push(character);
    }
    text.push(')');
    text
}

struct Reader {
    /// The rule denies or asks.
    guard: bool,
    note: Option<String>,
}

impl Reader {
    /// Lets a deny or ask rule stand on a guess, and refuses an allow rule.
    fn guess(&mut self, fault: &str, meant: &str) -> Result<(), String> {
        if !self.guard {
            return Err(format!("{fault}; write {meant}"));
        }
        self.note = Some(format!("{fault}, and is read as {meant}"));
        Ok(())
    }

    fn rule(&mut self, text: &str) -> Result<Rule, String> {
        if text.len() > MAX_RULE_BYTES {
            return Err(format!("is longer than {MAX_RULE_BYTES} bytes"));
        }
        if self.guard && text.contains(is_pasted) {
            let plain = text.replace(ZERO_WIDTH, "").replace(is_pasted, " ");
            self.guess("has an invisible character or an unusual space", &plain)?;
            return self.rule(plain.trim());
        }
        let (name, content) = self.split(text)?;
        let unsandboxed =
            name.trim() == "Unsandboxed" || (self.guard && name.trim().eq_ignore_ascii_case("unsandboxed"));
        let tool = if unsandboxed { "Bash".to_owned() } else { self.tool(name.trim())? };
        let content = match content.as_deref().map(str::trim) {
            None | Some("*") => Content::Any,
            Some("" | ":*") => {
                self.guess("has nothing in its parentheses", &tool)?;
                Content::Any
            }
            Some(content) => self.content(&tool, content)?,
        };
        let kind = ToolKind::from_name(&tool);
        if matches!(content, Content::Prompt(_)) && (unsandboxed || matches!(kind, ToolKind::Merge | ToolKind::Budget))
        {
            return Err(format!("has a description, which {} rules do not take", name.trim()));
        }
        Ok(Rule { tool, content, unsandboxed })
    }

    /// The tool's name and the unescaped content.
    fn split<'a>(&mut self, text: &'a str) -> Result<(&'a str, Option<String>), String> {
        let Some((name, rest)) = text.split_once('(') else {
            let Some((name, rest)) = text.split_once(':') else { return Ok((text, None)) };
            let content = (rest.trim() != "*").then(|| rest.trim().to_owned());
            let meant = content.as_ref().map_or_else(|| name.to_owned(), |content| rule_text(name, content));
            self.guess("has a colon after the tool's name", &meant)?;
            return Ok((name, content));
        };
        let Some((content, after)) = rest.rsplit_once(')') else {
            return Err("has no closing parenthesis; add `)` at its end".into());
        };
        let mut content = unescape(content);
        match after.trim() {
            "" => {}
            wildcard @ ("*" | ":*") => {
                if !content.ends_with('*') {
                    content.push_str(wildcard);
                }
                self.guess("has a wildcard after its closing parenthesis", &rule_text(name, &content))?;
            }
            _ => return Err("has text after its closing parenthesis; write one rule, such as Bash(git:*)".into()),
        }
        if self.guard && content.split(')').skip(1).any(starts_with_another_rule) {
            return Err("holds several rules; give each its own entry in the list".into());
        }
        Ok((name, Some(content)))
    }

    fn tool(&mut self, name: &str) -> Result<String, String> {
        let is_name = |character: char| character.is_alphanumeric() || "_-.*/@".contains(character);
        if name.is_empty() || !name.chars().all(is_name) {
            return Err("does not start with a tool's name; write Tool or Tool(content), such as Bash(rm:*)".into());
        }
        let name = askup_terms::normalize_tool_name(name);
        if let Some(server) = askup_terms::get_mcp_server(name).filter(|server| !server.contains('*')) {
            return Ok(if name[server.len()..] == *"__*" { server } else { name }.to_owned());
        }
        if !self.guard && name.contains('*') {
            return Err("would allow tools that it does not name; `*` may only follow mcp__server__".into());
        }
        if self.guard
            && !name.starts_with("mcp__")
            && name.contains(['/', '.'])
            && !name.starts_with(char::is_alphabetic)
        {
            return Err(format!("looks like a path; write Read({name}) or Edit({name})"));
        }
        match askup_terms::find_known_tool(name) {
            Some(known) if self.guard && known != name => {
                self.guess("has the tool's name in the wrong case", known)?;
                Ok(known.to_owned())
            }
            _ => Ok(name.to_owned()),
        }
    }

    fn content(&mut self, tool: &str, content: &str) -> Result<Content, String> {
        if let Some(description) = content.strip_prefix("prompt:").filter(|rest| *rest != "*") {
            return match description.trim() {
                "" => Err("has no description; write one after `prompt:`".into()),
                description => Ok(Content::Prompt(description.to_owned())),
            };
        }
        match ToolKind::from_name(tool) {
            ToolKind::Shell => self.command(content).map(Content::Command),
            ToolKind::Read | ToolKind::Grep | ToolKind::List | ToolKind::Write | ToolKind::Merge => {
                self.paths(content).map(Content::Paths)
            }
            ToolKind::Network => self.parse_endpoint(content).map(Content::Endpoint),
            ToolKind::Fetch => self.domain(content).map(Content::Domain),
            _ if askup_terms::get_subject_field(tool).is_some() => Ok(Content::Subject(content.to_owned())),
            _ if self.guard => {
                self.note = Some("is matched against each field of the tool's input, as VALUE or FIELD:VALUE".into());
                Ok(Content::Subject(content.to_owned()))
            }
            _ => Err(format!("has content, which {tool} does not take; write {tool} to allow all its calls")),
        }
    }

    fn command(&mut self, content: &str) -> Result<CommandPattern, String> {
        if self.guard && content.split_whitespace().any(is_typeset_option) {
            return Err("has a typographic dash before an option; write `-` or `--`".into());
        }
        if self.guard && content.split_whitespace().any(|word| word.starts_with(['“', '‘'])) {
            let plain = content.replace(['“', '”'], "\"").replace(['‘', '’'], "'");
            self.guess("has typographic quotes", &rule_text("Bash", &plain))?;
            return self.command(&plain);
        }
        // `rm:-rf *` and `git -C :* push` put a colon where only the end of a rule has one. No program's name does.
        let (body, end) = content.strip_suffix(":*").map_or((content, ""), |body| (body, ":*"));
        let is_program =
            |word: &str| word.chars().all(|character| character.is_alphanumeric() || "-_".contains(character));
        let meant = match body.split_once(':') {
            Some((program, rest)) if is_program(program) && !program.is_empty() => {
                format!("{program} {}{end}", rest.trim_start())
            }
            _ if body.contains(" :* ") => body.replace(" :* ", " * ") + end,
            // `git reset:* --hard`. The wider reading also covers a script such as `test:unit`.
            _ if self.guard && body.contains(":* ") => body.replace(":* ", "* ") + end,
            _ => {
                let pattern = CommandPattern::parse(content, self.guard);
                let misplaced = body.split_once(":* ").filter(|(start, _)| askup_shell::is_listed_command(start));
                let defect = misplaced.map(|_| "`:*` is a wildcard only at the end of a rule; write ` * `");
                let defect = defect.or_else(|| pattern.find_defect(self.guard));
                self.note = defect.map(|defect| format!("can never match: {defect}")).or(self.note.take());
                return Ok(pattern);
            }
        };
        let meant = meant.strip_suffix(' ').map_or(meant.clone(), |program| format!("{program}:*"));
        self.guess("has a colon between its words", &rule_text("Bash", &meant))?;
        Ok(CommandPattern::parse(&meant, self.guard))
    }

    fn domain(&mut self, content: &str) -> Result<String, String> {
        let written = content.strip_prefix("domain:").map(str::trim);
        let address = written.unwrap_or(content);
        let authority = address.split_once("://").map_or(address, |(_, rest)| rest);
        let authority = authority.split(['/', '?', '#']).next().unwrap_or(authority);
        let host =
            authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(authority, |(host, _)| host);
        if written != Some(host) {
            self.guess("does not name just a host", &format!("WebFetch(domain:{host})"))?;
        }
        let (wildcard, name) = host.strip_prefix("*.").map_or(("", host), |name| ("*.", name));
        let name = url::Host::parse(name).map_err(|error| format!("does not name a host ({error})"))?;
        Ok([wildcard, name.to_string().trim_end_matches('.')].concat())
    }
}

/// Whether a character is of those that come with text pasted from a page, and would leave a rule dead.
fn is_pasted(character: char) -> bool {
    !character.is_ascii() && (character.is_whitespace() || ZERO_WIDTH.contains(&character))
}

fn starts_with_another_rule(after_parenthesis: &str) -> bool {
    let rest = after_parenthesis.trim_start_matches([',', ' ']);
    rest.split_once('(').is_some_and(|(name, _)| askup_terms::find_known_tool(name) == Some(name))
}

fn unescape(content: &str) -> String {
    if !content.contains('\\') {
        return content.to_owned();
    }
    let mut plain = String::with_capacity(content.len());
    let mut characters = content.chars().peekable();
    while let Some(character) = characters.next() {
        let escaped = characters.next_if(|next| character == '\\' && matches!(next, '(' | ')' | '\\'));
        plain.push(escaped.unwrap_or(character));
    }
    plain
}

/// The content of an allow rule as it was written, for comparing with a whole command line.
pub(crate) fn written_content(text: &str) -> Option<String> {
    Some(unescape(text.trim().split_once('(')?.1.strip_suffix(')')?.trim()))
}

/// Word processors turn an option's one or two hyphens into dashes, and which it was cannot be told.
fn is_typeset_option(word: &str) -> bool {
    let name = word.trim_start_matches(|character| matches!(character, '-' | '\u{2010}'..='\u{2015}' | '\u{2212}'));
    name.starts_with(|character: char| character.is_ascii_alphabetic()) && !word[..word.len() - name.len()].is_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deny(text: &str) -> Rule {
        Rule::parse(text, Ruling::Deny).unwrap()
    }

    #[test]
    fn rules_that_mean_the_same_are_equal() {
        for (one, other) in [
            ("Task(Plan)", "Agent(Plan)"),
            ("Bash(git:*)", " Bash ( git  * ) "),
            ("Bash(git\u{a0}pu\u{200b}sh:*)", "Bash(git push:*)"),
            ("Bash(psql -c “drop table”:*)", "Bash(psql -c \"drop table\":*)"),
            ("Bash(*)", "Bash"),
            ("Bash:*", "Bash"),
            ("bash(rm:*)", "Bash(rm:*)"),
            ("Bash(mkfs*)*", "Bash(mkfs*)"),
            ("Bash(git:push:*)", "Bash(git push *)"),
            ("Bash(git -C :* push:*)", "Bash(git -C * push *)"),
            ("mcp__db__*", "mcp__db"),
            ("WebFetch(https://A.test:8443/*)", "WebFetch(domain:a.test.)"),
            (r"Read(.\secrets\**)", "Read(./secrets/**)"),
            ("Read($HOME/.ssh)", "Read(~/.ssh)"),
        ] {
            assert_eq!(deny(one), deny(other), "{one}");
        }
    }

    #[test]
    fn an_allow_rule_never_stands_on_a_guess() {
        for text in ["Bash:*", "Bash()", "Bash(git)*", "*", "mcp__*", "WebFetch(a.test)", "mcp__db__get(users)"] {
            assert!(Rule::parse(text, Ruling::Allow).is_err(), "{text}");
            assert!(Rule::parse(text, Ruling::Deny).is_ok(), "{text}");
        }
    }

    #[test]
    fn a_rule_that_cannot_be_understood_gets_a_hint() {
        for (text, hint) in [
            ("Bash(rm:*", "add `)`"),
            ("Bash(git push —force:*)", "typographic dash"),
            ("Bash(rm –rf *)", "typographic dash"),
            ("rm -rf", "Tool(content)"),
            ("", "Tool(content)"),
            (".env", "Read(.env)"),
            ("Bash(rm:*), Bash(dd:*)", "its own entry"),
            ("Bash(prompt: )", "after `prompt:`"),
        ] {
            let error = Rule::parse(text, Ruling::Deny).unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
