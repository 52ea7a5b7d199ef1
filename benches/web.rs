//! The web inbox in Chromium with 10,000 requests pending: `cargo bench --bench web [-- PENDING]`.
//!
//! It needs `chromium` and `chromedriver` on the PATH.
#![expect(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../tests/web/browser.rs"]
mod browser;
mod common;
#[path = "../tests/web/site.rs"]
mod site;

use std::time::{Duration, SystemTime};

use browser::Browser;
use common::{spread_header, support};
use serde_json::json;
use site::Site;

const LOADS: usize = 9;
const ARRIVALS: usize = 100;
const WORKERS: usize = 20;

/// `painted(test)` gives the time just after the first frame in which `test` holds.
const PROBE: &str = "
    window.painted = (test) => new Promise((resolve) => {
        const observer = new MutationObserver(() => {
            if (!test()) return;
            observer.disconnect();
            setTimeout(() => resolve(performance.now()));
        });
        observer.observe(document, { subtree: true, childList: true, attributes: true });
    });
    window.listed = painted(() => document.querySelector('#rows .row') && document.querySelector('#request .input'));
    window.usable = painted(() => document.querySelector('#approve[aria-disabled=false]'));";

fn main() {
    let [pending] = common::numbers([10_000]);
    for (shape, groups) in [("all different", pending), ("in three groups", 3)] {
        spread_header(&format!("{pending} pending, {shape}"));
        measure(pending, groups);
    }
}

fn measure(pending: usize, groups: usize) {
    let site = Site::start(&[]);
    let command = |number: usize| format!("make target-{}", number % groups);
    let ask = |worker| site.ask_all(&format!("agent-{worker}"), (worker..pending).step_by(WORKERS).map(command));
    let mut workers: Vec<_> = (0..WORKERS).map(ask).collect();
    site.world.pending(pending);
    let page = site.browse();
    page.devtools("Page.addScriptToEvaluateOnNewDocument", json!({ "source": PROBE }));

    let load = |_| {
        page.go(&site.url);
        (number(&page, "return listed"), number(&page, "return usable"))
    };
    let (listed, usable) = (0..LOADS).map(load).unzip();
    report("from navigation to a painted list and card", listed);
    report("from navigation to taking answers", usable);

    let arrive = |arrival| {
        let count = pending + arrival + 1;
        let watch = format!("window.shown = painted(() => document.querySelector('#count').textContent == {count})");
        page.script(&watch, json!([]));
        let posted = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1000.0;
        site::post(&mut workers[0], &format!("arrival-{arrival}"), &command(arrival % 3));
        number(&page, "return shown.then((at) => performance.timeOrigin + at)") - posted
    };
    report("from a worker's line to the screen", (0..ARRIVALS).map(arrive).collect());

    let step = |key| {
        let script = format!(
            "const text = () => document.querySelector('#request .input').textContent;
            const [before, start] = [text(), performance.now()];
            document.body.dispatchEvent(new KeyboardEvent('keydown', {{ key: '{key}', bubbles: true }}));
            return painted(() => text() !== before).then((at) => at - start)"
        );
        number(&page, &script)
    };
    report("from a key to the next card", ['j', 'k'].repeat(20).into_iter().map(step).collect());
}

fn number(page: &Browser, script: &str) -> f64 {
    page.script(script, json!([])).as_f64().unwrap()
}

fn report(what: &str, millis: Vec<f64>) {
    common::spread(what, millis.into_iter().map(|time| Duration::from_secs_f64(time.max(0.0) / 1e3)).collect());
}
