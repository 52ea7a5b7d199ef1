//! A starting swarm file, with the commands that set up and verify this project.

use std::path::Path;

use askup_os::bounded_read;

const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// A toolchain's marker file, its `setup` command (empty if it needs none), and its `verify` command.
type Toolchain = (&'static str, &'static str, &'static str);

/// One list for each ecosystem, in which the first marker that exists decides.
const ECOSYSTEMS: &[&[Toolchain]] = &[
    &[("Cargo.toml", "", "cargo test")],
    &[("go.mod", "go mod download", "go test ./...")],
    &[
        ("pnpm-lock.yaml", "pnpm install --frozen-lockfile", "pnpm test"),
        (".yarnrc.yml", "yarn install --immutable", "yarn test"),
        ("yarn.lock", "yarn install --frozen-lockfile", "yarn test"),
        ("bun.lock", "bun install --frozen-lockfile", "bun run test"),
        ("bun.lockb", "bun install --frozen-lockfile", "bun run test"),
        ("package-lock.json", "npm ci", "npm test"),
        ("package.json", "npm install --no-package-lock", "npm test"),
    ],
    &[("deno.json", "deno install", "deno test")],
    &[
        ("uv.lock", "uv sync --frozen", "uv run pytest"),
        ("poetry.lock", "poetry install", "poetry run pytest"),
        (
            "requirements.txt",
            "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt pytest",
            ".venv/bin/python -m pytest",
        ),
        ("pyproject.toml", "python3 -m venv .venv && .venv/bin/pip install -e . pytest", ".venv/bin/python -m pytest"),
    ],
    &[("mix.exs", "mix deps.get", "mix test")],
    &[
        (".rspec", "bundle install", "bundle exec rspec"),
        ("bin/rails", "bundle install", "bin/rails test"),
        ("Gemfile", "bundle install", "bundle exec rake test"),
    ],
    &[
        ("gradlew", "", "./gradlew test"),
        ("mvnw", "", "./mvnw -B test"),
        ("pom.xml", "", "mvn -B test"),
        ("build.gradle*", "", "gradle test"),
    ],
    &[("*.sln*", "dotnet restore", "dotnet test"), ("*.csproj", "dotnet restore", "dotnet test")],
    &[("composer.json", "composer install", "vendor/bin/phpunit")],
    &[("CMakeLists.txt", "cmake -B build", "cmake --build build && ctest --test-dir build")],
];

/// A task runner's file, the start of the line that defines `test` in it, and the command that runs that target.
const TASK_RUNNERS: [(&str, &str, &str); 3] = [
    ("justfile", "test:", "just test"),
    ("Makefile", "test:", "make test"),
    ("mise.toml", "[tasks.test]", "mise run test"),
];

/// Returns the text of a swarm file for the project at `root`.
pub fn generate_swarm_file(root: &Path) -> String {
    let read = |name: &str| bounded_read::read_to_string(&root.join(name), MAX_MANIFEST_BYTES).unwrap_or_default();
    let entries = std::fs::read_dir(root).into_iter().flatten().flatten();
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let exists = |marker: &str| {
        root.join(marker).exists() || names.iter().any(|name| crate::wildcard::matches_name(marker, name))
    };
    let toolchains: Vec<_> =
        ECOSYSTEMS.iter().filter_map(|ecosystem| ecosystem.iter().find(|(marker, ..)| exists(marker))).collect();

    // `npm init` writes a test script that always fails.
    let manifest: serde_json::Value =
        serde_json::from_str(read("package.json").trim_start_matches('\u{feff}')).unwrap_or_default();
    let has_test_script =
        manifest["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified"));
    let runs_test_script = |command: &str| matches!(command.split(' ').next(), Some("npm" | "pnpm" | "yarn" | "bun"));
    // A project's own `test` target knows better than the toolchain's default.
    let task = TASK_RUNNERS.iter().find(|(file, start, _)| read(file).lines().any(|line| line.starts_with(start)));
    let verify: Vec<_> = match task {
        Some((.., command)) => vec![*command],
        None => toolchains
            .iter()
            .map(|(.., verify)| *verify)
            .filter(|verify| has_test_script || !runs_test_script(verify))
            .collect(),
    };
    let setup: Vec<_> = toolchains.iter().map(|(_, setup, _)| *setup).filter(|setup| !setup.is_empty()).collect();
    let format_key = |key: &str, commands: &[&str], purpose: &str| match commands {
        [] => format!("# {purpose}\n# {key} = \"\""),
        _ => format!("# {purpose}\n{key} = \"{}\"", commands.join(" && ")),
    };
    format!(
        "[defaults]\nkind = \"claude\"\nworktree = true\n{}\n{}\n\n[[agent]]\nname = \"tests\"\n\
         prompt = \"Find a function that has no test, add one, and commit it.\"\n",
        format_key("setup", &setup, "Runs in each new worktree, before its agent."),
        format_key("verify", &verify, "Must pass before a branch is merged."),
    )
}
