//! The `Vendor` trait and the list of vendors. A new vendor is one module and one line in [`Kind::ALL`].

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use askup_sandbox::VendorSpec;

use crate::hook::HookContract;
use crate::session::Adapter;
use crate::{Error, Options, Program, acp, claude, codex, gemini, opencode};

/// All that askup knows about one vendor's program.
pub trait Vendor: Sync {
    /// The value of `kind` in a swarm file.
    fn name(&self) -> &'static str;

    /// The product's name, for messages.
    fn display_name(&self) -> &'static str;

    /// Flags that would change how the program asks for permission, and so are refused in `command` and `args`.
    fn reserved_flags(&self) -> &'static [&'static str];

    /// The newest release that is known not to work. It is refused, and so is every earlier one.
    fn newest_broken_release(&self) -> Option<BrokenRelease> {
        None
    }

    /// The files and directories of a project that the program loads if [`Options::is_trusted`] is set.
    fn project_paths(&self) -> &'static [&'static str] {
        &[]
    }

    /// Builds the command line that starts the program, or resumes [`Options::resume`], with every call sent to askup.
    fn build_program(&self, options: &Options) -> Result<Program, Error>;

    /// Creates the state machine for the program's protocol. `is_plan_mode` is whether the agent starts in `plan` mode.
    fn create_adapter<'a>(&self, options: &'a Options, is_plan_mode: bool) -> Box<dyn Adapter + 'a>;

    /// Describes the directories, keys and endpoints that the program has inside a sandbox, and its commands do not.
    fn describe_sandbox(&self, options: &Options) -> Result<VendorSpec, Error>;

    /// The hooks by which askup judges a session that the person started.
    fn hook_contract(&self) -> Option<&'static dyn HookContract> {
        None
    }

    /// The program's name in ACP's `agentInfo`, by which it is recognized and refused under kind `acp`.
    fn acp_agent_name(&self) -> Option<&'static str> {
        None
    }

    /// Whether usage includes a cost after each model reply, which `max_cost_usd` needs.
    fn reports_cost(&self) -> bool {
        false
    }

    /// The command that opens a conversation in the vendor's own interface, to be run in the agent's directory.
    fn format_open_command(&self, _conversation_id: &str) -> Option<Vec<String>> {
        None
    }

    /// The command that signs the user in.
    fn login_command(&self) -> Option<&'static str> {
        None
    }
}

pub struct BrokenRelease {
    /// The major, minor and patch numbers.
    pub version: [u64; 3],
    pub defect: &'static str,
}

/// A handle to one [`Vendor`].
#[derive(Clone, Copy)]
pub struct Kind(&'static dyn Vendor);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a kind of agent; use one of {names}", names = Kind::ALL.map(|kind| kind.name()).join(", "))]
pub struct UnknownKind(pub String);

impl Kind {
    pub const ALL: [Self; 5] =
        [Self(&claude::Claude), Self(&codex::Codex), Self(&gemini::Gemini), Self(&opencode::OpenCode), Self(&acp::Acp)];

    /// Fails if `version`, as the program reports it, is known not to work. An unrecognized `version` passes.
    pub fn check_version(self, version: &str) -> Result<(), Error> {
        let numbers: Option<Vec<u64>> =
            version.split(['.', '-', '+']).take(3).map(|number| number.parse().ok()).collect();
        match (self.newest_broken_release(), numbers.and_then(|numbers| <[u64; 3]>::try_from(numbers).ok())) {
            (Some(BrokenRelease { version: newest @ [major, minor, patch], defect }), Some(numbers))
                if numbers <= newest =>
            {
                let name = self.display_name();
                Err(Error::Unsupported(format!(
                    "{name} {version} does not work with askup: up to {major}.{minor}.{patch}, {defect}; update {name}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Returns the vendor that runs `command`. Kind `acp` with no command, or with Gemini CLI's, is kind `gemini`.
    pub fn resolve(self, command: &[String]) -> Self {
        if self == Self(&acp::Acp) && gemini::is_gemini_command(command) { Self(&gemini::Gemini) } else { self }
    }
}

impl Deref for Kind {
    type Target = dyn Vendor;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Kind {}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Kind {
    type Err = UnknownKind;

    fn from_str(text: &str) -> Result<Self, UnknownKind> {
        let has_name = |kind: &Self| kind.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(has_name).ok_or_else(|| UnknownKind(text.into()))
    }
}
