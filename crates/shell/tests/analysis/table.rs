//! The examples of the program table.

use std::fs;

use crate::{check, summary};

#[test]
fn every_example_holds() {
    let mut examples = String::new();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/programs")).unwrap() {
        let entries: toml::Table = fs::read_to_string(file.unwrap().path()).unwrap().parse().unwrap();
        for (_, entry) in entries.iter().filter(|(name, _)| *name != "shared") {
            examples += entry["examples"].as_str().unwrap();
            examples.push('\n');
        }
    }
    check(&examples, summary);
}
