//! Every screen, light and dark and at both sizes, under axe-core.
//!
//! With `ASKUP_SCREENSHOTS` set to a directory, a picture of each is saved there.

use std::path::PathBuf;

use serde_json::json;

use crate::browser::{Browser, ESCAPE};
use crate::models::{Model, Step};
use crate::shop::{AgentReaper, FIX_TOTAL, RENAME_TOTAL, format_agent};
use crate::site::{DESKTOP, PHONE, run_at_sizes};
use crate::support::{Process, eventually};
use crate::vendors::{connect_model, start_task};

const REPLY: &str = "The total **ignored quantities**, so two teas cost the same as one.\n\n\
    - `Cart::total` now multiplies by the quantity\n- it returns a `u64`, which cannot overflow here\n\n\
    ```rust\nassert_eq!(cart_of(\"tea\", 2).total(), 300);\n```";
const IS_SETTLED: &str = "return new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(() => {
    const unsettled = document.querySelectorAll('[aria-disabled=true], .diff:not(:has(.diff-row)), #toasts p');
    resolve(![...unsettled].some((element) => element.checkVisibility()) && !document.getAnimations().length);
})))";
const RUN_AXE: &str = "return axe.run().then(({ violations }) =>
    violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.target}: ${node.failureSummary}`)))";

/// Returns the accessibility violations of the current screen.
fn check_screen(page: &Browser, name: &str) -> Vec<String> {
    let mut violations = Vec::new();
    for (size_name, (width, height)) in [("phone", PHONE), ("desktop", DESKTOP)] {
        for scheme in ["dark", "light"] {
            page.emulate(width, height, scheme);
            eventually("the screen to settle", || (page.script(IS_SETTLED, json!([])) == true).then_some(()));
            if let Some(directory) = std::env::var_os("ASKUP_SCREENSHOTS") {
                page.screenshot(&PathBuf::from(directory).join(format!("{name}-{size_name}-{scheme}.png")));
            }
            // The sizes differ in structure and the schemes only in colour, so two of the four cover both.
            if (size_name == "phone") == (scheme == "dark") {
                let found: Vec<String> = serde_json::from_value(page.script(RUN_AXE, json!([]))).unwrap();
                violations.extend(found.iter().map(|violation| format!("{name}, {size_name}: {violation}")));
                assert_eq!(page.script("return document.documentElement.scrollWidth", json!([])), width, "{name}");
            }
        }
    }
    violations
}

#[test]
#[ignore = "needs chromium, chromedriver, bubblewrap, Claude Code and axe-core"]
fn every_screen_passes_axe() {
    run_at_sizes(&[DESKTOP], |site, page| {
        let tools = PathBuf::from(std::env::var_os("ASKUP_TOOLS").expect("ASKUP_TOOLS names the test tools"));
        let axe = std::fs::read_to_string(tools.join("web/node_modules/axe-core/axe.min.js")).unwrap();
        // The request to connect to it is never allowed.
        let mirror = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let download = format!("curl -s --noproxy '' http://mirror.localhost:{}/", mirror.local_addr().unwrap().port());
        site.world.write("fetch.sh", download);
        site.world.write("../home/notes.txt", "hidden from a sandbox");
        site.world.write("read.sh", "cat ~/notes.txt");
        let model = Model::start(move |conversation| match conversation {
            _ if conversation.was_told("Publish") => {
                conversation.next_of(&[Step::shell("sh read.sh"), Step::shell("git status && git push origin HEAD")])
            }
            _ if conversation.was_told("Install") => conversation.next_of(&[Step::shell("sh fetch.sh")]),
            _ => conversation.next_of(&[
                Step::shell("grep -n total src/cart.rs"),
                Step::shell(FIX_TOTAL),
                Step::say(REPLY),
            ]),
        });
        connect_model(site, page, &model);
        let (world, _reaper) = (&site.world, AgentReaper(&site.world));
        let tables = [
            format_agent("rename", "merge = true\nverify = 'test -s src/cart.rs'", RENAME_TOTAL),
            format_agent("lint", "count = 3", "askup exec -- cargo publish --dry-run"),
            format_agent("release", "after = ['rename']", "true"),
            "[[agent]]\nname = 'publish'\nkind = 'claude'\nprompt = 'Publish the branch'\nmax_tokens = 500_000\n"
                .into(),
            "[[agent]]\nname = 'install'\nkind = 'claude'\nprompt = 'Install the fixtures'\n".into(),
            "[[agent]]\nname = 'migrate'\nkind = 'claude'\nprompt = 'Migrate the orders'\nmax_tokens = 1\n".into(),
        ];
        world.write("swarm.toml", tables.concat());
        let _run = Process::start(model.equip(&mut world.command(&["run", "swarm.toml"])));
        world.pending(7);
        start_task(page, "Fix the cart total", 2);
        world.pending(9);
        page.script(&axe, json!([]));

        let mut violations = Vec::new();
        page.sees(".agent-row", "out of budget");
        page.sees(".agent-row .diffstat", "+7");
        violations.extend(check_screen(page, "overview"));
        page.click("nav a", "Inbox");
        violations.extend(check_screen(page, "inbox"));
        let cards = [
            ("command", "cargo publish", "3 requests"),
            ("outside", "git push", "Will run outside the sandbox: git push origin HEAD"),
            ("network", "mirror.localhost", "Connect to mirror.localhost"),
            ("budget", "migrate has spent", "Denying stops the agent"),
            ("merge", "askup/rename", "total_cents"),
        ];
        for (name, row, expected) in cards {
            page.open_request(row);
            page.sees("#request", expected);
            violations.extend(check_screen(page, name));
        }
        let mut check_dialog = |name: &str, keys: &str| {
            page.press(keys);
            page.sees("dialog", "");
            violations.extend(check_screen(page, name));
            page.press(ESCAPE);
        };
        check_dialog("always", "A");
        check_dialog("help", "?");
        check_dialog("start", "+");
        page.open_agent("publish");
        page.sees("#agent-facts .callout", "notes.txt");
        check_dialog("mode", "m");

        page.open_agent("fix-the-cart-total-1");
        page.sees(".item-reply", "ignored quantities");
        violations.extend(check_screen(page, "transcript"));
        page.click("#agent-review", "Review");
        page.click(".diff-added", "quantity");
        page.fill("textarea[name=comment]", "Can this overflow?");
        page.click("#dialog-submit", "Save");
        page.sees("button.comment", "overflow");
        violations.extend(check_screen(page, "review"));
        page.click("a.compare", "Compare");
        page.sees(".review:nth-child(2) .diff-added", "u64");
        violations.extend(check_screen(page, "attempts"));
        for (name, selector) in [("Denials", "#entries p"), ("History", ".entry"), ("Stats", ".tile")] {
            page.click("nav a", name);
            page.sees(selector, "");
            violations.extend(check_screen(page, &name.to_lowercase()));
        }
        assert!(violations.is_empty(), "{}", violations.join("\n"));
    });
}
