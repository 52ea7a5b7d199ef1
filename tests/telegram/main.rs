//! The Telegram bridge and the `notify` command, with a real leader and real workers.

mod bot_api;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

use bot_api::{BotApi, CHAT, Message, TOKEN};
use serde_json::{Value, json};
use support::{Process, World, eventually};

const OWNER: i64 = 1001;
const STRANGER: i64 = 666;

struct Scene {
    leader: Option<Process>,
    api: BotApi,
    world: World,
}

impl Scene {
    /// The settings are there, and no leader yet.
    fn prepared() -> Self {
        let (world, api) = (World::new(), BotApi::start());
        let telegram = json!({ "tokenEnv": "BOT_TOKEN", "chatId": CHAT, "userIds": [OWNER], "apiUrl": api.url });
        world.write("bot.json", json!({ "telegram": telegram }).to_string());
        Self { leader: None, api, world }
    }

    fn new() -> Self {
        let mut scene = Self::prepared();
        scene.serve();
        scene
    }

    fn with_bot(&self, arguments: &[&str], token: &str) -> Process {
        Process::start(self.world.command(arguments).args(["--settings", "bot.json"]).env("BOT_TOKEN", token))
    }

    /// Kills the leader, if there is one, and starts one that runs the bridge.
    fn serve(&mut self) {
        self.leader = None;
        self.leader = Some(self.with_bot(&["serve"], TOKEN).ready());
    }

    fn ask(&self, command: &str) -> (Process, Message) {
        (self.world.ask_shell("builder", command), self.api.message(&[command, "yes"]))
    }
}

#[track_caller]
fn decision(worker: Process, code: i32) -> Value {
    worker.finish().exits(code).json().remove(0)
}

fn labels(message: &Message) -> Vec<&str> {
    message.buttons.iter().map(|(label, _)| label.as_str()).collect()
}

#[test]
fn command_with_bot_name_is_taken_only_by_that_bot() {
    let scene = Scene::new();
    let (worker, message) = scene.ask("make deploy");
    scene.api.say(OWNER, "/yes@other_bot", Some(&message));
    scene.api.say(OWNER, "/no@askup_test_bot not today", Some(&message));
    assert_eq!(decision(worker, 1)["message"], "not today");
}

#[test]
fn webhook_conflict_names_its_fix() {
    let mut scene = Scene::prepared();
    scene.leader = Some(scene.world.serve(&[]));
    scene.api.chat().has_webhook = true;
    assert!(scene.with_bot(&["telegram"], TOKEN).finish().exits(2).stderr.contains("deleteWebhook"));
}

#[test]
fn a_group_has_one_message_and_one_press_answers_it() {
    let mut scene = Scene::prepared();
    scene.leader = Some(scene.world.serve(&[]));
    let workers = ["ann", "bob", "cy"].map(|name| scene.world.ask_shell(name, "cargo publish"));
    scene.world.pending(3);
    let _bridge = scene.with_bot(&["telegram"], TOKEN);
    let message = scene.api.message(&["3 requests from ann, bob, cy", "$ cargo publish", "project"]);
    assert_eq!(scene.api.press(OWNER, &message, "Allow"), "Allowed 3 requests");
    for worker in workers {
        let decision = decision(worker, 0);
        assert_eq!(decision["by"], "person");
        assert!(decision["reason"].as_str().unwrap().contains("Telegram user 1001"), "{decision}");
    }
    let closed = scene.api.message(&["Allowed 3 requests", "$ cargo publish"]);
    assert_eq!((closed.id, closed.buttons.len(), scene.api.chat().messages.len()), (message.id, 0, 1));
}

#[test]
fn a_stranger_can_neither_press_nor_reply() {
    let scene = Scene::new();
    let (worker, message) = scene.ask("make deploy");
    assert!(scene.api.press(STRANGER, &message, "Allow").contains("not among the users"));
    scene.api.say(STRANGER, "yes", Some(&message));
    scene.world.pending(1);
    scene.api.say(OWNER, "No, use the staging target", Some(&message));
    assert_eq!(decision(worker, 1)["message"], "use the staging target");
    assert_eq!(scene.api.chat().messages.len(), 1);
}

#[test]
fn a_press_after_someone_else_decided_changes_nothing() {
    let scene = Scene::new();
    let (first, message) = scene.ask("make deploy");
    scene.world.run(&["deny", "--all"]).exits(0);
    assert!(scene.api.press(OWNER, &message, "Allow").to_lowercase().contains("already"));
    decision(first, 1);
    assert!(scene.api.message(&["Denied 1 request"]).buttons.is_empty());

    let (_second, again) = scene.ask("make deploy");
    assert_ne!(again.id, message.id);
    assert_eq!(scene.api.press(OWNER, &message, "Allow"), "Already settled. ⛔ Denied 1 request.");
    scene.world.pending(1);
}

#[test]
fn a_press_leaves_out_requests_that_its_message_did_not_show() {
    let scene = Scene::new();
    let (first, before) = scene.ask("make deploy");
    let _late = scene.world.ask_shell("latecomer", "make deploy");
    assert_eq!(scene.api.message(&["2 requests"]).id, before.id);
    assert_eq!(scene.api.press(OWNER, &before, "Allow"), "Allowed 1 request");
    decision(first, 0);
    assert_eq!(scene.world.pending(1)[0]["agent"], "latecomer");
    let after = scene.api.message(&["1 request from latecomer"]);
    eventually("the latecomer to have been read", || {
        (scene.api.press(OWNER, &after, "Deny") == "Denied 1 request").then_some(())
    });
}

#[test]
fn a_short_reply_must_say_which_request_it_means() {
    let scene = Scene::new();
    let (worker, message) = scene.ask("make deploy");
    scene.api.say(OWNER, "yes", None);
    scene.api.message(&["Reply to a request's message"]);
    scene.api.say(OWNER, "yes but only to staging", Some(&message));
    scene.api.message(&["a yes takes no conditions"]);
    scene.world.pending(1);
    scene.api.say(OWNER, &message.text.rsplit_once("send: ").unwrap().1.to_uppercase(), None);
    decision(worker, 0);
}

#[test]
fn always_saves_the_rule_that_was_shown() {
    let scene = Scene::new();
    let (worker, message) = scene.ask("npm run lint");
    assert!(message.text.contains("Always, for this run: Bash(npm run lint"), "{}", message.text);
    assert!(scene.api.press(OWNER, &message, "Always").contains("saved Bash(npm run lint"));
    decision(worker, 0);
    assert_eq!(decision(scene.world.ask_shell("builder", "npm run lint"), 0)["by"], "policy");
}

#[test]
fn it_keeps_to_the_rate_and_waits_out_a_429() {
    let scene = Scene::new();
    scene.api.chat().floods = (1, 3);
    let _workers = ["make one", "make two"].map(|command| scene.world.ask_shell("builder", command));
    scene.api.message(&["make one"]);
    scene.api.message(&["make two"]);
    let chat = scene.api.chat();
    let gaps: Vec<_> = chat.writes.array_windows().map(|[before, after]| *after - *before).collect();
    assert!(gaps[0] >= Duration::from_secs(3) && gaps[1] >= Duration::from_secs(1), "{gaps:?}");
    assert_eq!(chat.messages.len(), 2);
}

#[test]
fn what_is_not_shown_whole_cannot_be_approved() {
    let scene = Scene::new();
    let long = format!("make {} && make deploy", "🦀".repeat(2100));
    let secret = "DEPLOY_TOKEN=hunter2hunter2hunter2 make release";
    for (command, why) in [(long.as_str(), "Too long to show whole"), (secret, "Secrets are hidden")] {
        let worker = scene.world.ask_shell("builder", command);
        let message = scene.api.message(&[why]);
        assert_eq!(labels(&message), ["Deny"]);
        let forged =
            Message { buttons: vec![("Allow".into(), message.buttons[0].1.replace("no ", "yes "))], ..message.clone() };
        assert_eq!(scene.api.press(OWNER, &forged, "Allow"), "That request cannot be approved here.");
        assert!(!message.text.contains("hunter2"));
        scene.api.press(OWNER, &message, "Deny");
        decision(worker, 1);
    }
    assert!(!scene.api.message(&["Denied", "make release"]).text.contains("hunter2"));
}

#[test]
fn a_request_stays_text() {
    let scene = Scene::new();
    let _worker = scene.world.ask_shell("🦀", "make '🦀 <b>*bold*</b> @everyone /start https://example.com \u{202e}'");
    let message = scene.api.message(&["<b>*bold*</b> @everyone /start https://example.com ⟨U+202E⟩"]);
    let mut outside: Vec<u16> = message.text.encode_utf16().collect();
    for entity in message.entities.iter().filter(|entity| entity["type"] == "pre" || entity["type"] == "code") {
        let [offset, length] = ["offset", "length"].map(|key| entity[key].as_u64().unwrap() as usize);
        outside[offset..offset + length].fill(b' '.into());
    }
    let outside = String::from_utf16(&outside).unwrap();
    assert!(!outside.contains(['@', '/', '<', '*', '🦀']), "{outside}");
}

#[test]
fn a_message_outlasts_a_restart_of_the_leader() {
    let mut scene = Scene::new();
    let (worker, message) = scene.ask("make deploy");
    eventually("the message to be noted", || scene.world.state().path().join("telegram.json").exists().then_some(()));
    scene.serve();
    assert_eq!(scene.api.press(OWNER, &message, "Allow"), "Allowed 1 request");
    decision(worker, 0);
    scene.api.message(&["Allowed 1 request"]);
    assert_eq!(scene.api.chat().messages.len(), 1);
}

#[test]
fn a_bridge_that_loses_the_leader_says_so_and_catches_up() {
    let mut scene = Scene::prepared();
    scene.leader = Some(scene.world.serve(&[]));
    let _bridge = scene.with_bot(&["telegram"], TOKEN);
    let (worker, message) = scene.ask("make deploy");
    assert!(scene.with_bot(&["telegram"], TOKEN).finish().exits(2).stderr.contains("already connected"));
    scene.leader = None;
    scene.api.message(&["The leader cannot be reached"]);
    assert!(scene.api.press(OWNER, &message, "Allow").contains("Answer again"));
    scene.leader = Some(scene.world.serve(&[]));
    scene.api.press(OWNER, &scene.api.message(&["Reply yes or no"]), "Allow");
    decision(worker, 0);
}

#[test]
fn a_test_message_finds_a_wrong_token_and_never_prints_it() {
    let scene = Scene::prepared();
    let refused = scene.with_bot(&["telegram", "--test"], "4242:wrong-secret").finish().exits(2);
    assert!(
        refused.stderr.contains("check the bot's token") && !refused.stderr.contains("wrong-secret"),
        "{refused:?}"
    );
    assert!(scene.with_bot(&["telegram", "--test"], "").finish().exits(2).stderr.contains("BOT_TOKEN is not set"));
    scene.with_bot(&["telegram", "--test"], TOKEN).finish().exits(0);
    scene.api.message(&["This is a test"]);
}

#[test]
fn a_leader_runs_the_notify_command_with_the_request_as_data() {
    let world = World::new();
    let log = world.root().join("notified");
    let command = format!(
        r#"printf '%s|%s|%s|%s\n' "$ASKUP_TICKET" "$ASKUP_TITLE" "$ASKUP_WAITING" "$ASKUP_BODY" >> '{}'"#,
        log.display()
    );
    world.write("notify.json", json!({ "notify": command }).to_string());
    let _leader = world.serve(&["--settings", "notify.json"]);
    let _worker = world.ask_shell("builder", "API_TOKEN=hunter2hunter2hunter2 make \"$(touch ran)\" '<a>\\074'");
    let line =
        eventually("the command to run", || std::fs::read_to_string(&log).ok().filter(|text| text.ends_with('\n')));
    let (ticket, line) = line.split_once('|').unwrap();
    assert_eq!(world.pending(1)[0]["ticket"], ticket);
    assert_eq!(
        line,
        "askup: 1 request waiting|1|From builder: Bash API_TOKEN=[redacted] make \"$(touch ran)\" '＜a>＼074'\n"
    );
    assert!(!world.project().join("ran").exists());
    assert!(world.run(&["notify", "--test", "exit 3"]).exits(2).stderr.contains("exit status: 3"));
}

#[test]
fn a_leader_that_started_by_itself_still_exits_when_idle() {
    let world = World::new();
    world.write("../home/.config/askup/settings.json", json!({ "notify": "touch notified" }).to_string());
    let leader = world.serve(&["--auto", "5"]);
    let worker = world.ask_shell("builder", "make deploy");
    eventually("the command to run", || world.project().join("notified").exists().then_some(()));
    world.run(&["deny", "--all"]).exits(0);
    decision(worker, 1);
    leader.finish().exits(0);
}

#[test]
fn a_flood_of_groups_waits_its_turn() {
    let scene = Scene::new();
    let _workers: Vec<_> = (0..27).map(|number| scene.world.ask_shell("builder", &format!("make t{number}"))).collect();
    scene.api.message(&["More requests are waiting"]);
    let open = || scene.api.chat().messages.iter().filter(|message| !message.buttons.is_empty()).count();
    assert_eq!(open(), 25);
    scene.api.press(OWNER, &scene.api.message(&["$ make t"]), "Deny");
    eventually("the next group's message", || (scene.api.chat().messages.len() == 27).then_some(()));
    assert_eq!(open(), 25);
}

#[test]
fn the_second_tap_of_a_double_tap_allows_nothing() {
    let scene = Scene::new();
    let (first_worker, first) = scene.ask("make one");
    let (second_worker, second) = scene.ask("make two");
    let allow = |message| {
        eventually("a press to be accepted", || {
            (scene.api.press(OWNER, message, "Allow") == "Allowed 1 request").then_some(())
        })
    };
    // The second tap waits on the server for longer than two taps may be apart.
    scene.api.chat().acknowledge_delay = Duration::from_millis(1200);
    allow(&first);
    assert!(scene.api.press(OWNER, &second, "Allow").contains("Nothing was allowed"));
    decision(first_worker, 0);
    allow(&second);
    decision(second_worker, 0);
}

#[test]
fn a_bot_that_may_not_write_posts_once_it_may() {
    let scene = Scene::new();
    scene.api.chat().is_restricted = true;
    let _worker = scene.world.ask_shell("builder", "make deploy");
    eventually("a refused post", || (!scene.api.chat().writes.is_empty()).then_some(()));
    scene.api.chat().is_restricted = false;
    scene.api.message(&["make deploy"]);
}
