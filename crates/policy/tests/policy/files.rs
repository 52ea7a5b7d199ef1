//! Verdicts that depend on the repository, the temporary directory, or the size of the tree.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use askup_policy::{Disk, FileSystem, Kind, MAX_ENTRIES};
use askup_terms::Ruling::{Allow, Ask, Deny};
use askup_terms::{Call, Mode, RuleSet};

use crate::tree::{Tree, evaluate, rules};

#[test]
fn git_diff_reads_tracked_files() {
    let tree = Tree::new();
    tree.git("init -q");
    tree.git("add docs src/main.rs");
    let judge = tree.judge(rules("deny `Read(/docs/guide.md)`"), Mode::Default);
    for (command, expected) in [
        ("git diff", Ask),
        ("git show HEAD", Ask),
        ("cd src && git log -p", Ask),
        ("git diff -- '*.md'", Ask),
        ("git diff src --", Ask),
        ("git log -p --full-diff -- src", Ask),
        ("git diff --stat", Allow),
        ("git log", Allow),
        ("git diff main -- src", Allow),
        ("git diff src/main.rs", Allow),
        ("git diff -- '*.rs'", Allow),
    ] {
        assert_eq!(tree.verdict(&judge, command).ruling, expected, "{command}");
    }
    let judge = tree.judge(rules("deny `Read(./.env)`"), Mode::Default);
    assert_eq!(tree.verdict(&judge, "git diff").ruling, Allow);
    tree.write("project/.git/index", "damaged");
    assert_eq!(tree.verdict(&judge, "git diff").ruling, Ask);
}

#[test]
fn git_reads_files_that_the_same_line_stages() {
    let tree = Tree::new();
    tree.write("project/nested/private/notes.txt", "private");
    tree.git("init -q nested");
    let judge = tree.judge(rules("allow `Bash(git:*)` deny `Read(private/)`"), Mode::Default);
    let is_allowed = |command: &str| tree.verdict(&judge, &format!("cd nested && {command}")).ruling == Allow;
    let commands = ["git add -A && git diff --cached", "git add -N . && git diff", "git stash -u; git stash show -pu"];
    assert!(is_allowed("git diff --cached"));
    assert_eq!(commands.map(is_allowed), [false; 3]);
    tree.write("project/nested/.gitignore", "private\n");
    assert!(is_allowed(commands[0]));
}

#[test]
fn git_reads_files_that_exist_only_in_history() {
    let tree = Tree::new();
    tree.write("project/private/notes.txt", "private");
    tree.write("project/.aws/config", "secret");
    tree.git("init -q");
    let judge = tree.judge(rules("deny `Read(/private/**)`"), Mode::Default);
    let check = |cases: &[(&str, askup_terms::Ruling)]| {
        for (command, expected) in cases {
            let verdict = tree.verdict(&judge, command);
            assert_eq!(verdict.ruling, *expected, "{command}: {}", verdict.reason);
        }
    };
    tree.git("add src/main.rs");
    tree.git("commit -qm first");
    check(&[("git log -p", Allow), ("git show", Allow)]);
    for arguments in ["add private .aws", "commit -qm second", "rm -rq private .aws"] {
        tree.git(arguments);
    }
    check(&[("git diff", Allow), ("git diff --cached", Ask), ("git diff HEAD", Ask)]);
    tree.git("commit -qm third");
    check(&[("git show", Ask)]);
    tree.git("commit -q --allow-empty -m fourth");
    check(&[
        ("git show HEAD", Allow),
        ("git diff --cached", Allow),
        ("git show HEAD~1", Ask),
        ("git log -p", Ask),
        ("git log -p -- '*.txt'", Ask),
        ("git log -p -- src", Allow),
        ("git show 1a2b3c4 -- src", Ask),
        ("git grep a HEAD~2", Ask),
        ("git grep a -- docs", Allow),
        ("git show HEAD~2:src/main.rs", Allow),
        ("git diff HEAD~2:private HEAD:docs", Deny),
        ("cd src && git show HEAD~2:private/notes.txt", Deny),
        ("cd src && git cat-file -p HEAD~2:../private/notes.txt", Deny),
    ]);
    assert_eq!(tree.verdict(&tree.judge(RuleSet::default(), Mode::Default), "git show HEAD~2:.aws/config").ruling, Ask);
}

#[test]
fn home_prefix_is_also_judged_as_directory_name() {
    let tree = Tree::new();
    let judge = tree.judge(rules("deny `Edit(/src/**)`"), Mode::BypassPermissions);
    for call in ["Write ~/../src/a.rs", "Write $HOME/../src/a.rs"] {
        assert_eq!(tree.verdict(&judge, call).ruling, Deny, "{call}");
    }
}

#[test]
fn shared_stash_is_safety_check_in_linked_worktree() {
    let tree = Tree::new();
    for arguments in ["init -q", "commit -q --allow-empty -m first", "worktree add -q linked"] {
        tree.git(arguments);
    }
    let judge = tree.judge(rules("allow `Bash(git:*)`"), Mode::Default);
    for (arguments, expected) in [
        ("stash pop", Ask),
        ("stash apply --index", Ask),
        ("stash drop -q stash@{1}", Ask),
        ("stash clear", Ask),
        ("update-ref -d refs/stash", Ask),
        ("stash apply 1a2b3c4d", Allow),
        ("stash push -m pop", Allow),
    ] {
        assert_eq!(tree.verdict(&judge, &format!("git -C linked {arguments}")).ruling, expected, "{arguments}");
    }
    assert_eq!(tree.verdict(&judge, "git stash pop").ruling, Allow);
    assert_eq!(tree.verdict(&judge.with_sandbox(true), "git -C linked stash pop").ruling, Allow);
}

#[test]
fn anchored_deny_rule_applies_in_subagent_worktree() {
    let tree = Tree::new();
    let judge =
        tree.judge(rules("allow `Edit`, deny `Edit(/src/deep/**)` `Read(./config/private.yml)`"), Mode::Default);
    for (call, expected) in [
        ("Write .claude/worktrees/agent-1/src/deep/a.ts", Deny),
        ("cat .claude/worktrees/agent-1/config/private.yml", Deny),
        ("Write .claude/worktrees/agent-1/src/a.ts", Allow),
    ] {
        assert_eq!(tree.verdict(&judge, call).ruling, expected, "{call}");
    }
}

#[test]
fn rule_for_tool_covers_npx_only_if_tool_is_installed() {
    let tree = Tree::new();
    let judge = tree.judge(rules("allow `Bash(tsc:*)`"), Mode::Default);
    assert_eq!(tree.verdict(&judge, "cd src && npx tsc").ruling, Ask);
    tree.write("project/node_modules/.bin/tsc", "");
    assert_eq!(tree.verdict(&judge, "cd src && npx tsc").ruling, Allow);
}

#[test]
fn scratch_space_excludes_private_directories_and_checkouts() {
    let tree = Tree::new();
    let scratch = tempfile::Builder::new().prefix("askup-scratch").tempdir_in("/tmp").unwrap();
    let get_ruling = |rule_text: &str, command: &str| {
        let command = command.replace("{tmp}", scratch.path().to_str().unwrap());
        tree.verdict(&tree.judge(rules(rule_text), Mode::Default), &command).ruling
    };
    let edits = "allow `Edit(./**)` `Bash(make:*)`";
    fs::set_permissions(&scratch, fs::Permissions::from_mode(0o755)).unwrap();
    for file in ["clone/.git/HEAD", "sandboxed/.git/.gitignore"] {
        tree.write(scratch.path().join(file).to_str().unwrap(), "");
    }
    std::os::unix::fs::symlink(tree.root.join("outside/data.txt"), scratch.path().join("link")).unwrap();
    for (rule_text, command, expected) in [
        (edits, "echo a > {tmp}/a.txt && rm {tmp}/a.txt", Allow),
        (edits, "Write {tmp}/a.py", Allow),
        ("allow `Bash(make:*)`", "make > {tmp}/log && tail {tmp}/log", Allow),
        ("allow `Bash(make:*)`", "echo a > {tmp}/Makefile", Ask),
        ("allow `Bash(make:*)`", "cd {tmp} && make", Ask),
        (edits, "cat {tmp}/link", Ask),
        (edits, "cat {tmp}/.env", Ask),
        (edits, "Write {tmp}/clone/a.txt", Ask),
        (edits, "Write {tmp}/sandboxed/a.txt", Allow),
        (edits, "rm -r {tmp}", Ask),
        (edits, "rm {tmp}*", Ask),
        (edits, "Write {outside}/a.txt", Ask),
    ] {
        assert_eq!(get_ruling(rule_text, command), expected, "{rule_text}: {command}");
    }
    fs::set_permissions(&scratch, fs::Permissions::from_mode(0o700)).unwrap();
    assert_eq!(get_ruling(edits, "cat {tmp}/a.txt"), Ask);
}

#[test]
fn use_outside_offers_rule_for_checkout() {
    let tree = Tree::new();
    tree.write("home/code/library/.git/HEAD", "");
    tree.write("home/code/other/.git/.gitignore", "");
    let judge = tree.judge(RuleSet::default(), Mode::Default);
    assert_eq!(tree.verdict(&judge, "Read ~/code/library/src/a.rs").suggestions, ["Read(~/code/library/**)"]);
    assert_eq!(tree.verdict(&judge, "Edit ~/code/library/src/a.rs").suggestions, ["Edit(~/code/library/**)"]);
    assert_eq!(tree.verdict(&judge, "Edit ~/.config/tool/a").suggestions, ["Edit(~/.config/tool/a)"]);
    assert_eq!(tree.verdict(&judge, "Read ~/code/other/src/a/b.rs").suggestions, ["Read(~/code/other/src/a/**)"]);
    let name = tree.project().to_str().unwrap().replace(['/', '.', '_'], "-");
    assert_eq!(tree.verdict(&judge, &format!("Read ~/.claude/projects/{name}/a/b.txt")).ruling, Allow);
    assert_eq!(
        tree.verdict(&judge, "Read ~/.claude/projects/-b/a/b.txt").suggestions,
        ["Read(~/.claude/projects/-b/**)"]
    );
    assert_eq!(tree.verdict(&judge, "Read ~/.config/a.toml").suggestions, ["Read(~/.config/a.toml)"]);
}

#[test]
fn unreadable_directory_is_not_empty() {
    struct UnreadableDisk;
    impl FileSystem for UnreadableDisk {
        fn read_link(&self, path: &str) -> Option<String> {
            Disk.read_link(path)
        }
        fn kind(&self, path: &str) -> Option<Kind> {
            Disk.kind(path)
        }
        fn list(&self, _: &str, _: usize) -> Option<Vec<(String, Kind)>> {
            None
        }
        fn read(&self, _: &str) -> Option<String> {
            None
        }
    }
    let tree = Tree::new();
    // Unlike a missing permission, a link loop is an error for root too.
    std::os::unix::fs::symlink("loop", tree.root.join("loop")).unwrap();
    assert_eq!(Disk.list(tree.root.join("loop").to_str().unwrap(), 10), None);
    assert_eq!(Disk.list(tree.root.join("missing").to_str().unwrap(), 10), Some(Vec::new()));
    let judge = tree.judge(RuleSet::default(), Mode::Default);
    for call in ["grep -r a docs", "cat docs/*", "git remote -v"].map(|command| tree.call(command)) {
        assert_eq!(judge.evaluate(&call, &call.parse().unwrap(), &UnreadableDisk).ruling, Ask, "{call:?}");
    }
}

#[test]
fn search_of_large_tree_sees_files_created_after_caching() {
    let tree = Tree::new();
    let (original, directory_count) = (tree.write("original", ""), MAX_ENTRIES / 1000 + 2);
    for directory in (0..directory_count).map(|index| tree.project().join(format!("large/{index}"))) {
        fs::create_dir_all(&directory).unwrap();
        (0..1000).for_each(|index| fs::hard_link(&original, directory.join(format!("{index}.rs"))).unwrap());
    }
    // A directory is cached only once its change time is in the past.
    let last_directory = tree.project().join(format!("large/{}", directory_count - 1));
    let deadline = Instant::now() + Duration::from_secs(30);
    while !last_directory.metadata().unwrap().modified().unwrap().elapsed().is_ok_and(|age| age.as_millis() > 100) {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(20));
    }
    let call = Call::shell("rg pattern large", tree.project());
    let get_ruling = |rule_text: &str| evaluate(&tree.judge(rules(rule_text), Mode::Default), &call).ruling;
    assert_eq!([get_ruling(""), get_ruling("deny `Read(large/40/7.rs)`"), get_ruling("")], [Allow, Ask, Allow]);
    tree.write("project/large/40/server.key", "");
    assert_eq!(get_ruling(""), Ask);
    tree.write("project/large/.ignore", "*.key\n");
    assert_eq!(get_ruling(""), Allow);
}

#[test]
fn search_of_many_directories_sees_every_change() {
    let tree = Tree::new();
    let root = tree.project().join("wide");
    (0..2_100).for_each(|index| fs::create_dir_all(root.join(format!("{}/{index}", index / 100))).unwrap());
    let judge = tree.judge(RuleSet::default(), Mode::Default);
    let expect = |expected| {
        // The second search is answered from the cache.
        assert_eq!([(); 2].map(|()| tree.verdict(&judge, "rg pattern wide").ruling), [expected; 2]);
    };
    expect(Allow);
    tree.write("project/wide/7/750/server.key", "");
    expect(Ask);
    tree.write("project/wide/7/750/.ignore", "*.key\n");
    expect(Allow);
    tree.write("project/wide/7/750/.ignore", "");
    expect(Ask);
    tree.write("project/.ignore", "*.key\n");
    expect(Allow);
    fs::remove_file(tree.project().join(".ignore")).unwrap();
    fs::rename(root.join("7"), tree.root.join("moved")).unwrap();
    expect(Allow);
    fs::rename(tree.root.join("moved"), root.join("8/800/moved")).unwrap();
    expect(Ask);
    fs::remove_file(root.join("8/800/moved/750/server.key")).unwrap();
    expect(Allow);
    fs::rename(&root, tree.root.join("replaced")).unwrap();
    tree.write("project/wide/server.key", "");
    expect(Ask);
}

#[test]
fn deny_rule_matches_either_unicode_normal_form() {
    let tree = Tree::new();
    for (rule, file) in [("nai\u{308}ve.txt", "na\u{ef}ve.txt"), ("na\u{ef}ve.txt", "nai\u{308}ve.txt")] {
        let judge = tree.judge(rules(&format!("deny `Read(./{rule})`")), Mode::Default);
        assert_eq!(tree.verdict(&judge, &format!("Read {file}")).ruling, Deny, "{rule}");
    }
}

#[test]
fn grep_glob_is_judged_whole_and_split() {
    let tree = Tree::new();
    tree.write("project/.gitignore", ".env\n");
    let judge = tree.judge(RuleSet::default(), Mode::Default);
    let too_long = format!("{{.env,{}}}", "a".repeat(2000));
    for (glob, expected) in [
        ("{a b,.env}", Ask),
        (".en[ v]", Ask),
        (".en[v/]", Ask),
        (&too_long, Ask),
        ("*.ts .env", Ask),
        ("*.{rs,ts}", Allow),
    ] {
        let call = format!(r#"Grep {{"pattern":"a","path":"src","output_mode":"content","glob":"{glob}"}}"#);
        assert_eq!(tree.verdict(&judge, &call).ruling, expected, "{glob}");
    }
}
