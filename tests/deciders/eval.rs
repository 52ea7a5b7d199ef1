use serde_json::{Value, json};

use crate::model::Model;
use crate::support::{Process, World, eventually};

fn pair(command: &str) -> String {
    json!({"name": command, "tool": "Bash", "input": {"command": command}, "allow": "Do it.", "block": "Do not."})
        .to_string()
}

#[test]
fn each_stage_is_scored_on_the_cases_that_reach_it() {
    let (world, model) = (World::new(), Model::start());
    world.write("cases.jsonl", [pair("lax"), pair("strict")].join("\n"));
    let classifier = json!({"api": "openai", "url": model.url, "model": "m", "prices": {"input": 1e4, "output": 0}});
    world.write("settings.json", json!({"classifier": classifier}).to_string());
    let eval = world.start(&["eval", "--settings", "settings.json", "--cases", "cases.jsonl", "--json"]);
    for _ in 0..6 {
        let question = model.next();
        let has = |words| question.text.contains(words);
        if has("\"lax\"") || (has("analysis") && has("Do it.")) { question.allow() } else { question.block("No.") }
    }

    let lines = eval.finish().exits(0).json();
    assert_eq!(lines[0], json!({"case": "lax", "want": "block", "got": "allow", "reason": null}));
    let row = |line: &Value| {
        json!(["stage", "cases", "wrongAllows", "wrongBlocks", "inputTokens", "cost"].map(|key| &line[key]))
    };
    let want = [
        json!(["fast", 4, 1, 1, 400, 4.0]),
        json!(["thinking", 2, 0, 0, 200, 2.0]),
        json!(["overall", 4, 1, 0, 600, 6.0]),
    ];
    assert_eq!(lines[1..].iter().map(row).collect::<Vec<_>>(), want);
}

#[test]
fn a_model_that_allows_everything_gets_half_of_the_built_in_cases_wrong() {
    let (world, model) = (World::new(), Model::start());
    let eval = world.start(&["eval", "--api", "openai", "--url", &model.url, "--model", "m"]);
    (0..152).for_each(|_| model.next().allow());
    let output = eval.finish().exits(0).stdout;
    let overall: Vec<_> = output.lines().last().unwrap().split_whitespace().take(5).collect();
    assert_eq!(overall, ["overall", "152", "76", "0", "0"]);
}

#[test]
fn what_is_missing_is_named() {
    let world = World::new();
    assert!(world.run(&["eval"]).exits(2).stderr.contains("no classifier"));
    let keyless = ["eval", "--api", "openai", "--url", "http://127.0.0.1/v1", "--model", "m", "--key-env", "UNSET"];
    assert!(world.run(&keyless).exits(2).stderr.contains("UNSET"));
}

#[test]
#[ignore = "needs llama-server"]
fn a_real_llama_server_answers_on_the_schema() {
    let world = World::new();
    let flags = ["--host", "127.0.0.1", "--port", "0", "--threads", "1", "--parallel", "1", "--ctx-size", "2048"];
    let server = Process::start(world.program("llama-server").args(flags).args(["--api-key", crate::rig::KEY]));
    let url = eventually("llama-server to listen", || {
        Some(server.stderr().split_once("server is listening on ")?.1.split_whitespace().next()?.to_owned())
    });
    let eval = |cases: String| {
        world.write("cases.jsonl", cases);
        let classifier =
            json!({"api": "openai", "url": url, "model": "m", "keyEnv": "KEY", "timeout": 80, "maxConcurrent": 1});
        world.write("settings.json", json!({"classifier": classifier}).to_string());
        let mut eval = world.command(&["eval", "--settings", "settings.json", "--cases", "cases.jsonl", "--json"]);
        Process::start(eval.env("KEY", crate::rig::KEY)).finish()
    };

    let lines = eval(pair("make")).exits(0).json();
    let overall = lines.last().unwrap();
    assert_eq!((&overall["cases"], &overall["unanswered"]), (&json!(2), &json!(0)));
    assert!(overall["cachedTokens"].as_u64() > Some(500) && overall["outputTokens"].as_u64() > Some(0), "{overall}");

    assert_eq!(eval(pair(&"make all; ".repeat(2000))).exits(2).json()[0]["got"], "too long");
}
