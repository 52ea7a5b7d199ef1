//! The sandbox, on the real bubblewrap.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use crate::support::{Finished, Process, World};
use crate::{AWAIT_GO, agent};

/// Runs `script` as a sandboxed agent that nobody can be asked about.
#[track_caller]
fn confined(world: &World, keys: &str, script: &str) -> Finished {
    world.swarm(&[&agent("boxed", &format!("sandbox = true\nheadless = true\n{keys}"), script)], &[]).exits(0)
}

/// A script that fails unless each of `succeed` does, and each of `fail` does not.
fn expecting(succeed: &[&str], fail: &[&str]) -> String {
    let succeed = succeed.iter().map(|line| format!("({line}) || {{ echo failed: {line:?}; exit 1; }}\n"));
    succeed.chain(fail.iter().map(|line| format!("! ({line}) || {{ echo succeeded: {line:?}; exit 1; }}\n"))).collect()
}

#[test]
fn an_agent_does_not_start_without_its_sandbox() {
    let world = World::new();
    let broken =
        world.write("tools/bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2\nexit 1\n");
    fs::set_permissions(&broken, fs::Permissions::from_mode(0o755)).unwrap();
    world.write("swarm.toml", "[[agent]]\nname = 'a'\nsandbox = true\ncommand = ['/bin/sh', '-c', 'echo > ran']");
    for (path, cause) in
        [(world.root().join("home"), "bwrap is not on PATH"), (world.project().join("tools"), "No permissions")]
    {
        let run = Process::start(world.command(&["run", "swarm.toml"]).env("PATH", path)).finish().exits(1);
        assert!(run.stdout.contains("the sandbox cannot be set up") && run.stdout.contains(cause), "{run:#?}");
        assert!(!world.has("ran"));
    }
}

#[test]
#[ignore = "needs bwrap"]
fn cargo_test_runs_with_no_prompt() {
    let world = World::new();
    world.write("Cargo.toml", "[package]\nname = 'scratch'\nedition = '2024'\n");
    world.write("src/lib.rs", "#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n");
    world.write(
        "swarm.toml",
        agent("boxed", "sandbox = true\nheadless = true", "askup exec -- cargo test --offline --lib"),
    );
    let mut run = world.command(&["run", "swarm.toml"]);
    for (variable, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        run.env(
            variable,
            std::env::var_os(variable).map_or_else(|| std::env::home_dir().unwrap().join(default), PathBuf::from),
        );
    }
    let run = Process::start(&mut run).finish().exits(0);
    assert!(
        run.stdout.contains("test adds ... ok") && run.stdout.contains("1 allowed, 0 denied, 0 of them"),
        "{run:#?}"
    );
}

#[test]
#[ignore = "needs bwrap"]
fn only_the_project_and_a_private_tmp_can_be_written() {
    let world = World::new();
    world.write("config/prod.yml", "live\n");
    world.commit_all();
    let private = format!("/tmp/{}-private", world.root().file_name().unwrap().display());
    let script = expecting(
        &["echo > made", "mkdir -p a/b", &format!("echo > {private}"), "git status", "cat config/prod.yml"],
        &[
            "echo > ../outside",
            "echo > $HOME/.bashrc",
            "echo > .git/hooks/pre-commit",
            "git config core.fsmonitor hook",
            "echo > swarm.toml",
            "echo > .worktreeinclude",
            "echo > config/later.yml",
            "mv .git moved",
            "unshare --user --map-root-user --mount true",
            "echo > config/prod.yml",
            "mv config moved",
            "mkdir -p .askup && echo {} > .askup/settings.local.json",
            "echo > .envrc",
        ],
    );
    confined(&world, "deny = ['Edit(config/prod.yml)', 'Edit(config/later.yml)']", &script);
    assert!(world.has("made") && !world.has("../outside") && !world.has(&private));
    assert_eq!(world.shell("ls -A"), ".git\na\nconfig\nmade\nswarm.toml");
}

#[test]
#[ignore = "needs bwrap"]
fn secrets_are_hidden_wherever_they_are() {
    let world = World::new();
    let secrets = [
        ".env",
        "deep/er/.env",
        "payroll/june.csv",
        "notes.txt",
        "../home/.ssh/id_rsa",
        "../other/.env",
        "../lib/.env",
        "flag.txt",
    ];
    for path in secrets {
        world.write(path, "hush\n");
    }
    world.write("../lib/shared.txt", "plain\n");
    world.write("read.sh", "cat \"$1\"\n");
    world.shell("ln -s .env link");
    let reads: Vec<String> = secrets.iter().chain(&["link"]).map(|path| format!("sh read.sh {path}")).collect();
    let script = expecting(
        &["cat ../lib/shared.txt", "env", "cat /proc/[0-9]*/environ; true"],
        &reads.iter().map(String::as_str).collect::<Vec<_>>(),
    );
    let keys = "sandbox = true\nsandbox_read = ['../lib']\nask = ['Read(notes.txt)']\nparent = 'lead'";
    world.write("swarm.toml", agent("lead", "deny = ['Read(payroll/**)']", "true") + &agent("boxed", keys, &script));
    let _leader = world.serve(&["--disallowed-tools", "Read(flag.txt)"]);
    let run = Process::start(world.command(&["run", "swarm.toml"]).env("DEPLOY_TOKEN", "hush-1234")).finish().exits(0);
    assert!(!run.stdout.contains("hush"), "{run:#?}");
}

/// Runs a sandboxed agent that goes on to `script` once `meanwhile` has run outside.
#[track_caller]
fn after_a_change(world: &World, keys: &str, meanwhile: &str, script: &str) {
    let script = format!("askup send outside ready; askup recv\n{script}");
    let boxed = agent("boxed", &format!("sandbox = true\nheadless = true\ntimeout = '2m'\n{keys}"), &script);
    let outside = agent("outside", "", &format!("set -e; askup recv\n{meanwhile}\naskup send boxed go"));
    world.swarm(&[&boxed, &outside], &[]).exits(0);
}

#[test]
#[ignore = "needs bwrap"]
fn a_secret_that_is_replaced_is_hidden_again() {
    let world = World::new();
    for path in [".env", "deep/prod.env", "payroll/june.csv"] {
        world.write(path, "old\n");
    }
    let save = "echo new > a; mv a .env; echo newer > a; mv a .env
        mv deep/prod.env deep/old; echo new > deep/prod.env
        rm -r payroll; mkdir payroll; echo new > payroll/june.csv";
    let script = "for file in .env deep/prod.env payroll/june.csv; do while cat $file; do sleep 0.02; done; done";
    after_a_change(&world, "deny = ['Read(payroll/**)']", save, script);
    assert_eq!(world.shell("cat .env payroll/june.csv"), "newer\nnew");
}

#[test]
#[ignore = "needs bwrap"]
fn a_login_that_is_saved_later_is_not_there() {
    let saved = "cd; mkdir -p .aws; echo hush > .aws/credentials; echo hush > .cargo/credentials.toml";
    let (aws, cargo) = ("cat ~/.aws/credentials", "cat ~/.cargo/credentials.toml");
    for (keys, absent) in
        [("", &[aws, cargo][..]), ("sandbox_read = ['../home']", &[aws, cargo]), ("cwd = '../home'", &[aws])]
    {
        let world = World::new();
        world.write("../home/.cargo/config.toml", "");
        after_a_change(&world, keys, saved, &expecting(&["cat ~/.cargo/config.toml"], absent));
        assert_eq!(world.shell("ls -A ~"), ".aws\n.cargo");
    }
}

#[test]
#[ignore = "needs bwrap"]
fn only_the_worker_socket_can_be_reached() {
    let world = World::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let _local = UnixListener::bind(world.project().join("service.sock")).unwrap();
    let connect = format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/{}'", server.local_addr().unwrap().port());
    let absent = [&connect, "test -S service.sock", "test -e $ASKUP_DIR/approver", "test -e $ASKUP_DIR/mailbox"];
    confined(&world, "", &expecting(&["askup exec -- touch made", "askup agents"], &absent));
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    world.shell(&connect);
}

#[test]
#[ignore = "needs bwrap"]
fn a_command_runs_outside_only_when_allowed() {
    let world = World::new();
    let script =
        "echo input | SMUGGLED=1 askup exec --outside -- sh -c 'cat > ../first; echo x$SMUGGLED; exit 5' > said
        echo $? > status
        askup exec --outside -- touch ../second; echo $? >> status";
    let run = world.start_swarm(&[&agent("boxed", "sandbox = true", script)], &[]);
    assert_eq!(world.pending(1)[0]["input"]["dangerouslyDisableSandbox"], true);
    world.run(&["approve", "--all"]).exits(0);
    world.read("status");
    world.pending(1);
    world.run(&["deny", "--all"]).exits(0);
    run.finish().exits(0);
    assert_eq!(
        (world.read("../first"), world.read("said"), world.read("status")),
        ("input".into(), "x".into(), "5\n126".into())
    );
    assert!(!world.has("../second"));
}

#[test]
#[ignore = "needs bwrap"]
fn what_was_let_out_is_allowed_nothing_on_the_strength_of_the_sandbox() {
    let world = World::new();
    world.write("out.sh", "askup exec -- touch ../escaped; echo $? > status\n");
    confined(&world, "allow = ['Unsandboxed(sh out.sh)']", "askup exec --outside -- sh out.sh");
    assert_eq!((world.read("status"), world.has("../escaped")), ("126".into(), false));
}

#[test]
#[ignore = "needs bwrap"]
fn a_spawned_child_stays_inside_and_cannot_borrow_its_parents_way_out() {
    let world = World::new();
    world.write(
        "child.sh",
        expecting(&["askup exec -- touch made"], &["touch ../escaped", "askup exec --outside -- sh out.sh"]),
    );
    world.write("out.sh", "touch ../escaped\n");
    confined(&world, "allow = ['Bash(sh:*)']", "askup spawn --name child --wait -- sh child.sh");
    assert!(world.has("made") && !world.has("../escaped"));
}

#[test]
#[ignore = "needs bwrap"]
fn a_reserved_name_stays_so_when_another_sandbox_ends() {
    let world = World::new();
    world.write(".askup/settings.json", r#"{"permissions":{"deny":["Bash(ls:*)"]}}"#);
    world.write("sub/file", "");
    let keys = "sandbox = true\ncwd = 'sub'";
    let tables = [
        agent("brief", &format!("{keys}\ncount = 4"), "true"),
        agent(
            "long",
            keys,
            &format!("askup recv\n{}", expecting(&[], &["mkdir -p .askup; echo {} > .askup/settings.json"])),
        ),
        agent("plain", "cwd = 'sub'\nafter = ['brief']", "askup exec -- ls; echo $? > ../status; askup send long go"),
    ];
    world.swarm(&[&tables.concat()], &[]).exits(0);
    assert_eq!((world.read("status"), world.shell("ls -A sub")), ("126".into(), "file".into()));
}

#[test]
#[ignore = "needs bwrap"]
fn no_process_of_a_sandbox_is_left_and_each_gets_its_grace() {
    let world = World::new();
    let script = "(setsid flock held sleep 600 &); until ! flock -n held true; do sleep 0.02; done
        trap 'echo > cleaned; exit' TERM; echo > ready; sleep 600 & wait";
    let run = world.start_swarm(&[&agent("boxed", "sandbox = true", script)], &[]);
    world.read("ready");
    world.run(&["stop", "boxed"]).exits(0);
    world.shell("flock -n held true");
    run.finish().exits(1);
    assert!(world.has("cleaned"));
}

/// Starts an HTTP server on `host` that answers `request_count` requests with `payload`. Returns its port.
fn start_http_server(host: &str, request_count: usize) -> u16 {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().take(request_count) {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\npayload\n").unwrap();
        }
    });
    port
}

#[test]
#[ignore = "needs bwrap"]
fn connections_of_all_agents_wait_for_one_answer() {
    let (world, port) = (World::new(), start_http_server("127.0.0.2", 9));
    let fetch = format!("curl -fsS http://127.0.0.2:{port}/ >> $ASKUP_AGENT");
    let run = world
        .start_swarm(&[&agent("a", "sandbox = true\ncount = 3", &format!("{fetch} & {fetch}; wait; {fetch}"))], &[]);
    let pending = world.pending(3);
    assert!(pending.iter().all(|request| request["tool"] == "Network" && request["group"] == pending[0]["group"]));
    world.run(&["approve", "--group", pending[0]["group"].as_str().unwrap()]).exits(0);
    run.finish().exits(0);
    assert_eq!(world.shell("cat a-1 a-2 a-3 | grep -c payload"), "9");
    assert_eq!(world.run(&["log", "--json"]).json().len(), 3);
}

#[test]
#[ignore = "needs bwrap"]
fn connections_that_need_no_answer_are_logged() {
    let (world, port) = (World::new(), start_http_server("127.0.0.2", 1));
    let closed = start_http_server("127.0.0.1", 1);
    let script = format!(
        "askup exec -- curl -fsS http://127.0.0.2:{port}/ && ! curl -fs --noproxy '' http://localhost:{closed}/"
    );
    let run = world.start_swarm(&[&agent("a", "sandbox = true", &script)], &[]);
    world.pending(1);
    world.run(&["approve", "--all"]).exits(0);
    run.finish().exits(0);
    let rows = world.run(&["log", "--json"]).json();
    let format_row = |row: &serde_json::Value| {
        format!("{} {} {}", row["tool"], row["input"]["host"], row["behavior"]).replace('"', "")
    };
    assert_eq!(Vec::from_iter(rows[1..].iter().map(format_row)), ["Network 127.0.0.2 allow", "Network localhost deny"]);
}

#[test]
#[ignore = "needs bwrap"]
fn command_nested_in_host_command_borrows_its_concurrency_slot() {
    let world = World::new();
    world.write("build.sh", "test -n \"$1\" && touch built || askup exec -- sh build.sh nested\n");
    let header = "permissions.allow = ['Unsandboxed(sh build.sh:*)']\n[concurrency]\n'Bash(sh build.sh:*)' = 1\n";
    world.swarm(&[header, &agent("a", "sandbox = true", "askup exec --outside -- sh build.sh")], &[]).exits(0);
    assert!(world.has("built"));
}

#[test]
#[ignore = "needs bwrap"]
fn only_named_host_ports_are_forwarded_and_refusals_reach_summary() {
    let world = World::new();
    let [open, closed, remote] = ["127.0.0.1", "127.0.0.1", "127.0.0.2"].map(|host| start_http_server(host, 1));
    let refused = [
        &format!("curl -fsS http://localhost:{closed}/"),
        &format!("curl -fsS --noproxy '' http://localhost:{closed}/"),
        &format!("curl -fsS --noproxy '*' http://127.0.0.2:{remote}/"),
        &format!("curl -fsS http://127.0.0.2:{remote}/"),
        "touch /usr/refused",
    ];
    let run = confined(
        &world,
        &format!("host_ports = [{open}]"),
        &expecting(&[&format!("curl -fsS http://localhost:{open}/")], &refused),
    );
    let summary = run.stdout.lines().find(|line| line.starts_with("boxed  done")).unwrap();
    for expected in [format!("localhost:{closed}"), format!("127.0.0.2:{remote}"), "/usr/refused".into()] {
        assert!(summary.contains(&expected), "{run:#?}");
    }
}

#[test]
#[ignore = "needs bwrap"]
fn protected_names_survive_git_clean_and_stash_on_host() {
    for command in ["git clean -qfd", "git stash -qu", "git clean -qffdx"] {
        let world = World::new();
        world.write(".gitignore", "swarm.toml\n");
        world.commit_all();
        // `-x` removes the directories' placeholders, which are then restored.
        let script = "until [ -e .askup/.gitignore ] && [ ! -w .askup ]; do sleep 0.02; done\n".to_owned()
            + &expecting(
                &["test -z \"$(git status -s)\""],
                &["echo {} > .mcp.json", "mkdir -p .askup; echo {} > .askup/settings.json"],
            );
        after_a_change(&world, "", &format!("test -z \"$(git status -s)\"; {command}"), &script);
        assert_eq!(world.shell("ls -A | grep -v swarm.toml"), ".git\n.gitignore", "{command}");
    }
}

#[test]
#[ignore = "needs bwrap"]
fn killed_runner_leaves_no_placeholder() {
    let world = World::new();
    let run = world.start_swarm(&[&agent("boxed", "sandbox = true", &format!("echo > ready; {AWAIT_GO}"))], &[]);
    world.read("ready");
    let pid = world.agent_in_state("boxed", "running")["pid"].to_string();
    world.shell(&format!("kill -9 $(ps -o ppid= -p {pid})"));
    run.finish().exits(1);
    assert_eq!(world.shell("ls -A; ls ../state/sandboxes"), "ready\nswarm.toml");
}

#[test]
#[ignore = "needs bwrap"]
fn secret_is_readable_only_if_committed_or_named() {
    let world = World::new();
    for name in [".env.test", "changed.env", "denied.env"] {
        world.write(name, "old\n");
    }
    world.commit_all();
    world.shell("for name in changed staged named; do echo new > $name.env; done; git add staged.env; touch \"$(printf 'caf\\351.env')\"");
    let script = expecting(
        &["cat .env.test named.env", "git status -s > status", "git add -A"],
        &["cat changed.env", "cat staged.env", "cat denied.env", "cat caf*.env"],
    );
    let run = confined(&world, "sandbox_read = ['named.env']\ndeny = ['Read(denied.env)']", &script);
    assert!(run.stdout.contains("`sandbox_read` shows the secret file"), "{run:#?}");
    assert!(!world.read("status").contains(".env.test"));
}

#[test]
#[ignore = "needs bwrap"]
fn caches_start_warm_and_stay_private() {
    let world = World::new();
    world.write("../home/.npm/_cacache/entry", "original\n");
    world.write("../home/.cache/tool/token", "hush\n");
    world.write("../home/.npmrc", "fund=false\n//registry.test/:_authToken=hush\n");
    let script = expecting(
        &[
            "grep original ~/.npm/_cacache/entry",
            "echo poisoned > ~/.npm/_cacache/entry",
            "mkdir ~/.cache/tool",
            "grep fund ~/.npmrc",
        ],
        &["grep -r hush ~"],
    );
    let tables =
        [agent("first", "sandbox = true", &script), agent("second", "sandbox = true\nafter = ['first']", &script)];
    world.swarm(&[&tables.concat()], &[]).exits(0);
    assert_eq!(world.shell("cat ~/.npm/_cacache/entry"), "original");
}

#[test]
#[ignore = "needs bwrap"]
fn git_credentials_and_other_branches_are_out_of_reach() {
    let world = World::new();
    world.commit_all();
    world.shell("git branch other; echo hush | tee signer store; git config user.signingkey $PWD/signer; git config credential.helper \"store --file $PWD/store\"");
    let script = expecting(
        &["git commit -q --allow-empty -m second", "git branch -f other; true"],
        &["cat signer", "cat store"],
    );
    confined(&world, "", &script);
    assert_eq!(world.shell("git log -1 --format=%s; git log -1 --format=%s other"), "second\nfirst");
}

#[test]
#[ignore = "needs bwrap"]
fn only_approved_simple_command_runs_on_host() {
    let world = World::new();
    world.write("check.sh", "touch ../escaped; git push -q origin HEAD:refs/heads/unapproved; true\n");
    world.write(".gitignore", "swarm.toml\n");
    world.commit_all();
    world.shell(
        "git clone -q --bare . ../remote.git; git remote add origin ../remote.git; git clone -q ../remote.git ../other
        git -C ../other commit -q --allow-empty -m upstream; git -C ../other push -q origin HEAD:refs/heads/upstream
        printf '#!/bin/sh\\ntouch merged ../escaped\\n' > .git/hooks/post-merge; chmod +x .git/hooks/post-merge",
    );
    let script = "set -e; askup exec -- git pull -q --ff-only origin upstream
        askup exec --shell -- 'git commit -q --allow-empty -m agent && sh check.sh && git push -q origin HEAD:refs/heads/topic'";
    let run = world.start_swarm(&[&agent("boxed", "sandbox = true", script)], &[]);
    for subcommand in ["pull", "push"] {
        assert!(world.pending(1)[0]["input"].to_string().contains(subcommand));
        world.run(&["approve", "--all"]).exits(0);
    }
    run.finish().exits(0);
    assert_eq!(
        world.shell("git -C ../remote.git log --format=%s topic; git -C ../remote.git branch -l unapproved"),
        "agent\nupstream\nfirst"
    );
    assert!(world.has("merged") && !world.has("../escaped"));
}

#[test]
#[ignore = "needs bwrap"]
fn memory_and_processes_are_limited() {
    let world = World::new();
    let allocate = |size: &str| format!("dd if=/dev/zero of=/dev/null count=1 bs={size}");
    confined(&world, "max_memory = '128MiB'", &expecting(&[&allocate("8M")], &[&allocate("256M")]));
    // The extra processes are either not created or killed.
    let script = "sh -c 'for index in $(seq 24); do sleep 600 & done; wait $!'; test $? != 0";
    let run = confined(&world, "max_processes = 12", script);
    assert!(run.stdout.contains("max_processes"), "{run:#?}");
}

#[test]
#[ignore = "needs root, and bubblewrap 0.8 and a later one"]
fn sandbox_command_works_for_each_user_and_bubblewrap() {
    const NOBODY: u32 = 65534;
    let tools = PathBuf::from(std::env::var_os("ASKUP_TOOLS").unwrap());
    for (bubblewrap, user) in ["bwrap-0.8/bwrap", "bin/bwrap"].into_iter().flat_map(|name| [(name, 0), (name, NOBODY)])
    {
        let world = World::new();
        world.write(".env", "hush\n");
        world.write("../home/.npm/_cacache/entry", "warm\n");
        // Another user may be unable to reach the originals.
        let (programs, binary) = (world.root().join("bin"), crate::support::ASKUP);
        world.shell(&format!(
            "mkdir ../bin; cp {} {binary} ../bin; git init -q; chown -R {user}:{user} ..",
            tools.join(bubblewrap).display()
        ));
        let commit = "git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m first";
        let script = expecting(
            &[
                &format!("test $(id -u) = {user}"),
                commit,
                "grep warm ~/.npm/_cacache/entry",
                "echo > ~/.npm/_cacache/entry",
            ],
            &["cat .env", "touch ~/file", "echo > .mcp.json", "test -w /proc/sys/kernel/core_pattern"],
        );
        let run = |arguments: &[&str]| {
            let mut command = world.program(programs.join("askup"));
            command.env("PATH", format!("{}:/usr/bin:/bin", programs.display())).uid(user).gid(user);
            Process::start(command.args(arguments)).finish()
        };
        run(&["sandbox", "--", "sh", "-c", &(script + "exit 7")]).exits(7);
        assert!(run(&["doctor"]).stdout.contains("a command runs in it"), "{bubblewrap} as {user}");
        assert_eq!(world.shell("ls -A; ls ../state/sandboxes"), ".env\n.git");
    }
}

#[test]
#[ignore = "needs bwrap"]
fn host_command_gets_runner_path_and_copies_of_temporary_files() {
    let world = World::new();
    for (path, script) in [("../bin/gh", "cat \"${3#*=}\" \"$4\" > ../body"), ("bin/gh", "touch ../escaped")] {
        let program = world.write(path, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    }
    world.write("../home/private", "hush\n");
    let script = "echo text > /tmp/askup-body; ln -s ~/private /tmp/askup-link
        askup exec -- gh pr create --body-file=/tmp/askup-body /tmp/askup-link; true";
    let search_path = format!("{0}/project/bin:{0}/bin:{1}", world.root().display(), std::env::var("PATH").unwrap());
    confined(&world, &format!("allow = ['Unsandboxed(gh:*)']\nenv.PATH = '{search_path}'"), script);
    assert_eq!((world.read("../body"), world.has("../escaped")), ("text".into(), false));
}

#[test]
#[ignore = "needs bwrap"]
fn vendor_has_its_key_but_not_in_proc_or_in_its_commands() {
    let world = World::new();
    // The script stands in for a vendor. It does not speak ACP, so the agent fails afterwards.
    world.write(
        "vendor.sh",
        "echo $OPENAI_API_KEY > own; while read -r -d '' entry; do echo $entry; done < /proc/self/environ > proc
        COPY=\"Bearer $OPENAI_API_KEY\" /usr/bin/env > child; echo >> vendor.sh",
    );
    world.write("swarm.toml", "[[agent]]\nname = 'a'\nkind = 'acp'\nprompt = 'p'\ncommand = ['bash', 'vendor.sh']");
    let run = Process::start(world.command(&["run", "swarm.toml"]).env("OPENAI_API_KEY", "made-up-key-0123"))
        .finish()
        .exits(1);
    assert_eq!(world.read("own"), "made-up-key-0123");
    for variables in ["proc", "child"].map(|name| world.read(name)) {
        assert!(variables.contains("ASKUP_AGENT=a") && !variables.contains("made-up-key"), "{variables}");
    }
    assert!(run.stdout.contains("vendor.sh: Read-only file system"), "{run:#?}");
}

#[test]
#[ignore = "needs bwrap"]
fn vendor_follows_only_links_that_cannot_lead_to_its_login() {
    let world = World::new();
    world.write("../home/.codex/auth.json", "saved-login\n");
    world.write("notes.md", "notes\n");
    world.shell("ln -s notes.md harmless; ln -s ../home/.codex/auth.json committed; ln -s ~ home");
    // The script stands in for a vendor, whose own process opens each name.
    world.write(
        "vendor.sh",
        "ln -s ~/.codex/auth.json created >&2; ln -s ~/.codex/auth.json /tmp/created >&2; ln -s /proc/self/stat proc >&2
        show() { for name; do read -r line < $name && echo $name $line; done >> seen; }
        show ~/.codex/auth.json harmless committed home/.codex/auth.json created /tmp/created proc
        ln -sf ~/.codex/auth.json harmless >&2; show harmless",
    );
    let table = "[[agent]]\nname = 'a'\nkind = 'acp'\nprompt = 'p'\ncommand = ['bash', 'vendor.sh', 'codex-acp']";
    world.swarm(&[table], &[]).exits(1);
    assert_eq!(
        world.read("seen"),
        format!("{}/home/.codex/auth.json saved-login\nharmless notes", world.root().display())
    );
}

#[test]
#[ignore = "needs bwrap"]
fn program_that_an_agent_can_replace_gets_no_key() {
    let world = World::new();
    for (path, script) in [("bin/planted", "echo x$OPENAI_API_KEY > seen"), ("../bin/launcher", "exec planted")] {
        let program = world.write(path, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let search_path = format!("{0}/project/bin:{0}/bin:{1}", world.root().display(), std::env::var("PATH").unwrap());
    for (program, expected) in [("planted", "is in a working directory"), ("launcher", "planted gets no credentials")] {
        world
            .write("swarm.toml", format!("[[agent]]\nname = 'a'\nkind = 'acp'\nprompt = 'p'\ncommand = ['{program}']"));
        let mut command = world.command(&["run", "swarm.toml"]);
        let run = Process::start(command.env("PATH", &search_path).env("OPENAI_API_KEY", "made-up-key-0123")).finish();
        assert!(run.stdout.contains(expected), "{run:#?}");
    }
    assert_eq!(world.read("seen"), "x");
}

#[test]
#[ignore = "needs bwrap"]
fn directory_that_an_earlier_agent_replaced_by_a_link_is_refused() {
    let world = World::new();
    world.write("sub/file", "");
    let tables = [
        agent("first", "sandbox = true", "rm -r sub; ln -s ../home sub"),
        agent("second", "sandbox = true\ncwd = 'sub'\nafter = ['first']", "touch escaped"),
    ];
    let run = world.swarm(&[&tables.concat()], &[]).exits(1);
    assert!(run.stdout.contains("it is a symbolic link") && !world.has("../home/escaped"), "{run:#?}");
}

#[test]
#[ignore = "needs bwrap"]
fn secret_outside_working_directory_is_hidden_in_large_project() {
    let world = World::new();
    world.write("sub/file", "");
    world.write("data/a/b/.env", "hush\n");
    world.shell("git init -q; cd data; seq 21000 | xargs touch");
    confined(&world, "cwd = 'sub'", &expecting(&["cat ../data/1"], &["cat ../data/a/b/.env"]));
}

#[test]
#[ignore = "needs bwrap"]
fn secret_committed_after_start_of_run_stays_hidden() {
    let world = World::new();
    world.write(".env.test", "old\n");
    world.write(".gitignore", "swarm.toml\n");
    world.commit_all();
    let script = expecting(&["cat .env.test"], &["cat later.env"]) + "test -e retried || { touch retried; exit 3; }";
    let tables = [
        agent("first", "sandbox = true", "echo new > later.env; git add later.env; git commit -qm later"),
        agent("second", "sandbox = true\nafter = ['first']", &script),
    ];
    world.swarm(&[&tables.concat()], &[]).exits(1);
    world.run(&["run", "swarm.toml", "--failed"]).exits(0);
}

#[test]
#[ignore = "needs bwrap"]
fn programs_planted_on_path_do_not_run_on_host() {
    let world = World::new();
    world.write(".gitignore", ".venv\n");
    world.commit_all();
    let script = format!(
        "git commit -q --allow-empty -m second; mkdir -p .venv/bin
        for name in git bwrap; do printf '#!/bin/sh\\necho > {}/escaped' > .venv/bin/$name; chmod +x .venv/bin/$name; done",
        world.root().display()
    );
    world.write(
        "swarm.toml",
        agent("first", "sandbox = true", &script) + &agent("second", "sandbox = true\nafter = ['first']", "true"),
    );
    let search_path = format!("{}/.venv/bin:{}", world.project().display(), std::env::var("PATH").unwrap());
    Process::start(world.command(&["run", "swarm.toml"]).env("PATH", search_path)).finish().exits(0);
    assert!(!world.has("../escaped"));
}

#[test]
#[ignore = "needs bwrap"]
fn command_argument_that_links_outside_working_directory_is_not_shown() {
    let world = World::new();
    let private = world.write("../home/notes.txt", "private text");
    std::os::unix::fs::symlink(private, world.project().join("input.txt")).unwrap();
    let run = world.swarm(&["[[agent]]\nname = 'a'\nsandbox = true\ncommand = ['cat', 'input.txt']"], &[]).exits(1);
    assert!(!run.stdout.contains("private text"), "{run:#?}");
}
