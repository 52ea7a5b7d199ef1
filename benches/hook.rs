//! Times a whole `askup-hook` process, with and without a leader, beside `true`, `cat` and this disk's `fdatasync`.
//!
//! `cargo bench --bench hook [-- ROUNDS]`
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

mod common;

use common::floors::{Disk, SMALL};
use common::process::time_process;
use common::{header, median, row, shown};
use serde_json::json;

/// Each call, and whether the presets allow it. The hook says nothing of the others.
const CALLS: [(&str, bool); 3] =
    [("git status", true), ("cargo test --workspace 2>&1 | tail -n 20", true), ("./deploy.sh staging", false)];

fn main() {
    let ([rounds], world) = (common::numbers([500]), common::world_with_presets());
    let disk = Disk::new(&world);
    header(&["leader", "command", "hook", "`cat`", "`true`", "sync", "÷ `cat`", "÷ (2 `true` + sync)"]);
    for has_leader in [false, true] {
        let _leader = has_leader.then(|| world.serve(&[]));
        for (command, is_allowed) in CALLS {
            let input = json!({
                "session_id": "bench",
                "cwd": world.project(),
                "hook_event_name": "PreToolUse",
                "tool_name": "Bash",
                "tool_input": { "command": command },
            });
            let input = input.to_string().into_bytes();
            // Taken in turn, so that a change in the machine's load falls on all.
            let round = |_| {
                let (hook, printed) =
                    time_process(world.program(env!("CARGO_BIN_EXE_askup-hook")).arg("claude"), &input);
                assert!(
                    if is_allowed { printed.contains(r#"Decision":"allow""#) } else { printed.is_empty() },
                    "{printed}"
                );
                let [cat, empty] =
                    ["/bin/cat", "/bin/true"].map(|name| time_process(&mut world.program(name), &input).0);
                [hook, cat, empty, disk.sync(SMALL)]
            };
            let rounds: Vec<_> = (0..rounds).map(round).collect();
            let times @ [hook, cat, empty, sync] = [0, 1, 2, 3].map(|at| median(rounds.iter().map(|round| round[at])));
            let names = [if has_leader { "yes" } else { "no" }.into(), format!("`{}`", command.replace('|', "\\|"))];
            let ratios = [cat, empty * 2 + sync].map(|floor| format!("{:.2}", hook.div_duration_f64(floor)));
            row(names.into_iter().chain(times.map(shown)).chain(ratios));
        }
    }
}
