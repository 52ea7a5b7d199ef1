//! Settings and modes that change while requests wait.

use std::fs;

use crate::support::{World, eventually};
use crate::text;

const DENY_MAKE: &str = r#"{"permissions":{"deny":["Bash(make:*)"]}}"#;

#[test]
fn a_settings_file_that_appears_settles_waiting_requests() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let worker = world.ask_shell("a", "make");
    world.pending(1);
    world.write(".askup/settings.json", DENY_MAKE);
    assert!(text(&worker.finish().exits(1).json()[0], "reason").contains(".askup/settings.json"));
}

#[test]
fn a_file_that_stops_parsing_keeps_its_rules_and_is_reported() {
    let world = World::new();
    let file = world.write("rules.json", DENY_MAKE);
    let _leader = world.serve(&["--settings", "rules.json"]);
    fs::write(&file, "{\"permissions\":").unwrap();
    eventually("the report", || world.run(&["pending"]).stderr.contains("rules.json").then_some(()));
    world.ask_shell("a", "make").finish().exits(1);

    let worker = world.ask_shell("a", "cargo build");
    world.pending(1);
    fs::write(&file, r#"{"permissions":{"allow":["Bash(cargo build:*)"]}}"#).unwrap();
    worker.finish().exits(0);
    assert!(!world.run(&["pending"]).stderr.contains("rules.json"));
}

#[test]
fn broken_settings_are_an_error_at_first_load() {
    let world = World::new();
    world.write("rules.json", "{\n\"permissions\": }");
    assert!(world.run(&["serve", "--settings", "rules.json"]).exits(2).stderr.contains("rules.json:2"));
    let _leader = world.serve(&[]);
    let file = world.write(".askup/settings.json", "{");
    assert!(text(&world.ask_shell("a", "ls").finish().exits(2).json()[0], "error").contains("settings.json"));
    fs::write(file, "{}").unwrap();
    eventually("the repair to load", || (world.ask_shell("a", "ls").finish().code == 0).then_some(()));
}

#[test]
fn a_new_mode_judges_waiting_requests_again() {
    let world = World::new();
    let _leader = world.serve(&[]);
    let (editor, bystander) = (world.ask_shell("editor", "touch a"), world.ask_shell("bystander", "touch a"));
    world.pending(2);
    assert_eq!(world.run(&["mode", "editor", "next"]).stdout, "acceptEdits\n");
    editor.finish().exits(0);
    assert_eq!(world.pending(1)[0]["agent"], "bystander");
    world.run(&["mode", "bystander", "dontAsk"]).exits(0);
    bystander.finish().exits(1);
    assert!(world.run(&["mode", "editor", "bypassPermissions"]).exits(2).stderr.contains("--allow-bypass"));
    world.run(&["mode", "nobody"]).exits(2);
}

#[test]
fn leaving_plan_restores_the_mode_before_it() {
    let world = World::new();
    let _leader = world.serve(&["--mode", "acceptEdits"]);
    world.ask_shell("a", "touch a").finish().exits(0);
    world.run(&["mode", "a", "plan"]).exits(0);
    world.ask_shell("a", "touch a").finish().exits(1);
    let leaving = world.start(&["ask", "--agent", "a", "ExitPlanMode", r#"{"plan":"Touch a."}"#]);
    world.pending(1);
    world.run(&["approve", "--all"]).exits(0);
    assert_eq!(leaving.finish().json()[0]["mode"], "acceptEdits");
    world.ask_shell("a", "touch a").finish().exits(0);
}

#[test]
fn a_guests_mode_outlasts_a_restart_but_not_a_long_absence() {
    use askup_protocol::record::{Address, Record, Standing};
    let world = World::new();
    let set = |(name, hours): (&str, u64)| Record::Standing {
        of: Address::Guest(name.into()),
        standing: Standing { mode: Some(askup_protocol::Mode::AcceptEdits), ..Standing::default() },
        at: askup_protocol::Timestamp(askup_protocol::Timestamp::now().0 - hours * 3_600_000),
    };
    let (mailbox, _) = askup_mailbox::Mailbox::open(world.state().mailbox(), Default::default()).unwrap();
    let records = [("recent", 11), ("absent", 13)].map(set).into();
    mailbox.commit(askup_mailbox::Batch { records, sync: true, ..Default::default() });
    drop(mailbox);

    let _leader = world.serve(&[]);
    world.run(&["exec", "--headless", "--agent", "recent", "--", "touch", "a"]).exits(0);
    world.run(&["exec", "--headless", "--agent", "absent", "--", "touch", "b"]).exits(126);
}
