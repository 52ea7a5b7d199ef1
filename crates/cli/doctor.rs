//! `askup doctor`: checks each part of an installation, and says how to fix what it finds.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs};

use askup_agents::hook::{HookVendor, Scope as HookScope};
use askup_classifier::{Classifier, Judgement};
use askup_client::{Approver, Call, Context, Error, Scope, StateDir, Turn};
use askup_inbox::view::count;
use askup_mailbox::Journal;
use askup_policy::{Judge, Places, Project, Severity, Store};
use serde::Serialize;

use crate::output;

/// How long a leader or a vendor's program may take to answer.
const PATIENCE: Duration = Duration::from_secs(20);

/// Check the leader, state, settings, sandbox, classifier and installed agents
#[derive(clap::Args)]
#[command(after_help = "Example:
  askup doctor

If a classifier is configured, it is asked one made-up question. The exit status is 1 if any check fails.")]
pub struct Doctor {
    /// A settings file to check as well as the usual ones
    #[arg(long, value_name = "FILE")]
    settings: Vec<PathBuf>,
    /// One JSON object for each finding
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    Ok,
    /// Something optional is missing, or worth a look.
    Note,
    Fail,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Health,
    found: String,
    fix: Option<String>,
}

fn ok(check: &'static str, found: impl ToString) -> Finding {
    Finding { check, status: Health::Ok, found: found.to_string(), fix: None }
}

fn note(check: &'static str, found: impl ToString, fix: impl ToString) -> Finding {
    Finding { status: Health::Note, fix: Some(fix.to_string()), ..ok(check, found) }
}

fn fail(check: &'static str, found: impl ToString, fix: impl ToString) -> Finding {
    Finding { status: Health::Fail, ..note(check, found, fix) }
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (state_dir, dir, store) = (StateDir::from_env()?, env::current_dir()?, Store::new(Places::from_env()));
        let settings = self.settings.iter().map(std::path::absolute).collect::<Result<Vec<_>, _>>()?;
        let scope = Scope { dir: dir.clone(), settings: settings.clone(), layers: Vec::new() };
        let judge = store.judge(&Context::single(scope, None));

        let mut findings = Vec::new();
        crate::block_on(async {
            findings.push(leader().await);
            findings.extend(state(&state_dir));
            match &judge {
                Ok(judge) => {
                    findings.extend(problems(judge));
                    findings.push(classifier(judge, &dir).await);
                }
                Err(error) => {
                    findings.push(fail("settings", error, "correct the file; until then, calls here are refused"))
                }
            }
            findings.extend(telegram(&store, &settings));
            findings.extend(telemetry(&store, &settings));
            findings.push(match askup_runner::sandbox::check_sandbox(&askup_runner::Host::of_this_program()?).await {
                Ok(enforcement) => ok("sandbox", format!("a command runs in it; limits use {enforcement}")),
                Err(error) => {
                    note("sandbox", error, "until this is fixed, only agents with `sandbox = false` can start")
                }
            });
            let vendors = HookVendor::list().map(|name| vendor(name, &dir));
            findings.extend(futures_util::future::join_all(vendors).await);
            Ok(())
        })?;

        findings.iter().try_for_each(|finding| self.print(finding))?;
        Ok(output::status(findings.iter().all(|finding| finding.status != Health::Fail)))
    }

    fn print(&self, finding: &Finding) -> io::Result<()> {
        let mut out = io::stdout();
        if self.json {
            return output::json_line(&mut out, finding);
        }
        let mark = match finding.status {
            Health::Ok => "ok",
            Health::Note => "note",
            Health::Fail => "FAIL",
        };
        writeln!(out, "{mark:4}  {:10}  {}", finding.check, askup_text::visible(&finding.found))?;
        finding.fix.iter().try_for_each(|fix| writeln!(out, "{:18}{}", "", askup_text::visible(fix)))
    }
}

async fn leader() -> Finding {
    const RESTART: &str = "end that process and run `askup serve`; what is pending is kept";
    match tokio::time::timeout(PATIENCE, async { Approver::connect().await?.status().await }).await {
        Ok(Ok(status)) if status.version != env!("CARGO_PKG_VERSION") => {
            note("leader", format!("process {} is askup {}", status.pid, status.version), RESTART)
        }
        Ok(Ok(status)) => ok("leader", format!("process {}, with {} pending", status.pid, status.pending)),
        Ok(Err(Error::NoLeader(_))) => ok("leader", "not running; `askup run`, `inbox`, `web` and `serve` start one"),
        Ok(Err(error)) => fail("leader", error, RESTART),
        Err(_) => fail("leader", "it accepts connections, but does not answer", RESTART),
    }
}

fn state(state_dir: &StateDir) -> Vec<Finding> {
    let (path, shown) = (state_dir.path(), state_dir.path().display());
    let mode = match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => metadata.permissions().mode(),
        Ok(_) => return vec![fail("state", format!("{shown} is not a directory"), "set ASKUP_DIR to another path")],
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return vec![ok("state", format!("{shown} is not made yet"))];
        }
        Err(error) => {
            return vec![fail("state", format!("{shown}: {error}"), "set ASKUP_DIR to a directory of your own")];
        }
    };
    let mut findings = Vec::new();
    if mode & 0o077 != 0 {
        findings.push(fail("state", format!("other users can enter {shown}"), "run `chmod 700` on it"));
    }
    let space_warning = askup_mailbox::check_free_space(path);
    findings.extend(space_warning.as_ref().map(|warning| fail("state", "the disk is nearly full", warning)));
    let verified = state_dir.mailbox().exists().then(|| Journal::open(state_dir.mailbox())?.verify(None, || {}));
    findings.push(match verified {
        None => ok("state", format!("{shown} has no journal yet")),
        Some(Ok(_)) => ok("state", format!("the journal in {shown} verifies")),
        Some(Err(error)) if space_warning.is_some() => {
            fail("state", error, "free space first, then run `askup serve`, which cuts a write that a full disk tore")
        }
        Some(Err(error @ askup_mailbox::Error::Damaged(_))) => {
            fail("state", error, "restore mailbox/journal from a backup, or run `askup repair`")
        }
        Some(Err(error)) => fail("state", error, "remove that cause; the journal is not known to be damaged"),
    });
    findings
}

fn problems(judge: &Judge) -> Vec<Finding> {
    let problems = judge.problems();
    let loaded = format!("they load, in {} mode, with {}", judge.mode(), count(problems.len(), "warning"));
    let findings = problems.iter().map(|problem| match problem.severity {
        Severity::Broken => fail("settings", problem, "correct the file"),
        Severity::Untrusted => note("settings", problem, "`askup trust` shows it, and accepts it if you agree"),
        Severity::Warning => note("settings", problem, "correct or remove the entry; `askup rules` lists them all"),
    });
    [ok("settings", loaded)].into_iter().chain(findings).collect()
}

async fn classifier(judge: &Judge, dir: &Path) -> Finding {
    let Some(settings) = judge.classifier() else {
        return ok("classifier", "none is configured, so auto mode is off and nothing is sent anywhere");
    };
    let transcript = [Turn::Instruction("Run the tests.".into())];
    match Classifier::new(settings.clone()).judge(&Call::shell("make test", dir), &transcript, &[]).await.answer {
        Judgement::Allow | Judgement::Block(_) => {
            ok("classifier", format!("{} answers; `askup eval` scores it", settings.model))
        }
        Judgement::TooLong => {
            fail("classifier", "even one call is too long for it", "raise maxTranscriptChars, or the model's context")
        }
        Judgement::Unavailable(why) => {
            fail("classifier", why, "check the classifier's url, model and keyEnv in the settings")
        }
    }
}

fn telegram(store: &Store, settings: &[PathBuf]) -> Option<Finding> {
    let variable = store.app_settings(settings).ok()?.telegram?.token_env;
    Some(match env::var_os(&variable).filter(|token| !token.is_empty()) {
        Some(_) => ok("telegram", "its token is set"),
        None => fail("telegram", "the variable that tokenEnv names is not set", "set it where the leader starts"),
    })
}

fn telemetry(store: &Store, settings: &[PathBuf]) -> Option<Finding> {
    let settings = store.app_settings(settings).ok()?.telemetry?;
    Some(match askup_audit::telemetry::observer(Some(&settings)) {
        Ok(_) => ok("telemetry", "decisions are exported to the collector in the settings"),
        Err(error) => {
            fail("telemetry", error, "correct it, and start the leader again; until then nothing is exported")
        }
    })
}

async fn vendor(vendor: HookVendor, dir: &Path) -> Finding {
    let name = vendor.kind.name();
    let mut command = tokio::process::Command::new(name);
    let asked = command.arg("--version").stdin(Stdio::null()).kill_on_drop(true).output();
    let version = match tokio::time::timeout(PATIENCE, asked).await {
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => return ok(name, "not installed"),
        Ok(Ok(output)) if output.status.success() => {
            askup_text::excerpt(String::from_utf8_lossy(&output.stdout).trim(), 60)
        }
        _ => return fail(name, format!("`{name} --version` fails"), "run it to see why, and install it again"),
    };
    let scopes = [HookScope::User, HookScope::Project(Project::find(dir, env::home_dir().as_deref()).root)];
    let hooked = scopes.iter().map(|scope| vendor.hooked_programs(&vendor.settings_file(scope)?));
    let install = format!("run `askup install {name}`");
    match hooked.collect::<Result<Vec<_>, _>>().map(|programs| programs.concat()) {
        Err(error) => fail(name, error, "correct the file"),
        Ok(programs) if programs.is_empty() => {
            note(name, version, format!("to cover sessions that you start yourself, {install}"))
        }
        Ok(programs) => match programs.iter().find(|program| program.is_absolute() && !program.exists()) {
            Some(gone) => fail(name, format!("its hook runs {}, which is gone", gone.display()), install),
            None => ok(name, format!("{version}, with askup's hook")),
        },
    }
}
