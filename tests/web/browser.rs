//! Headless Chromium, driven through ChromeDriver.
#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use askup_http::{Http, header::HeaderMap};
use base64::Engine as _;
use serde_json::{Value, json};

use crate::support::{Process, World, eventually};

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const TAB: &str = "\u{e004}";
/// The modifier applies to the key after it.
pub const CONTROL_ENTER: &str = "\u{e009}\u{e007}";
const CONTROL: char = '\u{e009}';
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    session: String,
    is_phone: Cell<bool>,
    http: Http,
    runtime: tokio::runtime::Runtime,
    _driver: Process,
}

impl Browser {
    pub fn open(world: &World, url: &str) -> Self {
        let driver = Process::start(world.program("chromedriver").arg("--port=0").env("TMPDIR", world.root()));
        let port = eventually("ChromeDriver to listen", || {
            Some(driver.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        });
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--window-size=1280,900",
            // With a pipe, Chromium ends when its driver does.
            "--remote-debugging-pipe",
        ];
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { session, is_phone: Cell::new(false), http: Http::default(), runtime, _driver: driver };
        let options = json!({ "acceptInsecureCerts": true, "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let started = browser.call("", json!({ "capabilities": { "alwaysMatch": options } })).unwrap();
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.go(url);
        browser
    }

    fn call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let url = format!("{}{path}", self.session).parse().unwrap();
        let posted = self.http.post_json(&url, HeaderMap::new(), body.to_string(), 64 << 20);
        let response = self.runtime.block_on(posted).map_err(|error| error.to_string())?;
        let value = serde_json::from_slice::<Value>(&response.body).unwrap()["value"].take();
        if response.status.is_success() { Ok(value) } else { Err(value["message"].clone()) }
    }

    pub fn go(&self, url: &str) {
        self.call("/url", json!({ "url": url })).unwrap();
    }

    pub fn reload(&self) {
        self.call("/refresh", json!({})).unwrap();
    }

    /// Runs a function body in the page, and waits for a promise that it returns.
    #[track_caller]
    pub fn script(&self, body: &str, arguments: Value) -> Value {
        self.call("/execute/sync", json!({ "script": body, "args": arguments })).unwrap()
    }

    /// Sends a command of the DevTools protocol.
    #[track_caller]
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", json!({ "cmd": command, "params": parameters })).unwrap()
    }

    /// The text of each visible element that matches.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let body = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)";
        serde_json::from_value(self.script(body, json!([selector]))).unwrap()
    }

    /// Waits for a visible element that matches and holds `text`.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        eventually(&format!("{text:?} in {selector}"), || {
            self.texts(selector).iter().any(|shown| shown.contains(text)).then_some(())
        });
    }

    /// Acts on an element once it is there, is enabled and takes the action.
    #[track_caller]
    fn act(&self, selector: &str, text: &str, action: &str, body: Value) {
        let find = "return [...document.querySelectorAll(arguments[0])].find(e => (e.closest('select') ?? e).checkVisibility() \
            && !e.matches(':disabled, [aria-disabled=true]') && e.textContent.includes(arguments[1]))";
        eventually(&format!("{action} on {selector} with {text:?}"), || {
            let element = self.script(find, json!([selector, text]));
            self.call(&format!("/element/{}/{action}", element[ELEMENT].as_str()?), body.clone()).ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.act(selector, text, "click", json!({}));
    }

    /// Replaces the text of a field.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "", "clear", json!({}));
        self.act(selector, "", "value", json!({ "text": text }));
    }

    /// Presses each key in turn.
    pub fn press(&self, keys: &str) {
        let (mut strokes, mut held_keys) = (Vec::new(), Vec::new());
        for key in keys.chars() {
            strokes.push(json!({ "type": "keyDown", "value": key }));
            held_keys.push(key);
            if key != CONTROL {
                strokes.extend(held_keys.drain(..).rev().map(|key| json!({ "type": "keyUp", "value": key })));
            }
        }
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.call("/actions", json!({ "actions": [keyboard] })).unwrap();
    }

    /// Presses Tab until a match of `selector` has the focus.
    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        eventually(&format!("Tab to reach {selector}"), || {
            let has_focus =
                self.script("return document.activeElement.matches(arguments[0])", json!([selector])) == true;
            if !has_focus {
                self.press(TAB);
            }
            has_focus.then_some(())
        });
    }

    /// Returns the viewport coordinates of the center of the first match of `selector`.
    pub fn get_center(&self, selector: &str) -> [f64; 2] {
        let body = "const { x, y, width, height } = document.querySelector(arguments[0]).getBoundingClientRect();
            return [x + width / 2, y + height / 2]";
        serde_json::from_value(self.script(body, json!([selector]))).unwrap()
    }

    /// Clicks at `point`, or taps on a phone. The events say that they are `age_millis` old.
    pub fn click_at(&self, [x, y]: [f64; 2], age_millis: u64) {
        let timestamp = (SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_millis(age_millis)).as_secs_f64();
        if self.is_phone.get() {
            for (kind, points) in [("touchStart", json!([{ "x": x, "y": y }])), ("touchEnd", json!([]))] {
                self.devtools(
                    "Input.dispatchTouchEvent",
                    json!({ "type": kind, "touchPoints": points, "timestamp": timestamp }),
                );
            }
        } else {
            for kind in ["mousePressed", "mouseReleased"] {
                let event =
                    json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1, "timestamp": timestamp });
                self.devtools("Input.dispatchMouseEvent", event);
            }
        }
    }

    /// Clicks twice at `point`. The events are exactly `interval_millis` apart, however late a busy machine sends them.
    pub fn click_twice(&self, point: [f64; 2], interval_millis: u64) {
        let due = Instant::now() + Duration::from_millis(interval_millis);
        self.click_at(point, 0);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        self.click_at(point, due.elapsed().as_millis().try_into().unwrap());
    }

    /// Waits until the card shows `text` and takes answers.
    #[track_caller]
    pub fn wait_for_card(&self, text: &str) {
        self.sees("#detail:has(#deny[aria-disabled=false])", text);
    }

    #[track_caller]
    pub fn open_request(&self, text: &str) {
        if self.is_phone.get() {
            self.click("nav a", "Inbox");
        }
        self.click("#rows .row", text);
        self.wait_for_card(text);
    }

    #[track_caller]
    pub fn open_agent(&self, name: &str) {
        self.click("nav a", "Agents");
        self.click("#overview a.name", name);
        self.sees("#agent-facts h2", name);
    }

    /// Sets the size of the screen and its colour scheme, `light` or `dark`.
    pub fn emulate(&self, width: u32, height: u32, scheme: &str) {
        let screen = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600 });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        self.is_phone.set(width < 600);
        self.devtools("Emulation.setTouchEmulationEnabled", json!({ "enabled": width < 600 }));
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    pub fn screenshot(&self, path: &Path) {
        let picture = self.devtools("Page.captureScreenshot", json!({}));
        let bytes = base64::engine::general_purpose::STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    /// The page's uncaught errors and breaches of its content security policy.
    pub fn errors(&self) -> Vec<String> {
        let log = self.call("/se/log", json!({ "type": "browser" })).unwrap();
        let errors = log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network");
        errors.map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let page = self.call("/execute/sync", json!({ "script": "return document.body.innerText", "args": [] }));
            eprintln!("--- the page: {page:?}\n--- its log: {:?}", self.call("/se/log", json!({ "type": "browser" })));
        }
        drop(self.call("/goog/cdp/execute", json!({ "cmd": "Browser.close", "params": {} })));
    }
}
