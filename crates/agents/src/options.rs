use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use askup_client::StateDir;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Error, Kind};

/// What the model of a sandboxed agent is told.
pub const SANDBOX_NOTE: &str = "Your tools run in a sandbox. They can write only in the working directory and /tmp, and \
    reach the network through a proxy that may wait for permission. Local git works. Commands that need the user's \
    credentials, such as `git push` and `gh`, leave the sandbox by themselves once allowed. To ask to run any other \
    command outside it, use `askup exec --outside -- COMMAND`.";
const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(600);

/// An MCP server on standard input and output, which the agent starts itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServer {
    pub name: String,
    pub program: String,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
}

/// What a vendor's agent is to do, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub kind: Kind,
    pub prompt: String,
    /// The id of a conversation to continue. If `prompt` is empty, the model gets its unread messages or else is told
    /// to continue.
    pub resume: Option<String>,
    /// The person trusts the project, so the vendor loads its sub-agents, skills, commands and MCP servers.
    pub is_trusted: bool,
    /// How long the vendor may retry its model before the agent fails.
    pub stall_timeout: Duration,
    /// Another agent wrote the prompt, so the classifier must not take it as the person's instruction.
    pub spawned: bool,
    pub model: Option<String>,
    /// Replaces the vendor's own program, unless it is empty. For `acp` it is the whole command line; for the others,
    /// askup adds the arguments that select the protocol.
    pub command: Vec<String>,
    /// More arguments for the program.
    pub arguments: Vec<String>,
    /// The directory that the caller starts the program in, absolute.
    pub dir: PathBuf,
    /// The variables that the agent has beyond this process's own. They say where the vendor's settings are, and come
    /// back in [`Program::environment`].
    pub environment: Vec<(String, String)>,
    pub mcp_servers: Vec<McpServer>,
    /// The agent has a grant. It gets the MCP server `askup mcp serve`, from the `askup` on its `PATH`; it is woken when
    /// it holds a request or a child ends; and it stays alive for as long as a child does.
    pub may_approve: bool,
    /// The caller starts the program in a sandbox.
    pub sandbox: bool,
}

/// What to execute in [`Options::dir`], with pipes for standard input and output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub name: String,
    pub arguments: Vec<String>,
    /// Variables to set on top of the agent's environment.
    pub environment: Vec<(String, String)>,
}

impl Options {
    pub fn new(kind: Kind, prompt: impl Into<String>, dir: impl Into<PathBuf>) -> Self {
        Self {
            kind,
            prompt: prompt.into(),
            resume: None,
            is_trusted: false,
            stall_timeout: DEFAULT_STALL_TIMEOUT,
            spawned: false,
            model: None,
            command: Vec::new(),
            arguments: Vec::new(),
            dir: dir.into(),
            environment: Vec::new(),
            mcp_servers: Vec::new(),
            may_approve: false,
            sandbox: false,
        }
    }

    /// Refuses options that would let a call past the leader. It touches nothing.
    pub fn check(&self) -> Result<(), Error> {
        let (kind, unsupported) = (self.vendor(), |why| Err(Error::Unsupported(why)));
        if let Some(id) = self.resume.as_ref().filter(|id| id.is_empty() || id.starts_with('-')) {
            return unsupported(format!("{id:?} is not a conversation id"));
        }
        kind.reserved_flags().iter().find(|flag| self.has_flag(flag)).map_or(Ok(()), |flag| {
            unsupported(format!(
                "{flag} would change how the agent asks askup for permission; remove it, and use askup's modes and rules"
            ))
        })
    }

    /// The vendor's command, after [`Options::check`]. Files that the command needs are written to askup's directory.
    pub fn program(&self) -> Result<Program, Error> {
        self.check()?;
        self.vendor().build_program(self)
    }

    /// The vendor that `kind` and `command` select.
    pub fn vendor(&self) -> Kind {
        self.kind.resolve(&self.command)
    }

    /// The replacement command or else `default`, then `first`, then the extra arguments.
    pub(crate) fn base_program(&self, default: &str, first: Vec<String>) -> Program {
        let mut words = self.command.iter().cloned();
        let name = words.next().unwrap_or_else(|| default.into());
        let arguments = words.chain(first).chain(self.arguments.iter().cloned()).collect();
        Program { name, arguments, environment: self.environment.clone() }
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        self.command.iter().chain(&self.arguments).any(|word| word.split('=').next() == Some(flag))
    }

    /// A path in the agent's environment.
    pub(crate) fn variable(&self, name: &str) -> Option<PathBuf> {
        let own = self.environment.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.into());
        own.or_else(|| std::env::var_os(name)).filter(|value| !value.is_empty()).map(|path| self.dir.join(path))
    }

    /// This process's variables with the agent's own on top.
    pub(crate) fn variables(&self) -> BTreeMap<String, String> {
        let inherited =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        inherited.chain(self.environment.iter().cloned()).collect()
    }

    pub(crate) fn state_dir(&self) -> Result<StateDir, Error> {
        let named = self.variable("ASKUP_DIR").map(StateDir::new);
        Ok(named.map_or_else(StateDir::from_env, Ok).map_err(askup_client::Error::from)?)
    }

    pub(crate) fn adds_own_server(&self) -> bool {
        self.may_approve && !self.mcp_servers.iter().any(|server| server.name == "askup")
    }

    /// Whether this is the server that askup added, whose environment a lead's children inherit.
    pub(crate) fn is_own(&self, server: &McpServer) -> bool {
        self.adds_own_server() && server.name == "askup"
    }

    pub(crate) fn all_mcp_servers(&self) -> Vec<McpServer> {
        let mut servers = self.mcp_servers.clone();
        if self.adds_own_server() {
            // Vendors pass few variables on to a server.
            let state_dir = self.state_dir().map(|dir| ("ASKUP_DIR".into(), dir.path().to_string_lossy().into()));
            servers.push(McpServer {
                name: "askup".into(),
                program: "askup".into(),
                arguments: vec!["mcp".into(), "serve".into()],
                environment: state_dir.into_iter().collect(),
            });
        }
        servers
    }
}

impl McpServer {
    /// The server as Claude Code's and Codex's settings have it.
    pub(crate) fn entry(&self) -> Value {
        let environment: Value = self.environment.iter().cloned().collect();
        json!({ "command": self.program, "args": self.arguments, "env": environment })
    }
}

impl Program {
    pub(crate) fn add<const N: usize>(&mut self, arguments: [&str; N]) {
        self.arguments.extend(arguments.map(String::from));
    }

    pub(crate) fn set(&mut self, variable: &str, value: &str) {
        self.environment.push((variable.into(), value.into()));
    }
}
