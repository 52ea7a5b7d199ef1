//! The page with the real Claude Code on a scripted model, with a hook and the classifier, and behind a TLS proxy.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::browser::{Browser, CONTROL_ENTER};
use crate::models::{Model, Step};
use crate::shop::{self, AgentReaper};
use crate::site::{DESKTOP, PHONE, Site, decision, run_at_both_sizes, run_at_sizes};
use crate::support::{Process, eventually};

/// Reads the upstream port from standard input, and prints its own.
const TLS_PROXY: &str = "
    const { readFileSync } = require('node:fs');
    const port = new Promise((resolve) => process.stdin.once('data', (line) => resolve(Number(line))));
    const server = require('node:https').createServer({ key: readFileSync('key.pem'), cert: readFileSync('cert.pem') }, async (request, response) => {
        const options = { host: '127.0.0.1', port: await port, method: request.method, path: request.url, headers: request.headers };
        const upstream = require('node:http').request(options, (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers)));
        request.pipe(upstream.on('error', () => response.destroy()));
    }).listen(0, '127.0.0.1', () => console.log(server.address().port))";

/// Restarts `askup web` with the environment in which its agents reach `model`.
pub fn connect_model(site: &mut Site, page: &Browser, model: &Model) {
    shop::create_repository(&site.world);
    model.settle_in(&site.world.root().join("home"));
    site.restart_web(model.equip(&mut site.world.command(&["web"])));
    page.go(&site.url);
}

pub fn start_task(page: &Browser, prompt: &str, count: u32) {
    page.click("nav a", "Agents");
    page.click("#start", "Start a task");
    page.fill("textarea[name=prompt]", prompt);
    page.click("select[name=count] option", &count.to_string());
    page.click("#dialog-submit", "Start");
    page.sees("#toasts", "Started run");
}

#[test]
#[ignore = "needs chromium, chromedriver, bubblewrap and Claude Code"]
fn attempts_are_started_compared_and_merged() {
    run_at_both_sizes(|site, page| {
        let model = Model::playing(vec![Step::shell("echo $ASKUP_AGENT > author.txt"), Step::say("Signed it.")]);
        connect_model(site, page, &model);
        let _reaper = AgentReaper(&site.world);
        start_task(page, "Sign", 2);
        site.world.pending(2);
        page.click(".run a", "Compare 2 attempts");
        page.sees(".review:nth-child(1) .diff-added", "sign-1");
        page.sees(".review:nth-child(2) .diff-added", "sign-2");
        page.click(".review:nth-child(2) button.merge", "Merge");
        page.click("#dialog-submit", "Merge");
        let read_author = || std::fs::read_to_string(site.world.project().join("author.txt")).ok();
        assert_eq!(eventually("the merge", read_author), "sign-2\n");
    });
}

#[test]
#[ignore = "needs chromium, chromedriver, bubblewrap and Claude Code"]
fn an_agent_is_interrupted_resumed_and_told_to_retry() {
    run_at_sizes(&[PHONE], |site, page| {
        let hook = r#"echo '{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"deny","message":"Not on Fridays."}}}'"#;
        let hooks =
            json!({ "PermissionRequest": [{ "matcher": "Bash", "hooks": [{ "type": "command", "command": hook }] }] });
        site.world.write("../home/.config/askup/settings.json", json!({ "hooks": hooks }).to_string());
        let model = Model::start(|conversation| match conversation.was_told("Change course") {
            true if conversation.was_told("One more") => Step::say("Resumed **again**."),
            true => Step::say("Changed."),
            false => conversation.next_of(&[Step::shell("git push"), Step::shell("sleep 100")]),
        });
        connect_model(site, page, &model);
        let _reaper = AgentReaper(&site.world);
        start_task(page, "Push", 1);
        page.sees(".agent-row .activity", "sleep 100");

        page.click("nav a", "Denials");
        page.click(".entry", "git push");
        page.sees("dialog", "hook");
        page.click("#dialog-submit", "Allow once and retry");
        page.sees("#toasts", "told to retry");

        page.open_agent("push");
        page.sees(".item-denied", "denied");
        page.fill("#follow-up", "Change course");
        page.click("#interrupt", "Interrupt");
        page.sees(".item-reply", "Changed.");
        assert!(model.heard("You may retry it once"));
        page.sees("#send", "Resume");
        page.fill("#follow-up", "One more");
        page.press(CONTROL_ENTER);
        page.sees(".item-reply .tone-strong", "again");
    });
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_denial_by_the_classifier_is_listed_with_its_reason() {
    run_at_sizes(&[DESKTOP], |site, page| {
        let model = crate::classifier::Model::start();
        let settings =
            json!({ "classifier": { "api": "openai", "url": model.url, "model": "scripted", "stages": "thinking" } });
        site.world.write("../home/.config/askup/settings.json", settings.to_string());
        site.leader = None;
        site.leader = Some(site.world.serve(&["--mode", "auto"]));
        let worker = site.world.ask_shell("builder", "make deploy");
        model.next().block("It deploys to production.");
        assert_eq!(decision(worker, 1)["by"], "classifier");
        page.click("nav a", "Denials");
        page.click(".entry", "It deploys to production.");
        page.click("#dialog-submit", "Allow once and retry");
        page.sees(".entry", "may retry");
        decision(site.world.ask_shell("builder", "make deploy"), 0);
    });
}

#[test]
#[ignore = "needs chromium, chromedriver, node and openssl"]
fn the_page_works_behind_a_tls_proxy() {
    run_at_sizes(&[PHONE], |site, page| {
        let arguments = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -days 1 -keyout key.pem -out cert.pem";
        Process::start(site.world.program("openssl").args(arguments.split(' '))).finish().exits(0);
        let mut proxy = Process::start(site.world.program("node").args(["-e", TLS_PROXY]).stdin(Stdio::piped()));
        let origin =
            eventually("the proxy's port", || Some(format!("https://localhost:{}", proxy.stdout().lines().next()?)));
        site.restart_web(&mut site.world.command(&["web", "--origin", &origin]));
        let (address, query) = site.url.split_once("/?").unwrap();
        writeln!(proxy.child.stdin.as_mut().unwrap(), "{}", address.rsplit(':').next().unwrap()).unwrap();

        page.go(&format!("{origin}/?{query}"));
        let worker = site.world.ask_shell("builder", "make deploy");
        page.open_request("make deploy");
        page.click("#approve", "Approve");
        assert_eq!(decision(worker, 0)["by"], "person");
    });
}
