//! The page in Chromium, answering real workers.

use serde_json::json;

use crate::browser::{Browser, CONTROL_ENTER, ENTER, ESCAPE};
use crate::site::{DESKTOP, Site, decision, run_at_both_sizes, run_at_sizes};
use crate::support::eventually;

fn with_page(test: impl Fn(&mut Site, &Browser)) {
    run_at_sizes(&[DESKTOP], test);
}

fn title(page: &Browser) -> serde_json::Value {
    page.script("return document.title", json!([]))
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn arrivals_show_live_and_are_approved_denied_and_edited() {
    with_page(|site, page| {
        let worker = site.world.ask_shell("builder", "ls && make deploy");
        page.sees("#request mark", "make deploy");
        assert_eq!((page.texts("mark"), title(page)), (vec!["make deploy".into()], json!("(1) askup")));
        page.click("#approve", "Approve");
        assert_eq!(decision(worker, 0)["by"], "person");

        let worker = site.world.ask_shell("builder", "make clean");
        page.wait_for_card("make clean");
        page.press(&format!("Dnot today{CONTROL_ENTER}"));
        assert_eq!(decision(worker, 1)["message"], "not today");

        let worker = site.world.ask_shell("builder", "make release");
        page.wait_for_card("make release");
        page.press("e");
        page.fill("textarea[name=text]", "make release DRY=1");
        page.click("#dialog-submit", "Approve as edited");
        assert_eq!(decision(worker, 0)["updatedInput"], json!({ "command": "make release DRY=1" }));

        let worker = site.ask(
            "builder",
            "Edit",
            json!({ "file_path": "a.rs", "old_string": "one\ntwo", "new_string": "one\n2" }),
        );
        page.wait_for_card("a.rs");
        assert_eq!((page.texts(".kind-removed"), page.texts(".kind-added")), (vec!["two".into()], vec!["2".into()]));
        page.press("e");
        page.fill("textarea[name=text]", "{ not JSON");
        page.click("#dialog-submit", "Approve as edited");
        page.sees("#dialog-error", "not valid JSON");
        page.press(ESCAPE);
        page.click("#deny", "Deny");
        decision(worker, 1);

        page.press("3");
        page.click(".entry", "make release");
        page.sees("dialog", "make release DRY=1");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn sixty_requests_in_three_kinds_take_three_keys() {
    with_page(|site, page| {
        let commands = ["cargo build", "npm install", "git push"];
        for keys in [["a", "a", "a"], ["*", "a", ENTER]] {
            let workers: Vec<_> = (0..20).map(|number| site.ask_all(&format!("agent-{number}"), commands)).collect();
            page.sees("#count", "60");
            for (index, key) in keys.into_iter().enumerate() {
                match (keys[0], index) {
                    ("a", _) => page.sees("body:has(#deny[aria-disabled=false]) #count", ["60", "40", "20"][index]),
                    (_, 0) => {}
                    (_, 1) => page.sees("#marked", "60 marked"),
                    _ => page.sees("#dialog-submit[aria-disabled=false]", "Approve 60 requests"),
                }
                page.press(key);
            }
            for worker in workers {
                let decisions = worker.finish().json();
                assert_eq!(decisions.iter().filter(|decision| decision["behavior"] == "allow").count(), 3);
            }
        }
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_bulk_approval_covers_the_filtered_marks_and_no_latecomer() {
    run_at_both_sizes(|site, page| {
        let _worker = site.ask_all("builder", ["make one", "make two", "npm install"]);
        page.sees("#count", "3");
        page.press(&format!("/make{ENTER}*"));
        page.sees("#marked", "2 marked");
        page.click("#marks-approve", "");
        page.sees("dialog", "make two");
        let _late = site.world.ask_shell("latecomer", "make one");
        page.sees("#count", "4");
        page.click("#dialog-submit", "Approve 2 requests");
        let left: Vec<_> = site.world.pending(2).iter().map(|request| request["input"]["command"].clone()).collect();
        assert_eq!(left, ["npm install", "make one"]);
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn always_previews_and_saves_an_edited_rule_in_its_scope() {
    run_at_both_sizes(|site, page| {
        let worker = site.ask_all("builder", ["npm run lint", "npm run test", "make deploy"]);
        page.sees("#count", "3");
        page.open_request("npm run lint");
        page.wait_for_card("would allow 1 waiting request");
        page.click("#always", "Always");
        page.fill("textarea[name=rule]", "Bash(npm run:*)");
        page.sees("#effect", "would allow 2 waiting requests");
        page.click(".choice", "This project, for all");
        page.click("#dialog-submit", "Save and approve");
        assert_eq!(site.world.pending(1)[0]["input"]["command"], "make deploy");
        let saved = std::fs::read_to_string(site.world.project().join(".askup/settings.json")).unwrap();
        assert!(saved.contains("Bash(npm run:*)"), "{saved}");
        drop(worker);
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_says_when_the_leader_is_lost_and_catches_up() {
    with_page(|site, page| {
        let worker = site.world.ask_shell("builder", "make deploy");
        page.wait_for_card("make deploy");
        site.leader = None;
        page.sees("#banners", "The leader cannot be reached");
        page.sees("#approve[aria-disabled=true]", "Approve");
        site.leader = Some(site.world.serve(&[]));
        let _later = site.world.ask_shell("tester", "make check");
        page.sees("#rows", "make check");
        assert_eq!(page.texts("#banners p"), [""; 0]);
        page.click("#approve", "Approve");
        decision(worker, 0);

        site.web.child.kill().unwrap();
        page.sees("#banners", "askup web cannot be reached");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_request_full_of_html_stays_text() {
    with_page(|site, page| {
        let html = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script></pre><b>bold</b>";
        let command = format!("make '{html}' \u{202e}\u{200b}\x1b[2K");
        let shell = site.ask("<i>agent</i>", "Bash", json!({ "command": command, "description": html }));
        let _custom = (site.world.pending(1), site.ask("other", "<u>tool</u>", json!({ html: html })));
        let stays_text = |selector| {
            page.sees(selector, html);
            let injected =
                "return [window.ran ?? 0, document.querySelectorAll('body :is(b, i, u, script, img[src=x])').length]";
            assert_eq!(page.script(injected, json!([])), json!([0, 0]));
        };
        page.sees("#rows", "<u>tool</u>");
        page.wait_for_card("⟨U+202E⟩⟨U+200B⟩⟨ESC⟩[2K");
        stays_text("#request .input");
        page.press("e");
        page.sees("dialog .input", "⟨U+202E⟩");
        stays_text("dialog");
        page.press(ESCAPE);
        page.click("#deny", "Deny");
        decision(shell, 1);
        page.press("3");
        stays_text(".entry");
        let blocked = "try { document.body.innerHTML = '<b>x</b>'; return false } catch { return true }";
        assert_eq!(page.script(blocked, json!([])), true);
        assert!(page.errors().iter().all(|error| error.contains("Trusted")));
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_key_never_answers_what_was_not_seen() {
    with_page(|site, page| {
        let first = site.world.ask_shell("builder", "make one");
        page.wait_for_card("make one");
        let _second = site.world.ask_shell("builder", "make two");
        page.sees("#rows", "make two");
        page.sees("#rows [aria-selected=true]", "make one");

        // Presses `a` the moment that the selection has been taken away.
        let hasty = "new MutationObserver((_, observer) => {
            if (!document.querySelector('#request').textContent.includes('make two')) return;
            observer.disconnect();
            document.body.dispatchEvent(new KeyboardEvent('keydown', { key: 'a', bubbles: true }));
        }).observe(document.querySelector('#request'), { childList: true, subtree: true })";
        page.script(hasty, json!([]));
        site.world.run(&["deny", site.world.pending(2)[0]["ticket"].as_str().unwrap()]).exits(0);
        decision(first, 1);
        page.wait_for_card("make two");
        site.world.pending(1);
        site.world.run(&["deny", "--all"]).exits(0);

        let long = site.world.ask_shell("builder", &format!("make three{}make hidden", "\n".repeat(250)));
        page.click("#approve", "Show all");
        page.click("#approve", "Read on");
        site.world.pending(1);
        page.script("document.querySelector('#request').scrollTop = 1e6", json!([]));
        page.sees("#request", "make hidden");
        page.click("#approve", "Approve");
        decision(long, 0);
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_two_forms_work_on_a_phone() {
    with_page(|site, page| {
        page.emulate(390, 780, "dark");
        let options = json!([{ "label": "SQLite", "description": "One file" }, { "label": "Postgres", "description": "A server" }]);
        let questions =
            json!([{ "question": "Which store?", "header": "Store", "options": options, "multiSelect": false }]);
        let worker = site.ask("planner", "AskUserQuestion", json!({ "questions": questions }));
        page.click("#rows .row", "Which store?");
        page.click("#approve", "Answer");
        page.click("#dialog-submit", "Send answers");
        page.sees("#dialog-error", "has no answer");
        page.click(".choice", "Postgres");
        page.click("#dialog-submit", "Send answers");
        assert_eq!(decision(worker, 0)["updatedInput"]["answers"], json!({ "Which store?": "Postgres" }));
        page.sees("#no-rows", "Nothing is waiting");

        let worker = site.ask("planner", "ExitPlanMode", json!({ "plan": "# Split the parser\n1. Move the lexer" }));
        page.click("#rows .row", "Split the parser");
        page.click("#approve", "Decide");
        page.click(".choice", "Keep planning");
        page.fill("textarea[name=message]", "Add tests first");
        page.click("#dialog-submit", "Send");
        assert_eq!(decision(worker, 1)["message"], "Add tests first");
        assert_eq!(page.script("return document.documentElement.scrollWidth", json!([])), 390);
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_agent_shows_its_output_changes_mode_and_is_stopped() {
    run_at_both_sizes(|site, page| {
        let script = "echo '<b>first</b>'; askup ask Bash '{\"command\":\"make\"}'; echo second; exec sleep 300";
        site.world.run(&["spawn", "--name", "builder", "--", "sh", "-c", script]).exits(0);
        page.open_agent("builder");
        page.sees("#output", "<b>first</b>");
        site.world.pending(1);
        site.world.run(&["approve", "--all"]).exits(0);
        page.sees("#output", "second");
        page.click("#agent-mode", "Mode");
        page.click(".choice", "acceptEdits");
        page.click("#dialog-submit", "Apply");
        page.sees("body:not(:has(dialog[open])) #agent-facts", "acceptEdits");
        page.click("#agent-stop", "Stop");
        page.click("#dialog-submit", "Stop");
        page.sees("#agent-facts .status", "stopped");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_denial_is_overruled_once() {
    run_at_both_sizes(|site, page| {
        site.leader = None;
        site.leader = Some(site.world.serve(&["--mode", "dontAsk"]));
        decision(site.world.ask_shell("builder", "make deploy"), 1);
        eventually("the page to catch up", || (title(page) == "askup").then_some(()));
        page.click("nav a", "Denials");
        page.click(".entry", "make deploy");
        page.click("#dialog-submit", "Allow once");
        page.sees(".entry", "may retry");
        decision(site.world.ask_shell("builder", "make deploy"), 0);
        decision(site.world.ask_shell("builder", "make deploy"), 1);
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_statistics_count_what_happened() {
    run_at_both_sizes(|site, page| {
        page.click("nav a", "Stats");
        page.sees("#stats", "There were no requests");
        for _ in 0..3 {
            decision(site.world.ask_shell("builder", "ls"), 0);
        }
        let worker = site.world.ask_shell("builder", "make '<b>deploy</b>'");
        site.world.pending(1);
        site.world.run(&["deny", "--all"]).exits(0);
        decision(worker, 1);
        page.click(".periods button", "All time");
        page.sees(".tile", "75%");
        page.sees(".chart", "make '<b>deploy</b>'");
        let bars = "return [...document.querySelector('.bars').querySelectorAll('.swatch')].map(bar => bar.className + ' ' + parseInt(bar.style.width))";
        assert_eq!(page.script(bars, json!([])), json!(["swatch allowed 100", "swatch denied 33"]));
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_long_list_draws_only_the_rows_near_the_screen() {
    with_page(|site, page| {
        let _worker = site.ask_all("builder", (0..1000).map(|number| format!("make target-{number}")));
        page.sees("#count", "1000");
        page.press("G");
        page.sees("#rows [aria-selected=true]", "make target-999");
        assert!(page.texts("#rows .row").len() < 100);
        page.press("k");
        page.wait_for_card("make target-998");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_page_in_the_background_notifies() {
    with_page(|site, page| {
        page.devtools("Browser.grantPermissions", json!({ "permissions": ["notifications"] }));
        let record = "document.hasFocus = () => false;
            window.Notification = class extends Notification {
                constructor(...given) { super(...given); window.notified = `${this.title} | ${this.body}`; }
            }";
        page.script(record, json!([]));
        let _worker = site.world.ask_shell("builder", "make deploy");
        let notified = eventually("a notification", || {
            page.script("return window.notified", json!([])).as_str().map(String::from)
        });
        assert_eq!(notified, "askup: 1 request waiting | builder asks to use Bash");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_ask_rule_shows_in_a_group_and_among_the_marked() {
    with_page(|site, page| {
        let rules = site.world.write("../other/.askup/settings.json", r#"{"permissions":{"ask":["Bash(make:*)"]}}"#);
        let ask_there = |command: &str| {
            let mut ask = site.world.command(&["ask", "Bash", &json!({ "command": command }).to_string()]);
            crate::support::Process::start(ask.current_dir(rules.ancestors().nth(2).unwrap()))
        };
        let _plain = (site.world.ask_shell("lint", "make"), site.world.pending(1));
        let _guarded = (ask_there("make"), site.world.pending(2), ask_there("make all"));
        page.sees("#rows", "make all");
        page.wait_for_card("the ask rule Bash(make:*)");
        page.sees("#request header", "needs a person");
        page.press("*");
        page.sees("#marked", "3 marked");
        page.press("a");
        page.sees("dialog article:last-child", "the ask rule Bash(make:*)");
    });
}
