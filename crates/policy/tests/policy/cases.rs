//! Cases as data: those recorded from Claude Code, those from bug reports, and the tables of examples in Markdown.

use std::path::PathBuf;

use askup_policy::{Cause, MAX_ENTRIES};
use askup_terms::{Call, Input, Layer, Mode, RuleSet, Ruling, Scope, Source};

use crate::tree::{Tree, evaluate, repository_file, rules};

#[derive(serde::Deserialize)]
struct Case {
    id: String,
    mode: Mode,
    #[serde(default)]
    allow: Vec<String>,
    #[serde(default)]
    ask: Vec<String>,
    #[serde(default)]
    deny: Vec<String>,
    #[serde(default)]
    add_dirs: Vec<PathBuf>,
    tool: String,
    input: Input,
    want: Vec<Ruling>,
}

fn check_recorded(file: &str) {
    let (tree, mut wrong) = (Tree::new(), Vec::new());
    for line in tree.expand(&repository_file(file)).lines() {
        let Case { id, mode, allow, ask, deny, add_dirs, tool, input, want } = serde_json::from_str(line).unwrap();
        let layer = Layer {
            directories: add_dirs,
            ..Layer::new(Source::ProjectSettings, "the case", RuleSet { allow, ask, deny })
        };
        let scope = Scope { dir: tree.project(), settings: Vec::new(), layers: vec![layer.into()] };
        let call = Call::new(tool, input, tree.project());
        let verdict = evaluate(&tree.store.judge_alone(scope, Some(mode)).unwrap(), &call);
        if !want.contains(&verdict.ruling) {
            wrong.push(format!("{id}: {} wants {want:?}, but {}: {}", call.input, verdict.ruling, verdict.reason));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn cases_recorded_from_claude_code() {
    check_recorded("fixtures/policy/claude-code.jsonl");
}

#[test]
fn cases_from_bug_reports() {
    check_recorded("fixtures/policy/reports.jsonl");
}

/// Judges each row of each table that has the columns `call` and `verdict`, and perhaps `rules`, `mode`, `sandbox` and `offer`.
fn check_tables(file: &str) {
    let (tree, text) = (Tree::new(), repository_file(file));
    let (mut header, mut checked, mut wrong) = (Vec::<String>::new(), 0, Vec::new());
    for line in text.lines().filter(|line| !line.starts_with("|--")) {
        let cells = line.replace(r"\|", "\0");
        let cells: Vec<_> = cells.split('|').skip(1).map(|cell| cell.trim().replace('\0', "|")).collect();
        if !line.starts_with('|') {
            header.clear();
            continue;
        }
        let cell = |name: &str| header.iter().position(|title| title == name).map(|column| cells[column].as_str());
        let (Some(call), Some(ruling)) = (cell("call"), cell("verdict")) else {
            if header.is_empty() {
                header = cells;
            }
            continue;
        };
        let mode = cell("mode")
            .filter(|mode| !mode.is_empty())
            .map_or(Mode::Default, |mode| mode.trim_matches('`').parse().unwrap());
        let judge = tree.judge(rules(&tree.expand(cell("rules").unwrap_or(""))), mode);
        let judge = judge.with_sandbox(cell("sandbox") == Some("yes"));
        let verdict = tree.verdict(&judge, &call.replace('`', ""));
        let offers_as_said = cell("offer").is_none_or(|offer| rules(&tree.expand(offer)).allow == verdict.suggestions);
        if verdict.ruling.to_string() != ruling || !offers_as_said {
            wrong.push(format!("{line}\n    {}: {} {:?}", verdict.ruling, verdict.reason, verdict.suggestions));
        }
        checked += 1;
    }
    assert!(checked > 0 && wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn other_spellings_and_normal_forms() {
    check_tables("fixtures/policy/spellings.md");
}

#[test]
fn examples_in_the_manual() {
    check_tables("docs/permissions.md");
}

#[test]
fn examples_of_differences_from_claude_code() {
    check_tables("docs/claude-code-differences.md");
}

#[test]
fn edge_cases() {
    check_tables("fixtures/policy/edge-cases.md");
}

#[test]
fn a_search_obeys_ignore_files_as_the_program_does() {
    let tree = Tree::new();
    let judge = tree.judge(RuleSet::default(), Mode::Default);
    let search = r#"Grep {"pattern":"a","path":"src","output_mode":"content"}"#;
    assert_eq!(tree.verdict(&judge, search).ruling, Ruling::Ask);
    tree.write("project/.gitignore", ".env\n");
    assert_eq!(tree.verdict(&judge, search).ruling, Ruling::Allow);
    assert_eq!(tree.verdict(&judge, "grep -r a src").ruling, Ruling::Ask);
    tree.write("project/src/.ignore", "!.env\n");
    assert_eq!(tree.verdict(&judge, search).ruling, Ruling::Ask);
    assert_eq!(tree.verdict(&judge, "rg a src").ruling, Ruling::Ask);
}

#[test]
fn a_search_passes_a_certificate_but_not_its_key() {
    let tree = Tree::new();
    tree.write("project/docs/site.pem", "-----BEGIN CERTIFICATE-----\n");
    tree.write("project/docs/.npmrc", "engine-strict=true\n");
    assert_eq!(tree.ruling("grep -r a docs"), Ruling::Allow);
    tree.write("project/docs/site.pem", "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\n");
    assert_eq!(tree.ruling("grep -r a docs"), Ruling::Ask);
}

#[test]
fn git_settings_are_a_secret_only_where_they_hold_a_token() {
    let tree = Tree::new();
    let calls = ["git remote -v", "git -C src config --list", "git config remote.origin.url", "cat .git/config"];
    let rulings = || calls.map(|call| tree.ruling(call));
    tree.write("project/.git/config", "[remote \"origin\"]\n\turl = https://me@a.test/b\n");
    assert_eq!(rulings(), [Ruling::Allow; 4]);
    tree.write("home/.gitconfig", "[github]\n\ttoken = a\n");
    assert_eq!(tree.ruling("git config --global --list"), Ruling::Ask);
    tree.write("home/.gitconfig", "");
    tree.write("project/.git/config", "[remote \"origin\"]\n\turl = https://me:a@a.test/b\n");
    assert_eq!(rulings(), [Ruling::Ask; 4]);
    assert_eq!(tree.ruling("git config user.name"), Ruling::Allow);
    assert_eq!(tree.ruling("git config --get-regexp 'color.|url'"), Ruling::Ask);
    tree.write("project/.git/config", format!("[remote \"origin\"]\n\turl = HTTPS://{}@a.test/b\n", "0f".repeat(20)));
    assert_eq!(rulings(), [Ruling::Ask; 4]);
}

#[test]
fn a_search_passes_installed_packages_unless_a_rule_is_about_files() {
    let tree = Tree::new();
    for file in ["node_modules/a/test.key", "target/CACHEDIR.TAG", "target/a/test.key"] {
        tree.write(&format!("project/docs/{file}"), "");
    }
    assert_eq!(tree.ruling("grep -r a docs"), Ruling::Allow);
    let judge = tree.judge(rules("deny `Read(*.key)`"), Mode::Default);
    assert_eq!(tree.verdict(&judge, "grep -r a docs").ruling, Ruling::Ask);
}

#[test]
fn an_unquoted_loop_variable_is_known_unless_a_name_would_split() {
    for name in ["a .env b.md", "[l]ink.md"] {
        let (tree, line) = (Tree::new(), "for f in docs/*.md; do cat $f; done");
        assert_eq!(tree.ruling(line), Ruling::Allow);
        tree.write(&format!("project/docs/{name}"), "");
        assert_eq!(tree.ruling(line), Ruling::Ask, "{name}");
    }
}

#[test]
fn a_file_named_like_an_option_makes_a_wildcard_unknown() {
    let tree = Tree::new();
    let judge = tree.judge(RuleSet::default(), Mode::Default);
    assert_eq!(tree.verdict(&judge, "sort *.md").ruling, Ruling::Allow);
    tree.write("project/--output=README.md", "");
    assert_eq!(tree.verdict(&judge, "sort *.md").ruling, Ruling::Ask);
}

#[test]
fn a_loop_of_links_is_never_allowed_as_read_only() {
    let tree = Tree::new();
    std::os::unix::fs::symlink("round", tree.project().join("round")).unwrap();
    assert_eq!(tree.ruling("Read round"), Ruling::Ask);
}

#[test]
fn a_search_past_the_limit_asks() {
    struct Endless;
    impl askup_policy::FileSystem for Endless {
        fn read_link(&self, _: &str) -> Option<String> {
            None
        }
        fn kind(&self, _: &str) -> Option<askup_policy::Kind> {
            None
        }
        fn list(&self, _: &str, limit: usize) -> Option<Vec<(String, askup_policy::Kind)>> {
            Some(
                (0..limit.min(MAX_ENTRIES + 1))
                    .map(|number| (format!("{number}.pem"), askup_policy::Kind::File))
                    .collect(),
            )
        }
        fn read(&self, _: &str) -> Option<String> {
            None
        }
    }
    let tree = Tree::new();
    let judge = tree.judge(rules("deny `Read(*.pem)`"), Mode::BypassPermissions);
    for call in ["grep -rl a docs", "cat docs/*"].map(|call| tree.call(call)) {
        let verdict = judge.evaluate(&call, &call.parse().unwrap(), &Endless);
        assert!(
            matches!(verdict.cause, Cause::CouldMatch(_)) && verdict.reason.contains(&MAX_ENTRIES.to_string()),
            "{verdict:?}"
        );
    }
}

#[test]
fn the_published_schema_is_current() {
    let published: serde_json::Value = serde_json::from_str(&repository_file("schemas/settings.json")).unwrap();
    assert!(published == askup_policy::settings::schema(), "run `askup schema settings > schemas/settings.json`");
}
