use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Layer, Mode};

/// What selects one agent's rules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    /// The agent's working directory, absolute. Its project, and so its project and local settings, are found from here.
    pub dir: PathBuf,
    /// Absolute paths of the `flagSettings` files.
    pub settings: Vec<PathBuf>,
    pub layers: Vec<Arc<Layer>>,
}

/// How far a level binds a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// The call is evaluated in full at this level, and is allowed only if it is allowed here.
    Judge,
    /// Only this level's deny rules, ask rules and `plan` mode count.
    Limit,
}

/// One agent's say over a call: its own, or an ancestor's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Level {
    pub scope: Arc<Scope>,
    /// Never [`Mode::Bubble`]. `None` stands for the `defaultMode` of the scope's settings.
    pub mode: Option<Mode>,
    pub role: Role,
    /// askup confines the shell commands at this level, unless their input has `"dangerouslyDisableSandbox": true`.
    pub sandboxed: bool,
}

/// All that a verdict depends on, apart from the call and the files on disk. The strictest level decides.
///
/// The journal records it with each request, which is what lets a policy be replayed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Context {
    /// The agent's own level first, then its ancestors'. At least one is a [`Role::Judge`].
    pub levels: Vec<Level>,
}

impl Context {
    /// The context of an agent with no ancestors and no sandbox.
    pub fn single(scope: Scope, mode: Option<Mode>) -> Self {
        Self { levels: vec![Level { scope: Arc::new(scope), mode, role: Role::Judge, sandboxed: false }] }
    }
}
