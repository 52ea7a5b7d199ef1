//! The limits that the leader enforces. Each is set above real use, and passing one gets a prompt refusal.

use std::time::Duration;

/// Bytes in one frame.
pub const FRAME_BYTES: usize = 64 << 20;
/// Bytes in a tool's input, as JSON. An 8 MB file write passes even if most of it needs escaping.
pub const INPUT_BYTES: usize = 24 << 20;
/// Bytes in a request id, a tool's name or an agent's name.
pub const NAME_BYTES: usize = 256;
/// Bytes in a message between agents, or in an answer's message.
pub const MESSAGE_BYTES: usize = 1 << 20;
/// Unread messages for one agent.
pub const UNREAD_MESSAGES: usize = 10_000;
/// Bytes in one agent's unread messages.
pub const UNREAD_BYTES: usize = 32 << 20;
/// Pending requests in all.
pub const PENDING: usize = 250_000;
/// Pending requests of one agent, so that one agent cannot take the room of the others.
pub const PENDING_PER_AGENT: usize = 125_000;
/// Bytes of input in all pending requests. One agent may hold half.
pub const PENDING_BYTES: usize = 1 << 30;
/// Replies that one client has not acknowledged.
pub const UNACKNOWLEDGED: usize = 250_000;
/// Open connections on each socket.
pub const CONNECTIONS: usize = 20_000;
/// Bytes that may wait for a client that is not reading, beyond a snapshot, before it is disconnected.
pub const BACKLOG_BYTES: usize = 128 << 20;
/// Agents that have not ended.
pub const AGENTS: usize = 20_000;
/// Distinct sandbox refusals that are kept for one agent.
pub const SANDBOX_REFUSALS: usize = 32;
/// Bytes that are kept of each text in a runner's report, and of the prompt in an agent's listing.
pub const SUMMARY_BYTES: usize = 300;
/// Levels in the tree of agents.
pub const DEPTH: usize = 32;
/// How long a worker may be gone before its requests are withdrawn.
pub const GRACE: Duration = Duration::from_secs(30);
/// How long a parent may hold a request in silence before it moves up.
pub const HOLD: Duration = Duration::from_secs(60);
