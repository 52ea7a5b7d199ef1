//! What a variable's name says about it.

/// Whether putting this in a program's environment cannot change what the program runs, reads or writes.
pub fn is_harmless(name: &str, value: Option<&str>) -> bool {
    // A value with a slash could be a path, as for `TZ` or `LANG`.
    let is_word = || value.is_some_and(|value| !value.starts_with(['/', ':']) && !value.contains(".."));
    match name {
        "PAGER" | "GIT_PAGER" | "GH_PAGER" | "MANPAGER" | "AWS_PAGER" => matches!(value, Some("" | "cat")),
        "EDITOR" | "GIT_EDITOR" | "GIT_SEQUENCE_EDITOR" => matches!(value, Some("true" | ":")),
        "GIT_CONFIG_GLOBAL" | "GIT_CONFIG_SYSTEM" => value == Some("/dev/null"),
        "NODE_OPTIONS" => value.is_some_and(|options| options.split_ascii_whitespace().all(is_harmless_node_option)),
        "RUSTFLAGS" | "RUSTDOCFLAGS" => {
            matches!(value, Some("-D warnings" | "-Dwarnings" | "-A warnings" | "-Awarnings"))
        }
        "GOFLAGS" => matches!(value, Some("" | "-mod=mod" | "-mod=vendor" | "-mod=readonly" | "-count=1")),
        "GOWORK" | "GOPROXY" => value == Some("off"),
        "TZ" | "LANG" | "LANGUAGE" | "TERM" => is_word(),
        _ if name.starts_with("LC_") => is_word(),
        _ if value.is_some_and(|value| is_diagnostic_switch(name, value)) => true,
        "PYTHONWARNINGS" => matches!(value, Some("ignore" | "error" | "default" | "always")),
        "PYTHONIOENCODING" => matches!(value, Some("utf-8" | "utf8" | "UTF-8")),
        "PLAYWRIGHT_HTML_OPEN" => value == Some("never"),
        "GOTOOLCHAIN" => value == Some("local"),
        "JAVA_OPTS" | "MAVEN_OPTS" | "GRADLE_OPTS" => value.is_some_and(|options| {
            options
                .split_ascii_whitespace()
                .all(|option| ["-Xmx", "-Xms", "-Xss"].iter().any(|size| option.starts_with(size)))
        }),
        "MAKEFLAGS" => value.and_then(|flags| flags.strip_prefix("-j")).is_some_and(|jobs| jobs.parse::<u32>().is_ok()),
        "MPLBACKEND" | "QT_QPA_PLATFORM" => matches!(value, Some("Agg" | "agg" | "offscreen")),
        "APP_ENV" | "ASPNETCORE_ENVIRONMENT" | "DOTNET_ENVIRONMENT" | "FLASK_ENV" => {
            matches!(value, Some("test" | "testing" | "Test" | "development" | "Development"))
        }
        _ => matches!(
            name,
            "CI" | "DEBUG"
                | "VERBOSE"
                | "LOG_LEVEL"
                | "NO_COLOR"
                | "FORCE_COLOR"
                | "CLICOLOR"
                | "CLICOLOR_FORCE"
                | "COLORTERM"
                | "COLUMNS"
                | "LINES"
                | "LS_COLORS"
                | "LSCOLORS"
                | "GREP_COLOR"
                | "GREP_COLORS"
                | "TIME_STYLE"
                | "BLOCK_SIZE"
                | "BLOCKSIZE"
                | "DO_NOT_TRACK"
                | "SOURCE_DATE_EPOCH"
                | "NODE_ENV"
                | "NODE_NO_WARNINGS"
                | "NEXT_TELEMETRY_DISABLED"
                | "RAILS_ENV"
                | "RACK_ENV"
                | "MIX_ENV"
                | "RUST_LOG"
                | "RUST_BACKTRACE"
                | "RUST_LIB_BACKTRACE"
                | "RUST_TEST_THREADS"
                | "RUST_MIN_STACK"
                | "CARGO_TERM_COLOR"
                | "CARGO_INCREMENTAL"
                | "CARGO_BUILD_JOBS"
                | "GOOS"
                | "GOARCH"
                | "CGO_ENABLED"
                | "GO111MODULE"
                | "GOEXPERIMENT"
                | "GOMAXPROCS"
                | "GOGC"
                | "PYTHONUNBUFFERED"
                | "PYTHONDONTWRITEBYTECODE"
                | "PYTHONHASHSEED"
                | "PYTHONUTF8"
                | "PYTEST_DISABLE_PLUGIN_AUTOLOAD"
                | "OMP_NUM_THREADS"
                | "CUDA_VISIBLE_DEVICES"
                | "GIT_TERMINAL_PROMPT"
                | "GIT_OPTIONAL_LOCKS"
                | "GIT_CONFIG_NOSYSTEM"
                | "GIT_AUTHOR_NAME"
                | "GIT_AUTHOR_EMAIL"
                | "GIT_AUTHOR_DATE"
                | "GIT_COMMITTER_NAME"
                | "GIT_COMMITTER_EMAIL"
                | "GIT_COMMITTER_DATE"
                | "GIT_MERGE_AUTOEDIT"
                | "RUST_TEST_NOCAPTURE"
                | "RUST_LOG_STYLE"
                | "CARGO_NET_OFFLINE"
                | "CARGO_TERM_QUIET"
                | "CARGO_TERM_VERBOSE"
                | "INSTA_UPDATE"
                | "PROPTEST_CASES"
                | "GOTRACEBACK"
                | "GOMEMLIMIT"
                | "PYTHONFAULTHANDLER"
                | "PYTHONDEVMODE"
                | "PYTHONASYNCIODEBUG"
                | "UV_NO_PROGRESS"
                | "UV_NO_SYNC"
                | "UV_FROZEN"
                | "UV_OFFLINE"
                | "TOKENIZERS_PARALLELISM"
                | "NODE_DEBUG"
                | "NODE_DISABLE_COLORS"
                | "DOTNET_NOLOGO"
                | "CTEST_OUTPUT_ON_FAILURE"
                | "CTEST_PARALLEL_LEVEL"
                | "CMAKE_BUILD_PARALLEL_LEVEL"
                | "XDEBUG_MODE"
                | "GH_PROMPT_DISABLED"
                | "GH_NO_UPDATE_NOTIFIER"
        ),
    }
}

/// Whether the variable is named for logging, testing or tuning, and `value` is a number, a switch or a log level.
/// Such a value cannot name a program or a file.
fn is_diagnostic_switch(name: &str, value: &str) -> bool {
    const TOPICS: &[&str] = &[
        "DEBUG",
        "VERBOSE",
        "QUIET",
        "LOG",
        "LOGLEVEL",
        "TRACE",
        "COLOR",
        "COLORS",
        "TELEMETRY",
        "TIMEOUT",
        "SEED",
        "THREADS",
        "JOBS",
        "WORKERS",
        "TEST",
        "TESTS",
        "E2E",
        "HEADLESS",
        "COVERAGE",
        "SNAPSHOT",
        "SNAPSHOTS",
    ];
    // These turn a check off or choose a real service.
    const HAZARDS: &[&str] = &["SKIP", "NO", "DISABLE", "FORCE", "ALLOW", "LIVE", "PROD", "PRODUCTION", "UNSAFE"];
    const VALUES: &[&str] = &["true", "false", "on", "off", "trace", "debug", "info", "warn", "warning", "error"];
    let has_word = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
    (value.parse::<u32>().is_ok() || VALUES.iter().any(|known| value.eq_ignore_ascii_case(known)))
        && (has_word(TOPICS) || name == "PORT")
        && !has_word(HAZARDS)
        && !is_sensitive(name)
}

fn is_harmless_node_option(option: &str) -> bool {
    option.starts_with("--max-old-space-size=")
        || matches!(option, "--no-warnings" | "--no-deprecation" | "--enable-source-maps" | "--experimental-vm-modules")
}

/// Whether the variable changes how the shell itself expands words or finds directories.
pub fn steers_expansion(name: &str) -> bool {
    matches!(
        name,
        "HOME" | "PWD" | "OLDPWD" | "IFS" | "CDPATH" | "GLOBIGNORE" | "DIRSTACK" | "POSIXLY_CORRECT" | "cdpath"
    )
}

/// Whether setting the variable, even without `export`, can change later commands: the shell uses it, or it is
/// likely to be exported already.
pub fn is_sensitive(name: &str) -> bool {
    const STARTS: &[&str] = &[
        "BASH", "ZSH", "LD_", "DYLD_", "GIT_", "GH_", "SSH_", "XDG_", "LC_", "NODE_", "NPM_", "npm_", "PYTHON", "PIP_",
        "UV_", "CARGO_", "RUST", "PERL", "RUBY", "GEM_", "BUNDLE_", "JAVA_", "DOCKER_", "KUBE", "AWS_", "LESS", "HIST",
        "PROMPT", "COMP_", "ASKUP_", "CLAUDE_", "RIPGREP_", "SSL_", "CURL_", "EPOCH", "SUDO_", "CONDA_", "MISE_",
    ];
    const ENDS: &[&str] =
        &["_PROXY", "_proxy", "_HOME", "_OPTIONS", "_OPTS", "FLAGS", "PAGER", "ASKPASS", "_CONFIG_PATH"];
    steers_expansion(name)
        || crate::programs::is_run_by_programs(name)
        || STARTS.iter().any(|start| name.starts_with(start))
        || ENDS.iter().any(|end| name.ends_with(end))
        || (name.ends_with("PATH") && !name.ends_with("_PATH"))
        || matches!(
            name,
            "_" | "ENV"
                | "SHELL"
                | "SHELLOPTS"
                | "PS0"
                | "PS1"
                | "PS2"
                | "PS3"
                | "PS4"
                | "RANDOM"
                | "SRANDOM"
                | "SECONDS"
                | "LINENO"
                | "OPTIND"
                | "UID"
                | "EUID"
                | "PPID"
                | "GROUPS"
                | "FUNCNAME"
                | "PIPESTATUS"
                | "MAILCHECK"
                | "EXECIGNORE"
                | "TMPDIR"
                | "TZ"
                | "LANG"
                | "TERM"
                | "EDITOR"
                | "VISUAL"
                | "BROWSER"
                | "CC"
                | "CXX"
                | "GOROOT"
                | "GOBIN"
                | "GOPROXY"
                | "GOENV"
                | "GOTOOLCHAIN"
                | "VIRTUAL_ENV"
                | "ZDOTDIR"
                | "NULLCMD"
                | "READNULLCMD"
                | "LIBRARY_PATH"
                | "path"
                | "fpath"
                | "manpath"
                | "module_path"
        )
}

/// Whether a variable or option of this name usually holds a secret.
pub fn names_secret(name: &str) -> bool {
    const ANYWHERE: &[&str] =
        &["TOKEN", "SECRET", "PASSW", "PASSPHRASE", "CREDENTIAL", "APIKEY", "PRIVATE", "WEBHOOK", "COOKIE"];
    const WORDS: &[&str] =
        &["KEY", "KEYS", "PASS", "PAT", "AUTH", "AUTHORIZATION", "BEARER", "CREDS", "DSN", "JWT", "SALT", "CONNECTION"];
    let name = name.to_ascii_uppercase();
    ANYWHERE.iter().any(|part| name.contains(part))
        || name.split(['_', '-']).any(|word| WORDS.contains(&word))
        || name.ends_with("_PWD")
}

/// Whether the environment's value for this variable may be a secret. An address can hold a password.
pub fn may_hold_secret(name: &str) -> bool {
    names_secret(name) || ["_URL", "_URI", "_PROXY", "_proxy"].iter().any(|end| name.ends_with(end))
}
