use std::fs;

use super::*;

const CONTRACT: &str = r#"parallel = 8
settings = "settings.json"
max_tokens = 5_000_000

[concurrency]
"Bash(cargo build:*)" = 2

[permissions]
allow = ["Bash(cargo test:*)"]
deny  = ["Read(./.env)"]

[[agent]]
name = "lint"
command = ["sh", "lint.sh"]
count = 2
cwd = "café au lait"
worktree = false
mode = "default"
coordinator = false
headless = false
sandbox = false
parent = "lead"
after = ["build"]
may_approve = ["Bash(cargo build:*)"]
allow = []

[[agent]]
name = "lead"
kind = "claude"
sandbox = false
prompt = """
Lead
the team."""

[[agent]]
name = "build"
command = "make all"
timeout = "5m"
"#;

struct Project(tempfile::TempDir);

impl Project {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("settings.json"), "{}").unwrap();
        fs::write(dir.path().join("list.txt"), "\u{feff}a b\r\n\r\n  c\r\n").unwrap();
        fs::create_dir(dir.path().join("café au lait")).unwrap();
        Self(dir)
    }

    fn read(&self, text: impl AsRef<[u8]>) -> Result<Swarm> {
        fs::write(self.0.path().join("swarm.toml"), text).unwrap();
        Swarm::read(&self.0.path().join("swarm.toml"), None)
    }
}

#[test]
fn a_file_becomes_a_plan() {
    let project = Project::new();
    let Plan { run, tasks } = project.read(CONTRACT).unwrap().plan;
    let root = project.0.path().canonicalize().unwrap();
    assert_eq!((run.parallel, run.settings), (Some(8), vec![root.join("settings.json")]));
    assert_eq!((run.budget.max_tokens, run.layers[0].concurrency["Bash(cargo build:*)"]), (Some(5_000_000), 2));
    assert_eq!(run.layers[0].protected, [root.join("settings.json"), root.join("swarm.toml")]);
    assert_eq!(run.layers[0].rules.deny, ["Read(./.env)"]);
    assert_eq!(tasks.iter().map(|task| &task.spec.name).collect::<Vec<_>>(), ["lint-1", "lint-2", "lead", "build"]);
    assert_eq!((tasks[1].spec.parent.as_deref(), &tasks[1].after[..]), (Some("lead"), &["build".to_owned()][..]));
    assert_eq!((&tasks[1].spec.dir, &tasks[2].spec.dir), (&root.join("café au lait"), &root));
    assert_eq!(tasks[3].spec.launch, Launch::Command(["sh", "-c", "make all"].map(String::from).into()));
    assert_eq!(tasks[3].options.time_limit, Some(Duration::from_secs(300)));
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let project = Project::new();
    let saved = format!("\u{feff}{}", CONTRACT.replace('\n', "\r\n"));
    assert_eq!(project.read(saved).unwrap(), project.read(CONTRACT).unwrap());
}

#[test]
fn a_list_gives_one_agent_for_each_line_and_a_bound() {
    let text = "[[agent]]\nname = 'a'\ncommand = ['wc', '{item}']\neach = 'list.txt'\n\
                [[agent]]\nname = 'b'\ncommand = ['true']\nafter = ['a']";
    let Plan { run, tasks } = Project::new().read(text).unwrap().plan;
    assert_eq!(run.parallel, Some(PARALLEL_ITEMS));
    assert_eq!(tasks[0].spec.launch, Launch::Command(vec!["wc".into(), "a b".into()]));
    assert_eq!(tasks[1].options.env["ASKUP_ITEM"], "c");
    assert_eq!(tasks[2].after, ["a-1", "a-2"]);
}

#[test]
fn the_children_of_a_sandboxed_agent_are_sandboxed() {
    let agent = |name: &str, more: &str| format!("[[agent]]\nname = '{name}'\ncommand = ['true']\n{more}\n");
    let text = [agent("c", "parent = 'b'"), agent("b", "parent = 'a'"), agent("a", "sandbox = true"), agent("d", "")];
    let tasks = Project::new().read(text.concat()).unwrap().plan.tasks;
    assert_eq!(tasks.iter().map(|task| task.spec.sandbox).collect::<Vec<_>>(), [true, true, true, false]);
}

#[test]
fn defaults_apply_to_agents_that_do_not_set_the_key() {
    let text = "[defaults]\nmerge = true\nverify = 'make'\nmax_memory = '4GiB'\nmodel = 'm'\ncommand = 'true'\n\
                [[agent]]\nname = 'a'\n\
                [[agent]]\nname = 'b'\nworktree = false\nmax_memory = '2 MB'\n\
                [[agent]]\nname = 'c'\nverify = ''";
    let tasks = Project::new().read(text).unwrap().plan.tasks;
    let expected = WorktreeOptions { verify: Some("make".into()), merge: true, ..WorktreeOptions::default() };
    assert_eq!(tasks[0].options.worktree, Some(expected.clone()));
    assert_eq!((tasks[0].options.sandbox.max_memory_bytes, &tasks[0].options.model), (Some(4 << 30), &None));
    assert_eq!((tasks[1].options.sandbox.max_memory_bytes, &tasks[1].options.worktree), (Some(2_000_000), &None));
    assert_eq!(tasks[2].options.worktree, Some(WorktreeOptions { verify: None, ..expected }));
}

#[test]
fn invalid_allow_rule_is_skipped_with_warning() {
    let swarm = Project::new().read("[[agent]]\nname = 'a'\ncommand = 'true'\nallow = ['Bash(make', 'Read']").unwrap();
    assert_eq!(swarm.plan.tasks[0].spec.layers[0].rules.allow, ["Read"]);
    assert!(matches!(&swarm.warnings[..], [warning] if warning.contains(":4") && warning.contains("Bash(make")));
}

#[test]
fn each_mistake_names_its_line() {
    let project = Project::new();
    let second = "[[agent]]\nname = 'b'\ncommand = ['true']";
    for (more, line, cause) in [
        ("comand = 1", 4, "unknown key `comand`"),
        ("[permisions]", 4, "unknown key `permisions`"),
        ("mode = 'yolo'", 4, "is not a mode"),
        ("mode = 'bubble'", 4, "has a parent"),
        ("kind = 'clod'", 4, "is not a kind"),
        ("kind = 'claude'", 2, "needs a prompt"),
        ("verify = 'make'", 4, "verify needs worktree = true"),
        ("merge = true\nworktree = false", 5, "needs a worktree"),
        ("max_memory = 4096", 4, "at least 1 MiB"),
        ("host_ports = [70000]", 4, "nonzero u16"),
        ("[defaults]\nworktre = true", 5, "unknown key `worktre`"),
        ("[defaults]\nname = 'b'", 5, "cannot set a name"),
        ("max_cost_usd = -1", 4, "positive amount"),
        ("max_tokens = 0", 4, "nonzero"),
        ("kind = 'codex'\nprompt = 'p'\nmax_cost_usd = 2", 2, "use max_tokens"),
        (&format!("max_cost_usd = 2\n{second}\nkind = 'codex'\nprompt = 'p'\nparent = 'a'"), 6, "use max_tokens"),
        ("[concurrency]\n'Bash(make)' = 0", 5, "nonzero"),
        ("[concurrency]\n'Bash(make' = 1", 5, "Bash(make"),
        ("count = 0", 4, "nonzero"),
        ("count = 4000000000", 4, "at most 20000 agents"),
        ("timeout = 'soon'", 4, "expected a time"),
        ("cwd = 'nowhere'", 4, "No such file"),
        ("cwd = 'list.txt'", 4, "not a directory"),
        ("after = [\n'x']", 5, "no agent is called x"),
        ("after = ['a']", 2, "wait for itself"),
        ("parent = 'a'", 2, "its own ancestor"),
        ("deny = [\n'Read',\n'Bash(rm']", 6, "Bash(rm"),
        ("count = 2\neach = 'list.txt'", 4, "not both"),
        ("[[agent]]\nname = 'a'\ncommand = ['true']", 5, "another agent is called a"),
        ("count = 2\n[[agent]]\nname = 'a-2'\ncommand = ['true']", 6, "another agent is called a-2"),
        ("[[agent]]\nname = '../b'\ncommand = ['true']", 5, "a name is"),
        ("[[agent]]\nname = 'b'\ncommand = []", 6, "expected a program"),
        ("[[agent]]\nname = 'b'", 5, "needs a command"),
        (&format!("count = 1001\n{second}\ncount = 1000\nafter = ['a']"), 6, "pairs of agents"),
        (&format!("count = 2\n{second}\nparent = 'a'"), 8, "several agents"),
        (&format!("sandbox = true\n{second}\nparent = 'a'\nsandbox = false"), 9, "always sandboxed"),
    ] {
        let error = project.read(format!("[[agent]]\nname = 'a'\ncommand = ['true']\n{more}")).unwrap_err().to_string();
        assert!(error.contains(&format!("swarm.toml:{line}: ")) && error.contains(cause), "{more}: {error}");
    }
    let error = project.read(b"# a\n# caf\xe9\n").unwrap_err().to_string();
    assert!(error.ends_with("swarm.toml:2: this is not UTF-8 text; save the file as UTF-8"), "{error}");
}
