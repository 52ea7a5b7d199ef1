//! The overview, transcripts, reviews and the history, with plain commands as agents.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::browser::{Browser, CONTROL_ENTER, ENTER, ESCAPE};
use crate::shop::{self, AgentReaper, FIX_TOTAL, RENAME_TOTAL, format_agent};
use crate::site::{DESKTOP, decision, run_at_both_sizes, run_at_sizes};
use crate::support::eventually;

fn get_fragment(page: &Browser) -> String {
    page.script("return location.hash", json!([])).as_str().unwrap().into()
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_merge_is_reviewed_commented_on_and_landed() {
    run_at_both_sizes(|site, page| {
        let (world, _reaper) = (&site.world, AgentReaper(&site.world));
        shop::create_repository(world);
        let verified = format!("merge = true\n{}", shop::format_blocking_verify(world));
        let run = shop::start_swarm(
            world,
            &[format_agent("fix", &verified, FIX_TOTAL), format_agent("rename", "merge = true", RENAME_TOTAL)],
        );
        world.pending(2);
        page.open_request("askup/fix");
        for text in ["verify passed", "2 files", "also changes src/cart.rs"] {
            page.sees("#request", text);
        }
        page.sees("#request .diff-added", "u64");

        page.click("nav a", "Agents");
        page.click(".agent-row:has(a.name[href]) a.button[href*='review/rename']", "Review");
        page.sees(".diff-added .tone-keyword", "fn");
        page.press("jjc");
        page.sees("#dialog-title", "Comment on src/cart.rs");
        page.press(ESCAPE);
        page.click(".diff-added", "total_cents");
        page.sees("#dialog-title", "Comment on src/cart.rs:7");
        page.press(&format!("Keep the old name{CONTROL_ENTER}"));
        page.sees("button.comment", "Keep the old name");
        page.reload();
        page.click("button.send", "Send 1 comment");
        page.click("#dialog-submit", "Send");
        page.sees(".agent-row", "unmerged");
        let story = world.run(&["log", "--json"]).json().into_iter().find(|line| line["behavior"] == "deny").unwrap();
        let story = world.run(&["why", story["ticket"].as_str().unwrap()]).stdout;
        assert!(story.contains("src/cart.rs:7") && story.contains("Keep the old name"), "{story}");

        page.click("a.button[href*='review/rename']", "Review");
        page.click("button.discard", "Discard");
        page.click("#dialog-submit", "Discard");
        page.sees("dialog", "To restore it");
        page.press(ESCAPE);

        page.click("a.button[href*='review/fix']", "Review");
        page.click("button.file", "tests/cart.rs");
        page.sees(".diff-added", "total_counts_each_unit");
        // Verifying the branch alone does not count for a target that has moved.
        world.write("NEWS", "moved");
        shop::run_git(world, &["add", "NEWS"]);
        shop::run_git(world, &["commit", "-qm", "Move the target"]);
        page.click("button.merge", "Merge");
        page.click("#dialog-submit", "Merge");
        page.sees(".merge-queue", "running 12 tests");
        world.write("../release", "");
        run.finish();
        assert!(shop::read_cart(world).contains("fn total(&self) -> u64"));
        assert_eq!(shop::run_git(world, &["branch", "--list", "askup*"]), "");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_merge_or_discard_by_keyboard_alone_is_refused_if_the_work_has_changed() {
    run_at_sizes(&[DESKTOP], |site, page| {
        let world = &site.world;
        shop::create_repository(world);
        shop::start_swarm(world, &[format_agent("fix", "worktree = true", FIX_TOTAL)]).finish().exits(0);
        let open_review = || {
            page.press("5");
            page.sees("#overview a.button", "Review");
            page.tab_to("#overview a.button");
            page.press(ENTER);
            page.sees(".diff-added", "u64");
        };
        let merge = || {
            page.press("m");
            page.sees("#dialog-submit[aria-disabled=false]", "Merge");
            page.press(ENTER);
        };
        open_review();
        let worktree = world.run(&["worktrees", "--json"]).json().remove(0);
        fs::write(format!("{}/unseen.sh", worktree["path"].as_str().unwrap()), "true").unwrap();
        page.press("x");
        page.sees("#dialog-submit[aria-disabled=false]", "Discard");
        page.press(ENTER);
        page.sees("#dialog-error", "has changed since the review opened");
        page.press(ESCAPE);
        merge();
        page.sees("#toasts .bad", "changed");
        assert!(!shop::read_cart(world).contains("u64"));

        open_review();
        page.sees("button.file", "unseen.sh");
        merge();
        page.sees("#toasts", "Merged askup/fix");
        assert!(world.project().join("unseen.sh").exists());
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_transcript_follows_until_it_is_scrolled_up() {
    run_at_both_sizes(|site, page| {
        let _reaper = AgentReaper(&site.world);
        let script = "seq -f 'line %g' 5000; while text=$(askup recv); do seq -f \"$text %g\" 3000; done";
        site.world.run(&["spawn", "--name", "printer", "--", "sh", "-c", script]).exits(0);
        page.open_agent("printer");
        let wait_for_last_visible_line = |expected: &str| {
            let body = "const { left, bottom } = document.querySelector('#output').getBoundingClientRect();
                return document.elementFromPoint(left + 40, bottom - 24).textContent";
            eventually(expected, || (page.script(body, json!([])) == expected).then_some(()));
        };
        wait_for_last_visible_line("line 5000");
        page.fill("#follow-up", "second");
        page.click("#send", "Send");
        wait_for_last_visible_line("second 3000");
        assert!(page.texts(".item").len() < 2000);

        page.script("document.querySelector('#output').scrollTop -= 300", json!([]));
        page.sees("#follow", "Follow");
        site.world.run(&["send", "printer", "third"]).exits(0);
        page.sees(".item", "third 1");
        page.sees("#follow", "Follow");
        page.click("#follow", "Follow");
        wait_for_last_visible_line("third 3000");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_overview_tells_runs_apart_and_says_what_each_agent_waits_for() {
    run_at_both_sizes(|site, page| {
        let (world, _reaper) = (&site.world, AgentReaper(&site.world));
        let tables = [
            "parallel = 1\n".into(),
            format_agent("lead", "", "true"),
            format_agent("asker", "parent = 'lead'\nafter = ['lead']", "askup exec -- make deploy"),
            format_agent("next", "after = ['lead']", "askup exec -- make deploy"),
        ];
        let _runs = [1, 2].map(|count| (shop::start_swarm(world, &tables), world.pending(count)));
        page.click("nav a", "Agents");
        page.sees(".agent-row", "waiting for a slot");
        page.sees(".agent-row", "waiting for you");
        let titles = page.texts(".run > header");
        assert!(
            titles.len() == 2 && titles[0].split("started").next() != titles[1].split("started").next(),
            "{titles:?}"
        );

        page.open_agent("lead");
        page.sees("#agent-facts .status", "done");
        page.click("#agent-stop", "Stop");
        page.click("#dialog-submit", "Stop");
        page.sees("#toasts", "Stopped lead");
        let is_ended_child = |agent: &serde_json::Value| {
            agent["name"] == "asker" && agent["state"] != "running" && agent["state"] != "queued"
        };
        assert!(world.run(&["agents", "--json"]).json().iter().any(is_ended_child));
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_history_outlasts_the_leader_and_is_live_searched_and_paged() {
    run_at_both_sizes(|site, page| {
        site.ask_all("lister", (0..150).map(|number| format!("ls part-{number}"))).finish().exits(0);
        site.leader = None;
        site.leader = Some(site.world.serve(&[]));
        page.click("nav a", "History");
        page.sees(".entry", "ls part-149");
        decision(site.world.ask_shell("late", "ls newest"), 0);
        page.sees(".entry", "ls newest");
        page.click("#more", "Older");
        eventually("the second page", || (page.texts(".entry").len() == 151).then_some(()));
        page.fill("#search", "PART-77");
        eventually("one match", || (page.texts(".entry").len() == 1).then_some(()));
        page.click(".entry", "part-77");
        page.sees("dialog", "ls part-77");
        page.reload();
        page.sees("dialog", "ls part-77");
        assert!(get_fragment(page).ends_with("?q=PART-77"));
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_address_keeps_its_request_and_the_page_can_be_installed() {
    run_at_both_sizes(|site, page| {
        let _worker = site.ask_all("builder", ["make one", "make two"]);
        let ticket = site.world.pending(2)[1]["ticket"].as_str().unwrap().to_owned();
        page.open_request("make two");
        assert_eq!(get_fragment(page), format!("#/inbox/{ticket}"));
        page.click("nav a", "Stats");
        page.script("history.back()", json!([]));
        page.wait_for_card("make two");
        page.reload();
        page.wait_for_card("make two");

        // A link to a request that has ended must not offer another in its place.
        page.go("about:blank");
        site.world.run(&["deny", &ticket]).exits(0);
        page.go(&format!("{}#/inbox/{ticket}", site.url));
        page.sees("dialog", "make two");
        assert_eq!(page.devtools("Page.getInstallabilityErrors", json!({}))["installabilityErrors"], json!([]));

        page.go(site.url.split('?').next().unwrap());
        page.fill("#address", &site.url);
        page.click("button", "Open");
        page.sees("#rows", "make one");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn marks_outlast_a_suspended_leader_and_a_restart() {
    run_at_sizes(&[DESKTOP], |site, page| {
        let _worker = site.ask_all("builder", ["make one", "make two"]);
        page.sees("#count", "2");
        page.press("x");
        page.sees("#marked", "1 marked");
        site.leader.as_ref().unwrap().signal(Signal::STOP);
        page.sees("#banners", "The leader cannot be reached");
        site.leader.as_ref().unwrap().signal(Signal::CONT);
        page.wait_for_card("Review marked");
        site.leader = None;
        page.sees("#banners", "The leader cannot be reached");
        site.leader = Some(site.world.serve(&[]));
        page.wait_for_card("Review marked");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn cards_and_editors_show_what_the_request_does() {
    run_at_both_sizes(|site, page| {
        let path = site.world.write("notes.txt", "one\ntwo\n");
        let worker = site.ask("writer", "Write", json!({ "file_path": path, "content": "one\n2\n" }));
        page.open_request("notes.txt");
        assert_eq!(
            [".kind-kept", ".kind-removed", ".kind-added"].map(|selector| page.texts(selector).concat()),
            ["one", "two", "2"]
        );
        page.click("#deny", "Deny");
        decision(worker, 1);

        let worker =
            site.ask("asker", "AskUserQuestion", json!({ "questions": [{ "question": "Which?\nBe brief." }] }));
        page.open_request("Which?");
        assert_eq!(page.texts(".questions h3"), ["Which?\nBe brief."]);
        page.click("#deny", "Deny");
        decision(worker, 1);

        let command = format!("make all{}make end", "\n".repeat(300));
        let workers =
            ["first", "second"].map(|name| site.ask(name, "Bash", json!({ "command": command, "description": name })));
        page.sees("#count", "2");
        page.click("nav a", "Inbox");
        page.fill("#filter", "command");
        page.sees("#no-rows", "Nothing matches");
        page.fill("#filter", "make");
        page.open_request("make all");
        page.click("#edit", "Edit");
        page.fill("textarea[name=text]", "make one");
        page.click("#dialog-submit", "Approve as edited");
        for worker in workers {
            assert_eq!(decision(worker, 0)["updatedInput"]["command"], "make one");
        }
    });
}
