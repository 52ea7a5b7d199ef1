//! Calls like those of coding agents. No two are the same, so that no memory of verdicts could help.

use std::path::Path;

use askup_client::Call;
use serde_json::json;

fn shell(command: String, dir: &Path) -> Call {
    Call::new("Bash", json!({ "command": command, "description": "Take the next step of the task" }).into(), dir)
}

/// A call that the presets allow.
pub fn allowed(number: usize, dir: &Path) -> Call {
    let command = match number % 8 {
        0 => format!("cargo test --lib case_{number} 2>&1 | tail -20"),
        1 => format!("git log --oneline -{number}"),
        2 => format!("grep -n name_{number} Cargo.toml | head -5"),
        3 => format!("git commit -m 'Fix case {number}' && git status --short"),
        4 => format!("npm test -- --grep 'suite {number}'"),
        5 => format!("ls -la src/module_{number}"),
        6 => format!("go test -run TestCase{number} ./..."),
        _ => return Call::new("Read", json!({ "file_path": dir.join(format!("src/file_{number}.rs")) }).into(), dir),
    };
    shell(command, dir)
}

/// A call that the presets leave to a person.
pub fn open(number: usize, dir: &Path) -> Call {
    let command = match number % 8 {
        0 => format!("./scripts/deploy.sh staging-{number}"),
        1 => format!("git push origin feature-{number}"),
        2 => format!("docker compose up -d service-{number}"),
        3 => format!("curl -s https://api.example.test/items/{number} | jq .name"),
        4 => format!("npm install package-{number} && npm test"),
        5 => format!("python3 tools/migrate.py --step {number} 2>&1 | tail -5"),
        6 => format!("kubectl rollout restart deployment/web-{number}"),
        _ => return Call::new("mcp__tracker__close_issue", json!({ "issue": number, "as": "done" }).into(), dir),
    };
    shell(command, dir)
}
