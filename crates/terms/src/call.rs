use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Input;

/// One use of a tool, in Claude Code's names: `Bash {command}`, `Edit {file_path, …}`, `mcp__server__tool`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub tool: String,
    pub input: Input,
    /// The absolute directory that relative paths in the input start from.
    pub cwd: PathBuf,
    /// What the tool itself, or the adapter that recovered the call, says about it.
    pub check: Option<ToolCheck>,
}

impl Call {
    pub fn new(tool: impl Into<String>, input: Input, cwd: impl Into<PathBuf>) -> Self {
        Self { tool: tool.into(), input, cwd: cwd.into(), check: None }
    }

    /// A `Bash` call.
    pub fn shell(command: &str, cwd: impl Into<PathBuf>) -> Self {
        Self::new("Bash", Input::shell(command), cwd)
    }

    #[must_use]
    pub fn with_check(self, check: ToolCheck) -> Self {
        Self { check: Some(check), ..self }
    }
}

/// A tool's opinion of its own call. A worker is not trusted, so it can only make the verdict stricter.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ToolCheck {
    /// Deny the call, for this reason.
    Refuse(String),
    /// Only a person may allow the call, for this reason; for instance, its input could not be recovered whole.
    Ask(String),
}

/// One step of what the classifier may see of an agent's work. Tool results and the agent's prose have no place here.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Turn {
    /// What the person told the agent to do.
    Instruction(String),
    /// A call that the agent made earlier.
    Call { tool: String, input: Input },
}

/// The line on which bash runs exactly this program with exactly these arguments.
///
/// ```
/// assert_eq!(askup_terms::command_line(&["git", "log", "--format=%h", "a b"]), "git log --format=%h 'a b'");
/// assert_eq!(askup_terms::command_line(&["A=1", "ls"]), "'A=1' ls");
/// ```
pub fn command_line(words: &[impl AsRef<str>]) -> String {
    const KEYWORDS: [&str; 15] = [
        "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "select", "then",
        "until", "while",
    ];
    let quoter = shlex::Quoter::new().allow_nul(true);
    let quote = |(place, word): (usize, &str)| {
        // After the program's name these need no quotes, and a line reads better without them.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:=,%@+".contains(&byte);
        match place {
            0 if KEYWORDS.contains(&word) => format!("'{word}'"),
            1.. if !word.is_empty() && word.bytes().all(is_plain) => word.into(),
            _ => quoter.quote(word).unwrap_or_default().into_owned(),
        }
    };
    words.iter().map(AsRef::as_ref).enumerate().map(quote).collect::<Vec<_>>().join(" ")
}
