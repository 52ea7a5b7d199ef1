//! The words that askup's policy and protocol share: calls, modes and rule sources.
//!
//! They live apart from both so that a program on the SDK does not link a shell grammar, and so that the journal can
//! record all that a verdict depended on. These types are stored: changing one changes the journal's format.

mod call;
mod context;
mod host_access;
mod input;
mod mode;
mod reserved;
mod rules;
mod tool;
mod tool_call;

pub use call::{Call, ToolCheck, Turn, command_line};
pub use context::{Context, Level, Role, Scope};
pub use host_access::{Argument, HostAccess, HostCommand, NetworkHost};
pub use input::{Fields, Input, InputError};
pub use mode::{Available, Mode, UnknownMode};
pub use reserved::{BudgetCall, BudgetUnit, FileDiffstat, MergeCall, NetworkCall, SettledConnection, VerifyResult};
pub use rules::{Destination, Layer, RuleSet, Ruling, Source, Update};
pub use tool::{ToolKind, find_known_tool, get_mcp_server, get_subject_field, list_tool_names, normalize_tool_name};
pub use tool_call::{SKILL_EFFECTS_FIELD, ToolCall, UNSANDBOXED_FIELD};
