//! Finds the paths outside the system directories that programs need in order to run.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::SYSTEM_DIRECTORIES;
use crate::Variables;

/// Variables that name a toolchain, certificates or local packages.
const TOOLCHAIN_VARIABLES: &str = "RUSTUP_HOME VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT UV_PYTHON_INSTALL_DIR NVM_DIR \
    VOLTA_HOME PNPM_HOME BUN_INSTALL GOROOT JAVA_HOME DOTNET_ROOT GEM_HOME RBENV_ROOT ASDF_DATA_DIR MISE_DATA_DIR \
    HOMEBREW_PREFIX SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT \
    GIT_SSL_CAINFO CARGO_HTTP_CAINFO npm_config_cafile PIP_FIND_LINKS PLAYWRIGHT_BROWSERS_PATH";

/// Their default locations in the home directory.
const HOME_TOOLCHAINS: &str = ".rustup .pyenv .nvm .volta .bun .deno .rbenv .asdf .sdkman .ghcup .opam .dotnet \
    .nix-profile .local/lib .local/pipx .local/share/uv/tools .local/share/pipx .local/share/mise .local/share/fnm \
    .local/share/virtualenvs .config/git/ignore .config/git/attributes .tool-versions";

/// The entries of `PREFIX` that a program in `PREFIX/bin` may need.
const PREFIX_ENTRIES: [&str; 6] = ["lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// Returns the existing toolchain paths. Symbolic links in `writable` are not followed, since an agent controls them.
pub fn find_toolchains(variables: &Variables, writable: &[PathBuf]) -> Vec<PathBuf> {
    let home = variables.get_path("HOME");
    let is_trusted = |path: &PathBuf| !writable.iter().any(|directory| path.starts_with(directory));
    let mut paths: BTreeSet<PathBuf> =
        TOOLCHAIN_VARIABLES.split(' ').filter_map(|name| variables.get_path(name)).collect();
    paths.extend(home.iter().flat_map(|home| HOME_TOOLCHAINS.split(' ').map(|name| home.join(name))));

    let search_path = std::env::split_paths(variables.get("PATH").unwrap_or_default());
    let mut directories: BTreeSet<PathBuf> = search_path.filter(|path| path.is_absolute()).filter(is_trusted).collect();
    // The distribution's own directories are large, and link only to system paths.
    let is_local =
        |path: &&PathBuf| !["/usr/bin", "/usr/sbin", "/bin", "/sbin"].map(Path::new).contains(&path.as_path());
    let scanned =
        directories.iter().filter(is_local).filter(|path| path.canonicalize().is_ok_and(|real| is_trusted(&real)));
    let entries = scanned.flat_map(fs::read_dir).flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path());
    for link in links.collect::<Vec<_>>() {
        let Some(program) = link.canonicalize().ok().filter(|program| program.is_file()) else { continue };
        directories.extend(program.parent().filter(|parent| parent.ends_with("bin")).map(Path::to_owned));
        paths.extend(
            program.ancestors().filter(|ancestor| ancestor.ends_with("node_modules")).last().map(Path::to_owned),
        );
        paths.insert(link);
    }
    for directory in directories {
        // `~/.local/share` holds application data, including keyrings.
        match directory.parent().filter(|prefix| !prefix.ends_with(".local")) {
            Some(prefix) if directory.ends_with("bin") => paths.extend(PREFIX_ENTRIES.map(|name| prefix.join(name))),
            Some(parent) if directory.ends_with("shims") || directory.ends_with(".bin") => {
                paths.extend([parent.into()])
            }
            _ => {}
        }
        paths.insert(directory);
    }
    let is_too_wide =
        |path: &Path| path == Path::new("/tmp") || home.as_ref().is_some_and(|home| home.starts_with(path));
    let is_system = |path: &Path| SYSTEM_DIRECTORIES.iter().any(|system| path.starts_with(system));
    let is_needed = |path: &PathBuf| {
        path.canonicalize().is_ok_and(|real| !is_too_wide(&real) && !(is_system(path) && is_system(&real)))
    };
    paths.into_iter().filter(is_trusted).filter(is_needed).collect()
}
