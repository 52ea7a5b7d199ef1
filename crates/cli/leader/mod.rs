//! The commands about the leader itself.

mod serve;
mod status;

pub use serve::Serve;
pub use status::{Shutdown, Status};
