use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{Error, Options, Program, files};

/// Tools that never ask. These come before the user's arguments, which can switch one on again.
const UNSEEN_TOOLS: &[&str] = &[
    "web_search=\"disabled\"",
    "features.apps=false",
    "features.browser_use=false",
    "features.computer_use=false",
    "features.image_generation=false",
    "features.plugins=false",
    "features.skill_mcp_dependency_install=false",
    "features.view_image=false",
];

/// Starlark that turns each allow rule into a prompt, and keeps the others.
const ASKING_RULE: &str = r#"def asking_rule(pattern, decision = "allow", **more):
    prefix_rule(pattern = pattern, decision = "prompt" if decision == "allow" else decision, **more)
"#;

pub fn build_program(options: &Options) -> Result<Program, Error> {
    // A trusted project's own configuration could start programs and approve calls. Trust can come from any ancestor.
    let real_dir = options.dir.canonicalize().unwrap_or_else(|_| options.dir.clone());
    let dirs = BTreeSet::from_iter(options.dir.ancestors().chain(real_dir.ancestors()));
    let untrusted = dirs.iter().map(|dir| format!("{}={{trust_level=\"untrusted\"}}", json!(dir.to_string_lossy())));
    let projects = format!("projects={{{}}}", Vec::from_iter(untrusted).join(","));
    let settings = UNSEEN_TOOLS.iter().copied().chain([projects.as_str()]).flat_map(|setting| ["-c", setting]);
    let mut program =
        options.base_program("codex", ["app-server"].into_iter().chain(settings).map(String::from).collect());
    // Its log goes to a file, and would have escape codes in it.
    program.set("NO_COLOR", "1");
    let home = options.variable("CODEX_HOME").or_else(|| Some(options.variable("HOME")?.join(".codex")));
    if let Some(home) = home
        && has_own_rules(&home)?
    {
        program.set("CODEX_HOME", &mirror(&home, options)?.to_string_lossy());
    }
    Ok(program)
}

/// Whether Codex would find rules in this home by which it runs commands without asking.
pub fn has_own_rules(home: &Path) -> Result<bool, Error> {
    Ok(rule_files(home)?.iter().any(|(_, text)| text.strip_prefix(ASKING_RULE).unwrap_or(text).contains("prefix_rule")))
}

/// Codex cannot be told to ignore its rules, so it gets a home of links to the user's, in which only the rules differ.
fn mirror(home: &Path, options: &Options) -> Result<PathBuf, Error> {
    let rules = rule_files(home)?;
    let version = BuildHasherDefault::<DefaultHasher>::default().hash_one((home, &rules));
    let mirror = files::vendor_dir(options, &format!("codex-{version:016x}"))?;
    // Made here, it would hide the agent's history from `codex resume`.
    fs::create_dir_all(home.join("sessions")).map_err(Error::file("write to", home))?;
    for path in entries(home)? {
        let Some(name) = path.file_name().filter(|name| *name != "rules") else { continue };
        match std::os::unix::fs::symlink(&path, mirror.join(name)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(Error::file("link to", &path)(error)),
            _ => {}
        }
    }
    for (number, (_, text)) in rules.iter().enumerate() {
        let text = ASKING_RULE.to_owned() + &text.replace("prefix_rule", "asking_rule");
        files::replace(&mirror.join(format!("rules/{number}.rules")), &text)?;
    }
    Ok(mirror)
}

fn rule_files(home: &Path) -> Result<Vec<(PathBuf, String)>, Error> {
    let mut paths = entries(&home.join("rules"))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "rules"));
    paths.sort();
    let read = |path: PathBuf| {
        let text = fs::read_to_string(&path).map_err(Error::file("read", &path))?;
        Ok((path, text))
    };
    paths.into_iter().map(read).collect()
}

fn entries(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    match fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed.map_err(Error::file("list", dir)),
    }
}
