//! What the server refuses, and what an answer covers, with no browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::site::{Site, decision};
use crate::support::{ASKUP, DEADLINE, World, eventually};

struct Client {
    host: String,
    token: String,
}

impl Client {
    fn of(site: &Site) -> Self {
        let (host, token) = site.url.strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
        Self { host: host.into(), token: token.into() }
    }

    /// Sends a request with the page's own headers, but for those in `changes`. An empty value leaves one out.
    fn send(&self, line: &str, changes: &[(&str, &str)], body: &Value) -> BufReader<TcpStream> {
        let (origin, bearer) = (format!("http://{}", self.host), format!("Bearer {}", self.token));
        let usual = [("Host", &*self.host), ("Origin", &origin), ("Authorization", &bearer)];
        let kept = usual.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let headers = kept.chain(changes).filter(|(_, value)| !value.is_empty());
        let headers: String = headers.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let (body, mut stream) = (body.to_string(), TcpStream::connect(&self.host).unwrap());
        let framing = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{line} HTTP/1.0\r\n{headers}{framing}\r\n\r\n{body}").as_bytes()).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        BufReader::new(stream)
    }

    fn status(&self, line: &str, changes: &[(&str, &str)]) -> u16 {
        self.send(line, changes, &json!({})).lines().next().unwrap().unwrap()[9..12].parse().unwrap()
    }

    fn frames(&self) -> impl Iterator<Item = Value> + use<> {
        let lines = self.send("POST /api/frames", &[], &json!({})).lines().map(Result::unwrap);
        let start = std::time::Instant::now();
        let lines = lines.inspect(move |_| assert!(start.elapsed() < DEADLINE, "gave up waiting for a frame"));
        lines.filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap()))
    }

    fn act(&self, frame: &Value, action: Value, changes: &[(&str, &str)]) -> String {
        let (body, mut response) = (json!({ "tab": frame["drawn"]["tab"], "action": action }), String::new());
        self.send("POST /api/act", changes, &body).read_to_string(&mut response).unwrap();
        response
    }
}

fn allow(frame: &Value) -> Value {
    json!({ "answer": { "drawn": frame["drawn"], "verdict": "allow" } })
}

#[test]
fn even_reading_needs_the_token() {
    let site = Site::start(&[]);
    let client = Client::of(&site);
    let nearly = &client.token[1..];
    for line in
        ["GET /", "GET /?token=", &format!("GET /?token={nearly}"), "POST /api/frames", "POST /api/act", "GET /x"]
    {
        assert_eq!(client.status(line, &[("Authorization", "")]), 401, "{line}");
        assert_eq!(client.status(line, &[("Authorization", &format!("Bearer {nearly}"))]), 401, "{line}");
    }
    assert_eq!(client.status(&format!("GET /?token={}", client.token), &[("Authorization", ""), ("Origin", "")]), 200);
    assert_eq!(client.status("GET /api/act", &[]), 405);
}

#[test]
fn a_wrong_host_or_origin_is_refused_despite_the_token() {
    let site = Site::start(&[]);
    let (client, _worker) = (Client::of(&site), site.world.ask_shell("builder", "make deploy"));
    let frame = client.frames().find(|frame| frame["waiting"] == 1).unwrap();
    let port = client.host.rsplit_once(':').unwrap().1;
    let hosts =
        ["", "rebound.example", &format!("rebound.example:{port}"), "127.0.0.1:1", "localhost"].map(String::from);
    let origins = ["", "null", "https://other.example", "http://127.0.0.1:1", &format!("https://{}", client.host)]
        .map(String::from);
    for header in hosts.iter().map(|host| ("Host", &**host)).chain(origins.iter().map(|origin| ("Origin", &**origin))) {
        assert!(client.act(&frame, allow(&frame), &[header]).contains(" 403 "), "{header:?}");
        assert_eq!(client.status("POST /api/frames", &[header]), 403, "{header:?}");
    }
    assert_eq!(client.status("GET /assets/main.js", &[("Host", "rebound.example")]), 403);
    site.world.pending(1);
    assert!(client.act(&frame, allow(&frame), &[]).contains("Allowed 1 request"));
}

#[test]
fn a_tunnel_is_allowed_by_its_exact_origin() {
    let site = Site::start(&["--origin", "https://Box.example.ts.net/"]);
    let client = Client::of(&site);
    let url = eventually("the tunnel's address", || site.web.stdout().lines().nth(1).map(String::from));
    assert_eq!(url, format!("https://box.example.ts.net/?token={}", client.token));
    let (host, origin) = (("Host", "box.example.ts.net"), ("Origin", "https://box.example.ts.net"));
    assert_eq!(client.status("POST /api/frames", &[host, origin]), 200);
    assert_eq!(client.status("POST /api/frames", &[origin]), 200);
    assert_eq!(client.status("POST /api/frames", &[host, origin, ("Authorization", "")]), 401);
    assert_eq!(client.status("POST /api/frames", &[host, ("Origin", "http://box.example.ts.net")]), 403);
    assert_eq!(client.status("POST /api/frames", &[("Host", "other.example.ts.net"), origin]), 403);
}

#[test]
fn the_page_is_locked_down_and_its_token_is_written_nowhere() {
    let site = Site::start(&[]);
    let (client, mut page) = (Client::of(&site), String::new());
    client.send("GET /", &[], &json!({})).read_to_string(&mut page).unwrap();
    for wanted in ["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'", "cache-control: no-store"] {
        assert!(page.contains(wanted), "{wanted}");
    }
    for unwanted in ["unsafe-", "access-control-", "set-cookie", &client.token] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
    assert!(!site.web.stderr().contains(&client.token));
    let search = site.world.program("grep").args(["-rqs", &client.token]).arg(site.world.root()).status().unwrap();
    assert!(!search.success());
}

#[test]
fn an_answer_covers_only_what_was_drawn() {
    let site = Site::start(&[]);
    let (client, early) = (Client::of(&site), site.world.ask_shell("early", "make deploy"));
    let mut frames = client.frames();
    let drawn = frames.find(|frame| frame["waiting"] == 1).unwrap();
    let _late = ["late", "hidden"].map(|name| site.world.ask_shell(name, "make deploy"));
    frames.find(|frame| frame["group"]["count"] == 3).unwrap();
    assert!(client.act(&drawn, allow(&drawn), &[]).contains("Allowed 1 request"));
    assert_eq!(decision(early, 0)["by"], "person");
    assert!(client.act(&drawn, allow(&drawn), &[]).contains("no longer waits"));

    let filter = |text| client.act(&drawn, json!({ "look": { "filter": text } }), &[]);
    filter("late make");
    let filtered = frames.find(|frame| frame["drawn"]["filter"] == "late make").unwrap();
    filter("");
    assert!(client.act(&filtered, allow(&filtered), &[]).contains("The filter has changed"));
    site.world.pending(2);
}

#[test]
fn an_agent_cannot_serve_the_inbox() {
    let world = World::new();
    let _leader = world.serve(&[]);
    for command in ["web", "notify true"] {
        let script = format!("'{ASKUP}' {command} 2> refusal");
        world.run(&["spawn", "--name", &command[..3], "--wait", "--", "sh", "-c", &script]).exits(2);
        assert!(std::fs::read_to_string(world.project().join("refusal")).unwrap().contains("is for the person"));
    }
}

#[test]
fn with_no_leader_it_starts_one() {
    let world = World::new();
    let web = world.start(&["web"]);
    eventually("the page's address", || web.stdout().starts_with("http://127.0.0.1:").then_some(()));
    world.ask_shell("lint", "ls").finish().exits(0);
    world.run(&["shutdown"]).exits(0);
}
