//! The page by keyboard alone.

use serde_json::json;

use crate::browser::{Browser, CONTROL_ENTER, ENTER};
use crate::shop::{self, AgentReaper};
use crate::site::{DESKTOP, decision, run_at_sizes};

const ARROW_DOWN: &str = "\u{e015}";

/// Waits until the dialog with `title` takes a submission.
#[track_caller]
fn wait_for_dialog(page: &Browser, title: &str) {
    page.sees("dialog:has(#dialog-submit[aria-disabled=false])", title);
}

#[track_caller]
fn submit_dialog(page: &Browser, title: &str) {
    wait_for_dialog(page, title);
    page.press(CONTROL_ENTER);
    page.sees("body:not(:has(dialog[open]))", "");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn forms_rules_steering_denials_and_history_work_by_keyboard() {
    run_at_sizes(&[DESKTOP], |site, page| {
        let (world, _reaper) = (&site.world, AgentReaper(&site.world));
        let question =
            json!({ "question": "Which store?", "options": [{ "label": "SQLite" }, { "label": "Postgres" }] });
        let worker = site.ask("planner", "AskUserQuestion", json!({ "questions": [question] }));
        page.wait_for_card("Which store?");
        page.press("a");
        wait_for_dialog(page, "planner asks");
        page.press(ARROW_DOWN);
        submit_dialog(page, "planner asks");
        assert_eq!(decision(worker, 0)["updatedInput"]["answers"]["Which store?"], "Postgres");

        let worker = site.ask("planner", "ExitPlanMode", json!({ "plan": "Split the parser" }));
        page.wait_for_card("Split the parser");
        page.press("a");
        wait_for_dialog(page, "has a plan");
        page.tab_to("input[name=plan]");
        page.press(" ");
        submit_dialog(page, "has a plan");
        decision(worker, 0);

        shop::create_repository(world);
        let worker = world.ask_shell("builder", "npm run lint");
        page.wait_for_card("npm run lint");
        page.press("A");
        wait_for_dialog(page, "Always allow");
        page.tab_to("input[name=to]");
        page.press(ARROW_DOWN);
        submit_dialog(page, "Always allow");
        decision(worker, 0);
        assert!(
            std::fs::read_to_string(world.project().join(".askup/settings.json")).unwrap().contains("npm run lint")
        );

        let script = "askup exec -- make $(askup recv); exec sleep 300";
        world.run(&["spawn", "--name", "solo", "--", "sh", "-c", script]).exits(0);
        page.press("5");
        page.tab_to("#overview a.name");
        page.press(ENTER);
        page.sees("#agent-facts h2", "solo");
        page.press("m");
        wait_for_dialog(page, "Mode of solo");
        page.tab_to("input[name=mode]");
        while page.texts(".choice:has([value=dontAsk]:checked)").is_empty() {
            page.press(ARROW_DOWN);
        }
        submit_dialog(page, "Mode of solo");
        page.press(&format!("fdeploy{CONTROL_ENTER}"));
        page.sees("#output", "denied");
        page.tab_to("#agent-stop");
        page.press(ENTER);
        submit_dialog(page, "Stop solo");
        page.sees("#agent-facts .status", "stopped");

        page.press("2");
        page.sees(".entry", "make deploy");
        page.tab_to(".entry");
        page.press(ENTER);
        submit_dialog(page, "Allow once");
        page.sees(".entry", "may retry");

        page.press("3");
        page.sees(".entry", "Which store?");
        page.press(&format!("/lint{ENTER}"));
        page.sees(".entries:not(:has(.entry + .entry))", "npm run lint");

        page.press("+");
        wait_for_dialog(page, "Start a task");
        page.tab_to("select[name=count]");
        page.press(&format!("{ARROW_DOWN}{CONTROL_ENTER}"));
        page.sees("#dialog-error", "the prompt is empty");
    });
}
