//! `askup install` and `askup uninstall`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::harness::Person;
use crate::support::{ASKUP, World};

const CLAUDE: &str = "../home/.claude/settings.json";

#[test]
fn uninstalling_gives_back_the_file_byte_for_byte() {
    let own_hook = r#"{ "matcher": "Bash", "hooks": [{ "type": "command", "command": "lint hook claude" }] }"#;
    let plain = format!(
        "{{\n    \"model\": \"x\",\n    \"hooks\": {{\n        \"PreToolUse\": [\n            {own_hook}\n        ]\n    }}\n}}\n"
    );
    let files =
        [("claude", CLAUDE), ("codex", "../home/.codex/hooks.json"), ("gemini", "../home/.gemini/settings.json")];
    for original in [plain.clone(), plain.replace('\n', "\r\n"), "{\n\t\"a\": 1.50\n}".into()] {
        for (vendor, file) in files {
            let world = World::new();
            world.write(file, &original);
            world.run(&["install", vendor]).exits(0);
            let installed = world.read(file).unwrap();
            assert!(installed.contains(&format!("askup-hook {vendor}")), "{installed}");
            assert!(world.run(&["install", vendor]).exits(0).stdout.starts_with("already"));
            assert_eq!(world.read(file).unwrap(), installed);
            world.run(&["uninstall", vendor]).exits(0);
            assert_eq!(world.read(file).unwrap(), original);
        }
    }
}

#[test]
fn an_earlier_entry_is_replaced_and_its_neighbour_kept() {
    let world = World::new();
    let entries = ["'/old place/askup' hook claude", "notify-send hi"]
        .map(|command| json!({ "type": "command", "command": command }));
    world.write(CLAUDE, json!({ "hooks": { "PreToolUse": [{ "hooks": entries }] } }).to_string());
    let commands = || {
        let settings: Value = serde_json::from_str(&world.read(CLAUDE).unwrap()).unwrap();
        Vec::from_iter(
            settings["hooks"]["PreToolUse"][0]["hooks"]
                .as_array()
                .unwrap()
                .iter()
                .map(|entry| entry["command"].clone()),
        )
    };
    world.run(&["install", "claude"]).exits(0);
    assert_eq!(
        commands(),
        [format!("{}-hook claude", fs::canonicalize(ASKUP).unwrap().display()), "notify-send hi".into()]
    );
    world.run(&["uninstall", "claude"]).exits(0);
    assert_eq!(commands(), ["notify-send hi"]);
}

#[test]
fn a_file_that_cannot_be_understood_is_left_alone() {
    let world = World::new();
    for broken in [
        "{\n\"a\": }",
        "[]",
        r#"{"hooks": []}"#,
        r#"{"hooks": {"PermissionRequest": 1}}"#,
        r#"{"a": 1,}"#,
        r#"{"hooks": {}, "hooks": {"Stop": []}}"#,
        r#"{"hooks": {"PreToolUse": [], "PreToolUse": []}}"#,
        r#"{"disableAllHooks": true}"#,
        r#"{"hooksConfig": {"enabled": false}}"#,
        "// Mine.\n{}",
    ] {
        world.write(CLAUDE, broken);
        let refused = world.run(&["install", "claude"]).exits(2);
        assert!(refused.stderr.contains("settings.json was left as it is"), "{}", refused.stderr);
        assert_eq!(world.read(CLAUDE).unwrap(), broken);
    }
}

#[test]
fn a_linked_file_stays_a_link_with_its_permissions() {
    let world = World::new();
    let target = world.write("../dotfiles/claude.json", "");
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    let link = world.project().join(".claude/settings.local.json");
    fs::create_dir(link.parent().unwrap()).and_then(|()| symlink(&target, &link)).unwrap();
    world.run(&["install", "claude", "--project"]).exits(0);
    assert!(link.is_symlink() && fs::read_to_string(&target).unwrap().contains("PermissionRequest"));
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn uninstalling_from_nothing_makes_nothing() {
    let world = World::new();
    assert!(world.run(&["uninstall", "claude"]).exits(0).stdout.starts_with("not in"));
    assert_eq!(world.read(CLAUDE), None);
}

#[test]
fn the_result_is_a_file_that_its_vendor_can_read() {
    let (world, gemini) = (World::new(), "../home/.gemini/settings.json");
    world.write(CLAUDE, "\u{feff}{}");
    world.write(gemini, "\u{feff}// Mine.\n{}");
    for (vendor, file, start) in [("claude", CLAUDE, "\u{feff}{"), ("gemini", gemini, "// Mine.\n{")] {
        world.run(&["install", vendor]).exits(0);
        assert!(world.read(file).unwrap().starts_with(start));
    }
}
