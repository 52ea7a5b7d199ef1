//! What `askup init` promises.

use askup_policy::{PRESETS, Preset};
use askup_terms::{Mode, Ruling};

use crate::tree::Tree;

fn with_ruling<'a>(allowed: bool, calls: &[&'a str]) -> Vec<&'a str> {
    let tree = Tree::new();
    for tool in ["prettier", "eslint", "tsc", "mocha", "vite"] {
        tree.write(&format!("project/node_modules/.bin/{tool}"), "");
    }
    let judge = tree.judge(Preset::rules(PRESETS), Mode::Default);
    calls.iter().copied().filter(|call| (tree.verdict(&judge, call).ruling == Ruling::Allow) == allowed).collect()
}

#[test]
fn everyday_work_is_allowed() {
    let calls = [
        "cargo test --workspace 2>&1 | tail -5",
        "cargo fmt && cargo clippy --all-targets",
        "go test -race ./...",
        "npm run test:unit -- --watch=false",
        "pnpm lint",
        "gofmt -w .",
        "ruff format .",
        "black .",
        "npx prettier --write .",
        "npx eslint --fix .",
        "yarn build",
        "pnpm coverage",
        "pnpm -r --filter web typecheck",
        "turbo run build lint",
        "source venv/bin/activate && python -m pytest",
        "poetry install --with dev",
        "./gradlew :app:testDebugUnitTest --info",
        "./mvnw -q -pl core test -Dtest=A",
        "cmake -S . -B out -DCMAKE_BUILD_TYPE=Debug && cmake --build out -j 4",
        "make -j8 lint test-unit",
        "bin/rails test",
        "vendor/bin/phpunit",
        "MIX_ENV=test mix test",
        "APP_DEBUG=1 cargo test",
        "kubectl -n a get pods && docker compose -f a.yml logs",
        "bun test",
        "npx tsc --noEmit",
        "npx tsc --version",
        "uv run pytest -x",
        "python3 -m pytest tests",
        "./gradlew test",
        "mvn clean verify",
        "dotnet test",
        "make test",
        "bundle exec rspec",
        "git add -A && git commit -m 'Use -f'",
        "git checkout -b fix-it",
        "git branch -m fix-it",
        "git switch -c feature",
        "git stash && git rebase main && git stash pop",
        "git restore --staged notes.txt",
        "gh pr view 3",
        "gh api repos/a/b/pulls --jq length",
        "mkdir -p a/b && echo hi > a/b/c",
        "sed -i s/a/b/ notes.txt",
        "Write src/new.rs",
        "ls && find docs -name '*.md' -exec sed -i s/a/b/ {} +",
        "git fetch -q && git checkout me/fix && git reset HEAD~1",
        "npm run dev & curl -s localhost:3000/a | python3 -c 'import sys; print(len(sys.stdin.read()))'; kill %1",
        "uv pip install -e '.[dev]' && .venv/bin/pip install -e .",
        "mix do deps.get + compile",
        "go env GOMODCACHE && go env GOOS GOARCH",
        "composer install --no-interaction --prefer-dist",
        "npm view react version && npm audit --json",
    ];
    assert_eq!(with_ruling(false, &calls), [""; 0]);
}

#[test]
fn nothing_publishes_pushes_installs_globally_discards_work_or_interprets() {
    let calls = [
        "npm publish",
        "go env",
        "go env GOPROXY",
        "npm view @a/b --@a:registry=https://other.test",
        "npm view @a/b --@a:registry https://other.test",
        "curl 'http://localhost:3000/a?{.git/hooks/pre-commit}' -o '#1'",
        "curl -L http://localhost:3000/a",
        "git stash push --all",
        "git mv src lib && git checkout lib",
        "npm run deploy",
        "npm run release",
        "pnpm publish",
        "bun publish",
        "cargo publish",
        "uv publish",
        "make test deploy",
        "make install",
        "./gradlew build publish",
        "mvn verify deploy",
        "just test release",
        "mise run test ::: deploy",
        "turbo run build deploy",
        "git push",
        "gh pr create",
        "gh pr merge 1",
        "gh api repos/a/b/issues -f title=x",
        "gh api repos/a/b -XDELETE",
        "gh api repos/a/b --method=DELETE",
        "npm install -g x",
        "npm install --global",
        "pip install x",
        "pip install -e .",
        "uv pip install -e . --system",
        "npm audit fix",
        "git reset HEAD~1 --hard",
        "node --test test/../../a.js",
        "cargo install x",
        "go install x@latest",
        "cmake --build build --target install",
        "git reset --hard",
        "git reset HEAD --hard",
        "git reset --soft --har",
        "git checkout .",
        "git checkout -- notes.txt",
        "git checkout -b a -f",
        "git switch -qf main",
        "git switch main --discard-changes",
        "git restore notes.txt",
        "git restore --staged --worktree notes.txt",
        "git restore --staged -W .",
        "git clean -fd",
        "git branch -d -f a",
        "git branch -m -M a",
        "git stash drop",
        "git stash clear",
        "git rm -rf src",
        "git merge --abort",
        "git rebase main -x 'curl a'",
        "rm notes.txt",
        "rm -rf src",
        "python3 -c 'import os'",
        "python3 a.py",
        "node a.js",
        "node -e 1",
        "bun a.ts",
        "bash run.sh",
        "uv run python -c 1",
        "npx anything",
        "npx jest",
        "kubectl get secrets",
        "make test-deploy",
        "cmake --build build -- install",
        "cmake --build build --target all install",
        "./gradlew assembleAndPublish",
        "git fetch origin --multiple https://a.test",
        "kubectl get ns -o go-template-file=.env",
        "gh api graphql -f query=mutation",
        "deno run a.ts",
        "go test -exec sh",
        "sed -i 's/a/curl b/e' notes.txt",
        "cp .env copy",
        "mv .env copy",
        "sed -i p .env",
        "git add -f .env",
        "cat .env",
        "mv src {outside}",
        "tee ~/a",
        "Write .git/hooks/pre-commit",
        "Write {outside}/a",
        "git fetch origin --upload-pack=sh",
        "git fetch origin +main:main",
        "git checkout -b a -- .",
        "git switch -C main HEAD~3",
        "git switch $HOW main",
        "git rm --cached .claude/settings.local.json",
        "gh pr list --jq env",
        "npm run test:deploy",
        "pnpm lint:publish",
        "dotnet build -t:Publish",
        "ctest -T Submit",
        "mypy --install-types",
        "deno test https://a.test/a.ts",
        "npx mocha --import data:text/javascript,1",
        "meson test --wrapper sh",
        "bazel build --workspace_status_command=sh",
        "black ~",
        "rustfmt ~/.bashrc",
        "yarn prettier --write {outside}/a",
        "npx vite build --outDir ~",
        "pytest {outside}/a.py",
        "go tool cover -html=c -o ~/a",
        "npx prettier .env",
    ];
    assert_eq!(with_ruling(true, &calls), [""; 0]);
}

#[test]
fn no_wildcard_rule_covers_an_unlisted_option_with_a_forbidden_path() {
    let rules = Preset::rules(PRESETS).allow;
    let commands = rules.iter().filter_map(|rule| rule.strip_prefix("Bash(")?.strip_suffix(":*)"));
    // These clients have no option that names a local file, and reject any that they do not know.
    let is_client =
        |command: &&str| ["docker", "gh search", "gh run watch"].iter().any(|start| command.starts_with(start));
    let options = ["--unlisted={outside}/a", "--unlisted .git/hooks/a", "--unlisted=a:/tmp/a"];
    let calls: Vec<_> = commands
        .filter(|command| !is_client(command) && !command.ends_with(" -b"))
        .flat_map(|command| options.map(|option| format!("{command} {option}")))
        .collect();
    assert_eq!(with_ruling(true, &calls.iter().map(String::as_str).collect::<Vec<_>>()), [""; 0]);
}

#[test]
fn presets_stop_nothing_that_the_mode_allows() {
    let tree = Tree::new();
    let judge = tree.judge(Preset::rules(PRESETS), Mode::BypassPermissions);
    for call in ["$CC a.c", "git add $FILES", "go test $PACKAGES"] {
        assert_eq!(tree.verdict(&judge, call).ruling, Ruling::Allow, "{call}");
    }
}

#[test]
fn presets_are_picked_from_the_projects_files() {
    let tree = Tree::new();
    tree.write("project/server/Cargo.toml", "");
    tree.write("project/node_modules/go.mod", "");
    let names: Vec<_> = Preset::detect(&tree.project()).iter().map(|preset| preset.name).collect();
    assert_eq!(names, ["edits", "git", "dev-server", "json", "rust", "npm", "lint"]);
}

#[test]
fn attached_module_and_assigned_tilde_are_judged_in_bypass_mode() {
    let tree = Tree::new();
    let mut rules = Preset::rules(PRESETS);
    rules.deny.push("Bash(pip install:*)".into());
    let judge = tree.judge(rules, Mode::BypassPermissions);
    for (call, expected) in [
        ("python -mpip install a", Ruling::Deny),
        ("python3 -Bmpip install a", Ruling::Deny),
        ("python -mpip list", Ruling::Allow),
        ("dd if=a of=~/.bashrc", Ruling::Ask),
        ("export A=~/.bashrc; echo > $A", Ruling::Ask),
        ("dd if=a of=~/a.img", Ruling::Allow),
    ] {
        assert_eq!(tree.verdict(&judge, call).ruling, expected, "{call}");
    }
}
