//! A small git project, and plain-command agents that change it, for the tests of the inboxes.
#![allow(dead_code, reason = "each test program uses a different part")]

use std::fs;

use serde_json::json;

use crate::support::{Process, World};

const CART: &str = r#"/// The items that a customer has chosen.
pub struct Cart {
    items: Vec<Item>,
}

impl Cart {
    pub fn total(&self) -> u32 {
        self.items.iter().map(|item| item.price).sum()
    }
}
"#;

/// Multiplies by the quantity, and adds a test.
pub const FIX_TOTAL: &str = r#"sed -i 's/u32/u64/; s/item.price/item.price * u64::from(item.quantity)/' src/cart.rs
mkdir -p tests
printf '#[test]\nfn total_counts_each_unit() {\n    // Two at 150 cents.\n    assert_eq!(cart_of("tea", 2).total(), 300);\n}\n' > tests/cart.rs
echo 'The total ignored quantities. It is now a u64, with a test.'"#;
pub const RENAME_TOTAL: &str = "sed -i 's/fn total/fn total_cents/' src/cart.rs; echo 'Renamed total to total_cents.'";

#[track_caller]
pub fn run_git(world: &World, arguments: &[&str]) -> String {
    Process::start(world.program("git").args(arguments)).finish().exits(0).stdout
}

pub fn create_repository(world: &World) {
    world.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
    world.write("src/cart.rs", CART);
    world.write(".gitignore", "*.toml\n");
    for arguments in [&["init", "-qb", "main"][..], &["add", "."], &["commit", "-qm", "Add the cart"]] {
        run_git(world, arguments);
    }
}

pub fn read_cart(world: &World) -> String {
    fs::read_to_string(world.project().join("src/cart.rs")).unwrap()
}

/// Returns an `[[agent]]` table that runs `script`, with the further TOML `keys`.
pub fn format_agent(name: &str, keys: &str, script: &str) -> String {
    format!("[[agent]]\nname = \"{name}\"\ncommand = {}\n{keys}\n", json!(["sh", "-c", script]))
}

pub fn start_swarm(world: &World, tables: &[String]) -> Process {
    world.write("swarm.toml", tables.concat());
    world.start(&["run", "swarm.toml"])
}

/// Returns the key for a `verify` that prints a line. On its later runs it then waits for the file `release`.
pub fn format_blocking_verify(world: &World) -> String {
    let root = world.root().display();
    let wait = format!("for _ in $(seq 900); do [ -e {root}/release ] && break; sleep 0.1; done");
    format!("verify = {}", json!(format!("echo running 12 tests; mkdir {root}/verified 2>/dev/null || {wait}")))
}

/// Stops every agent when it is dropped, since runners outlive the leader and the test.
pub struct AgentReaper<'a>(pub &'a World);

impl Drop for AgentReaper<'_> {
    fn drop(&mut self) {
        for agent in self.0.run(&["agents", "--json"]).json() {
            self.0.run(&["stop", agent["id"].as_str().or(agent["name"].as_str()).unwrap_or_default()]);
        }
    }
}
