#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use askup_hooks::{BoxFuture, Case, Decider, Opinion, Outcome, Runner};
use askup_policy::settings::HookGroup;
use askup_terms::{Call, Input, Mode};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

fn answer(decision: Value) -> String {
    json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}).to_string()
}

fn says(decision: Value) -> String {
    format!("echo '{}'", answer(decision))
}

fn allow() -> String {
    says(json!({"behavior": "allow"}))
}

fn groups(hooks: Value) -> Vec<HookGroup> {
    serde_json::from_value(json!([{"matcher": "Bash", "hooks": hooks}])).unwrap()
}

fn commands(scripts: &[&str]) -> Vec<HookGroup> {
    groups(scripts.iter().map(|script| json!({"type": "command", "command": script})).collect())
}

fn project() -> (TempDir, Case) {
    let dir = tempfile::tempdir().unwrap();
    let case = Case {
        call: Call::shell("touch a", "/elsewhere"),
        agent: "lint".into(),
        ticket: "t1".into(),
        mode: Mode::Default,
        project: dir.path().into(),
        suggestions: vec!["Bash(touch:*)".into()],
    };
    (dir, case)
}

async fn run(hooks: &[HookGroup]) -> Outcome {
    Runner::default().permission_request(hooks, &project().1).await
}

fn opinion(outcome: Outcome) -> Option<Opinion> {
    outcome.decided.map(|decided| decided.opinion)
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

#[tokio::test]
async fn a_hook_reads_the_request_in_its_project_without_hidden_variables() {
    let (dir, case) = project();
    let runner = Runner::default();
    runner.hide_variable("CARGO_PKG_NAME");
    let hooks = commands(&[r#"cat > seen; printf %s "$CLAUDE_PROJECT_DIR,$CARGO_PKG_NAME" > env"#]);
    let outcome = runner.permission_request(&hooks, &case).await;
    assert_eq!((outcome.decided, outcome.reports[0].failed), (None, false));

    let seen: Value = serde_json::from_slice(&fs::read(dir.path().join("seen")).unwrap()).unwrap();
    let rules = json!([{"toolName": "Bash", "ruleContent": "touch:*"}]);
    let want = json!({
        "session_id": "lint", "agent": "lint", "transcript_path": "/dev/null", "cwd": "/elsewhere",
        "permission_mode": "default", "hook_event_name": "PermissionRequest", "tool_name": "Bash",
        "tool_input": {"command": "touch a"}, "tool_use_id": "t1",
        "permission_suggestions": [{"type": "addRules", "rules": rules, "behavior": "allow", "destination": "localSettings"}],
    });
    assert_eq!(seen, want);
    assert_eq!(fs::read_to_string(dir.path().join("env")).unwrap(), format!("{},", dir.path().display()));
}

#[tokio::test]
async fn a_hook_that_ends_badly_never_allows() {
    for (ending, why) in [
        ("echo oops >&2; exit 1", "exited with status 1: oops"),
        ("exit 2", "exited with status 2"),
        ("kill -9 $$", "killed by signal 9"),
        ("./missing.sh", "was not found"),
        ("yes", "printed more than 4 MiB"),
        ("yes >&2", "printed more than 4 MiB"),
        ("echo rubbish", "trailing characters"),
    ] {
        let outcome = run(&commands(&[&format!("{}; {ending}", allow())])).await;
        assert_eq!(outcome.decided, None);
        assert!(outcome.reports[0].failed && outcome.reports[0].what.contains(why), "{outcome:?}");
    }
    let hangs = json!([{"type": "command", "command": format!("{}; sleep 600", allow()), "timeout": 0.2}]);
    let outcome = run(&groups(hangs)).await;
    assert_eq!((outcome.decided, &*outcome.reports[0].what), (None, "timed out after 200ms"));
}

#[tokio::test]
async fn a_deny_wins_however_late_and_whatever_its_status() {
    let deny = format!("sleep 0.1; {}; exit 2", says(json!({"behavior": "deny", "message": "No.", "interrupt": true})));
    let outcome = run(&commands(&[&allow(), &deny, "sleep 600"])).await;
    assert_eq!(opinion(outcome), Some(Opinion::Deny { message: "No.".into(), interrupt: true }));
}

#[tokio::test]
async fn one_edit_counts_and_two_different_ones_do_not() {
    let edit = |command| says(json!({"behavior": "allow", "updatedInput": {"command": command}}));
    let outcome = run(&commands(&[&allow(), &edit("b")])).await;
    assert_eq!(opinion(outcome), Some(Opinion::Allow { input: Some(Input::shell("b")), updates: vec![] }));

    let outcome = run(&commands(&[&edit("b"), &edit("c")])).await;
    assert!(outcome.decided.is_none() && outcome.reports[0].what.contains("different ways"), "{outcome:?}");
}

#[tokio::test]
async fn neither_unread_input_nor_a_background_process_holds_up_the_answer() {
    let (_dir, mut case) = project();
    case.call.input = Input::shell(&"x".repeat(1 << 20));
    let hooks = commands(&[&format!("sleep 600 & {}", allow())]);
    assert_eq!(opinion(Runner::default().permission_request(&hooks, &case).await), Some(Opinion::allow()));
}

#[tokio::test]
async fn dropping_the_future_ends_the_whole_group() {
    let (dir, case) = project();
    let pid = || fs::read_to_string(dir.path().join("pid")).unwrap_or_default();
    let (runner, hooks) = (Runner::default(), commands(&["trap '' TERM; sleep 600 & echo $! > pid; wait"]));
    let same = runner.clone();
    let task = tokio::spawn(async move { same.permission_request(&hooks, &case).await });
    until(|| pid().ends_with('\n')).await;
    task.abort();
    until(|| fs::read(format!("/proc/{}/cmdline", pid().trim())).unwrap_or_default().is_empty() && task.is_finished())
        .await;
}

/// No hook ends before the last has started.
#[tokio::test]
async fn two_hundred_hooks_run_at_once() {
    // As the leader does.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (dir, case) = project();
    let hooks = commands(&[&format!("exec 3<> gate; : > started.$$; read -r _ <&3; {}", allow())]);
    assert!(std::process::Command::new("mkfifo").arg(dir.path().join("gate")).status().unwrap().success());
    let runner = Runner::default();
    let all = futures_util::future::join_all((0..200).map(|_| runner.permission_request(&hooks, &case)));
    let (outcomes, ()) = tokio::join!(all, async {
        until(|| fs::read_dir(dir.path()).unwrap().count() == 201).await;
        fs::write(dir.path().join("gate"), "\n".repeat(200)).unwrap();
    });
    assert!(outcomes.into_iter().all(|outcome| opinion(outcome) == Some(Opinion::allow())));
}

#[tokio::test]
async fn an_http_hook_counts_only_with_a_successful_status() {
    let yes = || answer(json!({"behavior": "allow"}));
    let echo = async |headers: HeaderMap, body: String| {
        let tool = serde_json::from_str::<Value>(&body).unwrap()["tool_name"].clone();
        answer(json!({"behavior": "deny", "message": format!("{} {tool}", headers["x-who"].to_str().unwrap())}))
    };
    let app = axum::Router::new()
        .route("/yes", post(async move || yes()))
        .route("/echo", post(echo))
        .route("/broken", post(async move || (StatusCode::BAD_GATEWAY, yes())))
        .route("/moved", post(async || axum::response::Redirect::temporary("/yes")))
        .route("/flood", post(async move || yes() + &" ".repeat(5 << 20)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, app).await });
    let hook = |path| {
        groups(json!([{
            "type": "http", "url": format!("http://{address}/{path}"),
            "headers": {"X-Who": "$CARGO_PKG_NAME/$CARGO_PKG_VERSION"}, "allowedEnvVars": ["CARGO_PKG_NAME"],
        }]))
    };

    assert_eq!(opinion(run(&hook("yes")).await), Some(Opinion::allow()));
    assert_eq!(opinion(run(&hook("echo")).await), Some(Opinion::deny("askup-hooks/ \"Bash\"")));
    for (path, why) in [("broken", "502"), ("moved", "307"), ("flood", "longer than")] {
        let outcome = run(&hook(path)).await;
        assert!(outcome.decided.is_none() && outcome.reports[0].what.contains(why), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_denied_hook_hears_the_reason_and_may_ask_for_a_retry() {
    let retry = r#"grep -q '"reason":"risky"' && echo '{"hookSpecificOutput":{"hookEventName":"PermissionDenied","retry":true}}'"#;
    let (runner, hooks, (_dir, case)) = (Runner::default(), commands(&["true", retry]), project());
    assert!(runner.permission_denied(&hooks, &case, "risky").await.retry);
    assert!(!runner.permission_denied(&hooks, &case, "other").await.retry);
}

struct Touchy;

impl Decider for Touchy {
    fn name(&self) -> &str {
        "touchy"
    }

    fn decide<'a>(&'a self, case: &'a Case) -> BoxFuture<'a, Option<Opinion>> {
        assert_eq!(case.agent, "lint");
        Box::pin(async { Some(Opinion::deny("No.")) })
    }
}

#[tokio::test]
async fn a_decider_runs_with_the_hooks_and_may_panic() {
    let (runner, (_dir, mut case)) = (Runner::new(vec![Arc::new(Touchy)]), project());
    assert!(runner.has_request_hooks(&[], "Bash") && !runner.has_hooks(&commands(&["true"]), "Edit"));
    assert_eq!(runner.permission_request(&commands(&[&allow()]), &case).await.decided.unwrap().by, "decider touchy");

    case.agent = "other".into();
    assert_eq!(runner.permission_request(&[], &case).await.reports[0].to_string(), "decider touchy panicked");
}
