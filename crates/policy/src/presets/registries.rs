//! `Network` rules for the registries that the user's package managers report.
//!
//! Every query runs in the home directory. A project's own configuration could name any host, and could run code.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use askup_os::bounded_read;
use url::Url;

use super::Preset;

const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPORT_BYTES: u64 = 1 << 20;

/// Keeps a query from downloading a package manager, writing a log or wrapping its lines.
const QUERY_ENVIRONMENT: [(&str, &str); 6] = [
    ("COREPACK_ENABLE_NETWORK", "0"),
    ("GOTOOLCHAIN", "local"),
    ("npm_config_logs_max", "0"),
    ("npm_config_update_notifier", "false"),
    ("COLUMNS", "10000"),
    ("NO_COLOR", "1"),
];

/// Returns one rule for each registry of the package managers that `presets` are for. One that is not installed, or
/// does not answer within [`QUERY_TIMEOUT`], adds none.
pub fn find_registry_rules(presets: &[&Preset], home: &Path) -> Vec<String> {
    let managers: BTreeSet<_> = presets.iter().flat_map(|preset| get_package_managers(preset.name)).collect();
    let reports: Vec<_> = thread::scope(|scope| {
        let queries: Vec<_> = managers.iter().map(|manager| scope.spawn(|| read_report(manager, home))).collect();
        queries.into_iter().filter_map(|query| query.join().ok().flatten()).collect()
    });
    let addresses: BTreeSet<_> = reports.iter().flat_map(|report| parse_addresses(report)).collect();
    addresses.into_iter().map(|address| format!("Network({address})")).collect()
}

fn get_package_managers(preset: &str) -> &'static [&'static str] {
    match preset {
        "rust" => &["cargo"],
        "go" => &["go"],
        "npm" | "bun" => &["npm"],
        "pnpm" => &["pnpm"],
        "yarn" => &["yarn", "yarn-berry"],
        "python" | "poetry" => &["pip", "pip-extra"],
        "uv" => &["uv"],
        "ruby" => &["gem"],
        "php" => &["composer"],
        "elixir" => &["hex"],
        "dotnet" => &["nuget"],
        "maven" => &["maven"],
        _ => &[],
    }
}

/// Returns text in which every URL is one of `manager`'s registries.
fn read_report(manager: &str, home: &Path) -> Option<String> {
    let query = |command: &str| run_query(command, home);
    let select_lines = |text: String, marker: &str| -> String {
        text.split_inclusive('\n').filter(|line| line.contains(marker) && !line.trim_start().starts_with('#')).collect()
    };
    match manager {
        "npm" | "pnpm" | "yarn" => query(&format!("{manager} config get registry")),
        "yarn-berry" => query("yarn config get npmRegistryServer"),
        // pip shows the index in force as the option's default.
        "pip" => Some(select_lines(query("pip download --help")?, "-i, --index-url")),
        "pip-extra" => Some(select_lines(query("pip config list")?, "extra-index-url")),
        "uv" => {
            let directory = env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
            let variables = ["UV_DEFAULT_INDEX", "UV_INDEX_URL"].into_iter().find_map(|name| env::var(name).ok());
            let configured = variables
                .or_else(|| Some(select_lines(read_file(&directory.join("uv/uv.toml"))?, "url")))
                .filter(|text| text.contains("://"));
            configured.or_else(|| Some(select_lines(query("uv pip install --help")?, "by default: <")))
        }
        "go" => {
            let report = query("go env GOPROXY GOSUMDB")?;
            let (proxies, checksums) = report.split_once('\n')?;
            // `GOSUMDB` is `HOST[+KEY] [URL]`, or `off`.
            let database = checksums.split(['+', ' ', '\n']).next().filter(|host| host.contains('.'));
            Some(format!("{proxies} {}", database.map(|host| format!("https://{host}")).unwrap_or_default()))
        }
        "cargo" => {
            let cargo_home = env::var_os("CARGO_HOME").map_or(home.join(".cargo"), PathBuf::from);
            let config = read_file(&cargo_home.join("config.toml")).unwrap_or_default();
            Some(
                [
                    select_lines(config.clone(), "registry ="),
                    select_lines(config, "index ="),
                    read_cargo_cache(&cargo_home),
                ]
                .concat(),
            )
        }
        "gem" => query("gem sources --list"),
        "composer" => Some(select_lines(query("composer config --global --list")?, "[repositories.")),
        "hex" => query("mix hex.repo list"),
        "nuget" => query("dotnet nuget list source --format short"),
        "maven" => Some(select_lines(read_file(&home.join(".m2/settings.xml"))?, "<url>")),
        _ => None,
    }
}

/// Stable cargo has no command that prints its registry. Its cache has a directory `HOST-HASH` for each sparse index
/// that it has used, whose `config.json` has the download URL.
fn read_cargo_cache(cargo_home: &Path) -> String {
    let describe_index = |entry: fs::DirEntry| {
        let config: serde_json::Value = serde_json::from_str(&read_file(&entry.path().join("config.json"))?).ok()?;
        let name = entry.file_name().into_string().ok()?;
        let (host, download_url) = (name.rsplit_once('-')?.0, config["dl"].as_str()?);
        // The directory's name has no port, so the download URL is the better source for its own host.
        let is_same_host = Url::parse(download_url).is_ok_and(|url| url.host_str() == Some(host));
        Some(if is_same_host { format!("{download_url}\n") } else { format!("https://{host} {download_url}\n") })
    };
    fs::read_dir(cargo_home.join("registry/index")).into_iter().flatten().flatten().filter_map(describe_index).collect()
}

fn read_file(path: &Path) -> Option<String> {
    bounded_read::read_to_string(path, MAX_REPORT_BYTES).ok()
}

fn run_query(command_line: &str, home: &Path) -> Option<String> {
    let mut words = command_line.split(' ');
    let mut command = Command::new(words.next()?);
    command.args(words).current_dir(home).envs(QUERY_ENVIRONMENT);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let mut stdout = child.stdout.take()?.take(MAX_REPORT_BYTES);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut report = String::new();
        sender.send(stdout.read_to_string(&mut report).map(|_| report))
    });
    let report = receiver.recv_timeout(QUERY_TIMEOUT);
    // Killing a child that has exited does nothing, and waiting reaps it.
    let _ = child.kill();
    child.wait().ok()?;
    report.ok()?.ok()
}

/// Returns `HOST`, or `HOST:PORT` for a port other than the scheme's, for each HTTP URL in `report`.
fn parse_addresses(report: &str) -> impl Iterator<Item = String> {
    let words = report.split(|character: char| character.is_whitespace() || "\"',|<>()".contains(character));
    words.filter_map(|word| {
        let url =
            Url::parse(&word[word.find("http")?..]).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let host = url.host_str().filter(|host| !host.contains(['*', '{', '$']))?;
        Some(url.port().map_or(host.to_owned(), |port| format!("{host}:{port}")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_keep_only_the_host_and_port() {
        let report = "registry = \"sparse+https://me:pw@A.test/index/\"\nhttp://b.test:8080|https://c.test,direct (default https://d.test/simple). undefined";
        assert_eq!(parse_addresses(report).collect::<Vec<_>>(), ["a.test", "b.test:8080", "c.test", "d.test"]);
    }
}
