//! Gestures that must not approve a request that the person did not choose, at desktop and phone size.

use serde_json::json;

use crate::browser::{Browser, CONTROL_ENTER, ENTER, ESCAPE, TAB};
use crate::shop::{self, AgentReaper, FIX_TOTAL, format_agent};
use crate::site::{DESKTOP, PHONE, Site, decision, run_at_both_sizes, run_at_sizes};
use crate::support::Process;

const COMMANDS: [&str; 3] = ["make one", "make two", "make three"];

fn post_commands(site: &Site, page: &Browser) -> Process {
    let worker = site.ask_all("builder", COMMANDS);
    page.sees("#count", "3");
    worker
}

/// Waits until the page is idle, so that a stray answer would have arrived, and checks which commands still wait.
#[track_caller]
fn assert_pending(site: &Site, page: &Browser, expected: &[&str]) {
    page.wait_for_card("");
    let pending = site.world.run(&["pending", "--json"]).json();
    assert_eq!(
        pending.iter().map(|request| request["input"]["command"].as_str().unwrap()).collect::<Vec<_>>(),
        expected
    );
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn text_after_a_line_break_stays_in_the_message() {
    run_at_both_sizes(|site, page| {
        let worker = post_commands(site, page);
        page.open_request("make one");
        page.press(&format!("Dtoo risky{ENTER}add a test and ask again"));
        // The letters after the chord arrive while, and just after, the dialog closes.
        page.press(&format!("{CONTROL_ENTER}and another thing, a bad habit"));
        page.sees("#count", "2");
        assert_pending(site, page, &COMMANDS[1..]);
        site.world.run(&["deny", "--all"]).exits(0);
        assert_eq!(worker.finish().json()[0]["message"], "too risky\nadd a test and ask again");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_double_click_answers_one_request() {
    run_at_both_sizes(|site, page| {
        let _worker = post_commands(site, page);
        page.open_request("make one");
        page.click_twice(page.get_center("#approve"), 300);
        assert_pending(site, page, &COMMANDS[1..]);
        page.click_twice(page.get_center("#approve"), 400);
        assert_pending(site, page, &COMMANDS[2..]);
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_double_click_on_a_denial_does_not_overrule_it() {
    run_at_both_sizes(|site, page| {
        site.leader = None;
        site.leader = Some(site.world.serve(&["--mode", "dontAsk"]));
        // Enough rows that one lies under the dialog's button.
        let worker = site.ask_all("builder", (0..16).map(|number| format!("make target-{number}")));
        worker.finish();
        page.click("nav a", "Denials");
        page.click(".entry", "make target-15");
        page.sees("#dialog-submit[aria-disabled=false]", "Allow once");
        let button_center = page.get_center("#dialog-submit");
        page.press(ESCAPE);

        page.click_twice(button_center, 350);
        page.sees("#dialog-submit[aria-disabled=false]", "Allow once");
        assert!(site.world.run(&["denials", "--json"]).json().iter().all(|denial| denial["overruled"] == false));
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn space_never_presses_an_answering_button() {
    run_at_both_sizes(|site, page| {
        let _worker = post_commands(site, page);
        page.open_request("make one");
        page.click("#approve", "Approve");
        page.wait_for_card("make two");
        page.press(" ");
        page.press(ENTER);
        assert_pending(site, page, &COMMANDS[1..]);

        page.script("document.querySelector('#request').focus()", json!([]));
        page.press(&format!("{TAB} "));
        assert_eq!(page.script("return document.activeElement.id", json!([])), "approve");
        assert_pending(site, page, &COMMANDS[1..]);
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn with_marks_the_button_reviews_them_as_the_key_does() {
    run_at_both_sizes(|site, page| {
        let _worker = post_commands(site, page);
        for (row, label) in [(1, "1 marked"), (2, "2 marked")] {
            page.click_at(page.get_center(&format!("#rows .row:nth-child({row}) .box")), 0);
            page.sees("#marked", label);
        }
        page.open_request("make three");
        page.click("#approve", "Review marked");
        page.click("#dialog-submit", "Approve 2 requests");
        page.sees("#count", "1");
        assert_pending(site, page, &COMMANDS[2..]);
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_objection_to_a_plan_does_not_approve_it() {
    run_at_both_sizes(|site, page| {
        let worker = site.ask("planner", "ExitPlanMode", json!({ "plan": "Drop the table" }));
        page.open_request("Drop the table");
        page.click("#approve", "Decide");
        page.click("#dialog-submit", "Send");
        page.sees("#dialog-error", "choose what the agent does next");
        page.fill("textarea[name=message]", "");
        page.press(&format!("keep the table{ENTER}{CONTROL_ENTER}"));
        assert_eq!(decision(worker, 1)["message"], "keep the table");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_mode_shows_what_it_would_settle_and_applies_only_when_submitted() {
    run_at_both_sizes(|site, page| {
        let notes = site.world.write("notes.txt", "kept");
        site.world.run(&["spawn", "--name", "cleaner", "--", "askup", "exec", "--", "rm", "notes.txt"]).exits(0);
        site.world.pending(1);
        page.open_agent("cleaner");
        page.click("#agent-mode", "Mode");
        page.click(".choice", "acceptEdits");
        page.sees(".choice:has(:checked)", "allows Bash rm notes.txt");
        page.click(".choice", "plan");
        page.sees(".choice:has(:checked)", "denies Bash rm notes.txt");
        site.world.pending(1);
        page.click("#dialog-submit", "Apply");
        site.world.pending(0);
        assert!(notes.exists());
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn text_typed_with_no_field_focused_neither_approves_nor_stops_merges_or_discards() {
    run_at_sizes(&[DESKTOP], |site, page| {
        let (world, _reaper) = (&site.world, AgentReaper(&site.world));
        let _worker = post_commands(site, page);
        page.open_request("make one");
        page.press("agent-1");
        page.sees("#toasts", "Nothing was approved");
        page.press(ESCAPE);
        page.open_request("make one");
        assert_pending(site, page, &COMMANDS);

        shop::create_repository(world);
        let _run =
            shop::start_swarm(world, &[format_agent("fix", "worktree = true", &format!("{FIX_TOTAL}\nsleep 600"))]);
        let type_messages = |texts: &[&str]| {
            for text in texts {
                page.press(&format!("{text}{CONTROL_ENTER}"));
                page.press(ESCAPE.repeat(page.texts("dialog").len()).as_str());
                // Longer than a run of typing lasts.
                page.script("return new Promise((resolve) => setTimeout(resolve, 1100))", json!([]));
            }
        };
        page.open_agent("fix");
        type_messages(&["should it be cents?", "s"]);
        page.click("#agent-review", "Review");
        page.sees(".diff-row", "");
        type_messages(&["x is unused", "make it shorter", "x", "m"]);
        page.sees("button.merge", "Merge");
        assert_eq!(world.run(&["agents", "--json"]).json()[0]["state"], "running");
        assert_eq!(world.run(&["worktrees", "--json"]).json().len(), 1);
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_directory_that_joins_out_of_sight_is_shown_before_an_approval() {
    run_at_sizes(&[PHONE], |site, page| {
        let command = "make all\n".repeat(40);
        let _first = site.world.ask_shell("first", &command);
        page.open_request("make all");
        page.script("document.querySelector('#request').scrollTop = 1e6", json!([]));
        page.sees("#approve", "Approve");
        let directory = site.world.write("../other/file", "").with_file_name("");
        let input = json!({ "command": command }).to_string();
        let _second = Process::start(site.world.command(&["ask", "Bash", &input]).current_dir(directory));
        page.click("#approve", "See what changed");
        page.sees("#approve", "Read on");
        site.world.pending(2);
    });
}
