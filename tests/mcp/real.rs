//! The official SDK.

use crate::support::{ASKUP, Process, World};

#[test]
#[ignore = "needs mcp-sdk-node"]
fn the_official_sdk_works_with_and_without_the_handshake() {
    for revision in ["2025-11-25", "2026-07-28"] {
        let world = World::new();
        let _leader = world.serve(&["--allowed-tools", "mcp__notes__read", "--disallowed-tools", "mcp__notes__erase"]);
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/sdk_client.cjs");
        Process::start(world.program("mcp-sdk-node").args([script, ASKUP, revision])).finish().exits(0);
    }
}
