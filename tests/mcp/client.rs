//! An MCP client that sends exactly the lines it is given.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Finished, Process, World, eventually};

pub struct Client {
    pub process: Process,
    last_id: u64,
}

impl Client {
    pub fn start(world: &World, arguments: &[&str]) -> Self {
        Self { process: Process::start(world.command(arguments).stdin(Stdio::piped())), last_id: 1000 }
    }

    pub fn send(&mut self, line: impl ToString) {
        self.process.child.stdin.as_mut().unwrap().write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    pub fn received(&self) -> Vec<Value> {
        self.process.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits for the message with this id.
    #[track_caller]
    pub fn message(&self, id: impl Into<Value>) -> Value {
        let id = id.into();
        let has_id = |message: &Value| message.get("id") == Some(&id);
        eventually(&format!("message {id}"), || self.received().into_iter().find(has_id))
    }

    /// Sends a call without waiting, and gives its id.
    pub fn start_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.last_id += 1;
        self.send(call(self.last_id, tool, arguments));
        self.last_id
    }

    /// The JSON that a tool gave, or the text of its failure.
    #[track_caller]
    pub fn result(&self, id: impl Into<Value>) -> Result<Value, String> {
        let reply = self.message(id);
        let text = reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| unreachable!("{reply}"));
        if reply["result"]["isError"] == true { Err(text.into()) } else { Ok(serde_json::from_str(text).unwrap()) }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<Value, String> {
        let id = self.start_call(tool, arguments);
        self.result(id)
    }

    #[track_caller]
    pub fn finish(self) -> Finished {
        self.process.finish()
    }
}

pub fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    let params = json!({ "name": tool, "arguments": arguments });
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": "tools/call", "params": params })
}

pub fn cancel(id: impl Into<Value>) -> Value {
    json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id.into() } })
}

pub fn ticket(request: &Value) -> &str {
    request["ticket"].as_str().unwrap()
}
