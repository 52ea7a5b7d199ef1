//! The tools that askup knows by name.

/// The category of a tool, which determines how its input is parsed and evaluated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ToolKind {
    /// Runs its `command` in a POSIX shell.
    Shell,
    /// Reads the file that it names.
    Read,
    /// Searches the contents of files.
    Grep,
    /// Lists file names.
    List,
    /// Modifies the file that it names.
    Write,
    Fetch,
    /// Starts a sub-agent, each of whose calls is evaluated.
    Agent,
    /// Asks the person questions.
    Question,
    /// Asks the person to accept a plan.
    ExitPlan,
    /// Switches the agent to `plan` mode.
    EnterPlan,
    /// Manages the agent's own notes or tasks.
    Notes,
    /// Adds a skill's text to the conversation.
    Skill,
    Network,
    Merge,
    Budget,
    Other,
}

const TOOLS: &[(&str, ToolKind)] = &[
    ("Bash", ToolKind::Shell),
    ("Read", ToolKind::Read),
    ("Edit", ToolKind::Write),
    ("Write", ToolKind::Write),
    ("Grep", ToolKind::Grep),
    ("Glob", ToolKind::List),
    ("Monitor", ToolKind::Shell),
    ("NotebookRead", ToolKind::Read),
    ("LSP", ToolKind::Read),
    ("LS", ToolKind::List),
    ("MultiEdit", ToolKind::Write),
    ("NotebookEdit", ToolKind::Write),
    ("WebFetch", ToolKind::Fetch),
    ("Agent", ToolKind::Agent),
    ("AskUserQuestion", ToolKind::Question),
    ("ExitPlanMode", ToolKind::ExitPlan),
    ("EnterPlanMode", ToolKind::EnterPlan),
    ("TodoWrite", ToolKind::Notes),
    ("TodoRead", ToolKind::Notes),
    ("TaskCreate", ToolKind::Notes),
    ("TaskGet", ToolKind::Notes),
    ("TaskList", ToolKind::Notes),
    ("TaskUpdate", ToolKind::Notes),
    ("TaskOutput", ToolKind::Notes),
    ("TaskStop", ToolKind::Notes),
    ("ToolSearch", ToolKind::Notes),
    ("CronList", ToolKind::Notes),
    ("ListAgents", ToolKind::Notes),
    ("ReportFindings", ToolKind::Notes),
    ("Sleep", ToolKind::Notes),
    ("StructuredOutput", ToolKind::Notes),
    ("Network", ToolKind::Network),
    ("Merge", ToolKind::Merge),
    ("Budget", ToolKind::Budget),
    ("WebSearch", ToolKind::Other),
    ("Skill", ToolKind::Skill),
    ("SlashCommand", ToolKind::Other),
    ("PowerShell", ToolKind::Other),
    ("REPL", ToolKind::Other),
];

impl ToolKind {
    /// Returns the kind of the tool named `tool`, which may be a former name.
    pub fn from_name(tool: &str) -> Self {
        let tool = normalize_tool_name(tool);
        TOOLS.iter().find(|(name, _)| *name == tool).map_or(Self::Other, |(_, kind)| *kind)
    }

    /// Returns the name of the tool whose rules cover all tools of this kind.
    pub fn family(self) -> Option<&'static str> {
        match self {
            Self::Shell => Some("Bash"),
            Self::Read | Self::Grep | Self::List => Some("Read"),
            Self::Write => Some("Edit"),
            _ => None,
        }
    }

    /// Returns whether the tool exists to interact with a person.
    pub fn is_interactive(self) -> bool {
        matches!(self, Self::Question | Self::ExitPlan)
    }

    /// Returns whether only askup itself may post calls of this kind.
    pub fn is_reserved(self) -> bool {
        matches!(self, Self::Network | Self::Merge | Self::Budget)
    }
}

/// Each former name of a tool, with its current name.
const RENAMED_TOOLS: [(&str, &str); 7] = [
    ("Task", "Agent"),
    ("KillShell", "TaskStop"),
    ("KillBash", "TaskStop"),
    ("BashOutput", "TaskOutput"),
    ("BashOutputTool", "TaskOutput"),
    ("AgentOutput", "TaskOutput"),
    ("AgentOutputTool", "TaskOutput"),
];

/// Returns the current name of a tool that has been renamed, or `tool` itself.
pub fn normalize_tool_name(tool: &str) -> &str {
    RENAMED_TOOLS.iter().find(|(former, _)| *former == tool).map_or(tool, |(_, current)| current)
}

/// Yields the current name of `tool`, and then its former names.
pub fn list_tool_names(tool: &str) -> impl Iterator<Item = &str> + Clone {
    let tool = normalize_tool_name(tool);
    let renames = RENAMED_TOOLS.iter().filter(move |(_, current)| *current == tool);
    std::iter::once(tool).chain(renames.map(|(former, _)| *former))
}

/// Returns the name of the known tool that equals `tool`, ignoring case.
pub fn find_known_tool(tool: &str) -> Option<&'static str> {
    TOOLS.iter().map(|(name, _)| *name).find(|name| name.eq_ignore_ascii_case(tool))
}

/// Returns the input field that the content of a rule for `tool` is matched against.
pub fn get_subject_field(tool: &str) -> Option<&'static str> {
    match tool {
        "Agent" => Some("subagent_type"),
        "Skill" => Some("skill"),
        "WebSearch" => Some("query"),
        "PowerShell" | "SlashCommand" => Some("command"),
        _ => None,
    }
}

/// Returns `mcp__server` for `mcp__server__tool`.
pub fn get_mcp_server(tool: &str) -> Option<&str> {
    let length = tool.strip_prefix("mcp__")?.find("__")?;
    Some(&tool[.."mcp__".len() + length])
}
