//! The home directory of a sandbox: private writable directories, warm caches, and configuration without credentials.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::table::{Mount, MountTable};
use crate::{Storage, Variables};

/// Base directories, as the variable that overrides each and its default. Each starts empty and is writable.
const BASE_DIRECTORIES: [(&str, &str); 8] = [
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
    ("CARGO_HOME", ".cargo"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("npm_config_cache", ".npm"),
];

/// Other directories that start empty and are writable.
const PRIVATE_DIRECTORIES: &str = ".m2 .nuget .pki .yarn";

/// Caches that start with the host's content. `A|B` is the first that resolves, and `$NAME` is a variable.
const CACHES: &str = "$CARGO_HOME/registry $CARGO_HOME/git $npm_config_cache/_cacache $npm_config_cache/_npx \
    $PNPM_HOME/store|$XDG_DATA_HOME/pnpm/store $XDG_CACHE_HOME/pnpm $YARN_CACHE_FOLDER|$XDG_CACHE_HOME/yarn \
    .yarn/berry/cache .bun/install/cache $COREPACK_HOME|$XDG_CACHE_HOME/node/corepack $XDG_CACHE_HOME/node-gyp \
    $XDG_CACHE_HOME/ms-playwright $PIP_CACHE_DIR|$XDG_CACHE_HOME/pip $UV_CACHE_DIR|$XDG_CACHE_HOME/uv \
    $XDG_DATA_HOME/uv/python $XDG_CACHE_HOME/pypoetry $PRE_COMMIT_HOME|$XDG_CACHE_HOME/pre-commit \
    $GOMODCACHE|$GOPATH/pkg/mod $GOCACHE|$XDG_CACHE_HOME/go-build .m2/repository .m2/wrapper $GRADLE_USER_HOME/caches \
    $GRADLE_USER_HOME/wrapper .nuget/packages $XDG_CACHE_HOME/composer $CCACHE_DIR|$XDG_CACHE_HOME/ccache \
    $SCCACHE_DIR|$XDG_CACHE_HOME/sccache $CARGO_TARGET_DIR";

/// Configuration files, which are copied without the lines that hold credentials or name the host's proxy.
const CONFIGURATION_FILES: &str = "$NPM_CONFIG_USERCONFIG|$npm_config_userconfig|.npmrc .yarnrc .yarnrc.yml \
    .bunfig.toml $XDG_CONFIG_HOME/pnpm/rc $XDG_CONFIG_HOME/pnpm/config.yaml $PIP_CONFIG_FILE \
    $XDG_CONFIG_HOME/pip/pip.conf .pip/pip.conf $UV_CONFIG_FILE|$XDG_CONFIG_HOME/uv/uv.toml $CARGO_HOME/config.toml \
    $CARGO_HOME/config $XDG_CONFIG_HOME/go/env .gemrc .condarc $GIT_CONFIG_GLOBAL|.gitconfig \
    $XDG_CONFIG_HOME/git/config";

/// Parts of the keys whose lines are removed from a configuration file.
const REMOVED_KEYS: [&str; 8] =
    ["_auth", "authtoken", "authident", "password", "extraheader", "gpgsign", "signingkey", "cookiefile"];
/// Parts of the keys whose values name certificates.
const CERTIFICATE_KEYS: [&str; 4] = ["cafile", "cainfo", "capath", "cert"];

pub(super) struct HomeLayout<'a> {
    pub home: PathBuf,
    pub variables: &'a Variables,
    pub storage: &'a Storage,
}

impl HomeLayout<'_> {
    /// Returns the path that an entry of one of the lists above stands for.
    fn expand_entry(&self, entry: &str) -> Option<PathBuf> {
        entry.split('|').find_map(|alternative| {
            let Some(reference) = alternative.strip_prefix('$') else { return Some(self.home.join(alternative)) };
            let (name, suffix) = reference.split_once('/').unwrap_or((reference, ""));
            let default = BASE_DIRECTORIES.iter().find(|base| base.0 == name).map(|base| self.home.join(base.1));
            Some(self.variables.get_path(name).or(default)?.join(suffix))
        })
    }

    /// Returns the real path of `entry`, unless it is in a working directory or cannot be a mount point.
    fn find_destination(&self, table: &mut MountTable, entry: &str) -> Option<PathBuf> {
        let path = table.copy_symlinks(&self.expand_entry(entry)?)?;
        let is_fixed = table.is_host_path(&path) && (table.is_writable(&path) || !path.exists());
        (!is_fixed && !self.home.starts_with(&path)).then_some(path)
    }

    /// pnpm would otherwise put its store in the project, because the default one is on another mount.
    pub fn find_pnpm_store(&self) -> Option<PathBuf> {
        self.expand_entry("$PNPM_HOME/store|$XDG_DATA_HOME/pnpm/store")
    }

    pub fn add_mounts(&self, table: &mut MountTable) -> io::Result<()> {
        let bases = BASE_DIRECTORIES.map(|(name, _)| format!("${name}"));
        for (index, entry) in bases.iter().map(String::as_str).chain(PRIVATE_DIRECTORIES.split(' ')).enumerate() {
            if let Some(path) = self.find_destination(table, entry).filter(|path| !table.is_host_path(path)) {
                table.insert(path, Mount::bind(self.storage.create_directory(format!("home/{index}"))?, true));
            }
        }
        table.show(&self.expand_entry("$CARGO_HOME/bin").unwrap_or_default());
        for (index, entry) in CACHES.split(' ').enumerate() {
            let Some(path) = self.find_destination(table, entry) else { continue };
            if path.is_dir() {
                let storage = self.storage.create_directory(format!("caches/{index}"))?;
                table.insert(&path, Mount::Overlay { lower: path.clone(), storage });
            } else if !table.is_writable(&path) {
                table.insert(&path, Mount::bind(self.storage.create_directory(format!("caches/{index}"))?, true));
            }
        }
        for (index, entry) in CONFIGURATION_FILES.split(' ').enumerate() {
            let Some(path) = self.find_destination(table, entry).filter(|path| path.is_file()) else { continue };
            let Ok(text) = fs::read_to_string(&path) else { continue };
            if !table.is_host_path(&path) {
                list_certificate_paths(&text).for_each(|certificate| table.show(certificate));
                self.add_file(table, &path, &format!("configuration-{index}"), &remove_credentials(&text))?;
            }
        }
        self.add_profile(table)
    }

    /// A login shell resets `PATH` in `/etc/profile`, and the person's own profile is hidden.
    fn add_profile(&self, table: &mut MountTable) -> io::Result<()> {
        let (profile, search_path) = (self.home.join(".profile"), self.variables.build_sandbox_path());
        if table.is_host_path(&profile) {
            return Ok(());
        }
        let search_path = search_path.to_string_lossy();
        let quoted = shlex::try_quote(&search_path).map_err(io::Error::other)?;
        self.add_file(table, &profile, "profile", &format!("export PATH={quoted}:\"$PATH\"\n"))
    }

    fn add_file(&self, table: &mut MountTable, destination: &Path, name: &str, content: &str) -> io::Result<()> {
        let source = self.storage.path().join(name);
        fs::write(&source, content)?;
        table.insert(destination, Mount::bind(source, false));
        Ok(())
    }
}

/// Returns the lower-case key and the value of a line in INI, TOML or YAML syntax.
fn split_setting(line: &str) -> Option<(String, &str)> {
    let (key, value) = line.split_once('=').or_else(|| line.trim().split_once([':', ' ']))?;
    Some((key.trim().to_ascii_lowercase(), value.trim().trim_matches(['"', '\''])))
}

fn list_certificate_paths(text: &str) -> impl Iterator<Item = &Path> {
    let settings = text.lines().filter_map(split_setting);
    let certificates = settings.filter(|(key, _)| CERTIFICATE_KEYS.iter().any(|name| key.ends_with(name)));
    let authorities = certificates.filter(|(key, _)| !key.contains("client") && key != "sslcert");
    authorities.map(|(_, value)| Path::new(value)).filter(|path| path.is_absolute() && path.parent().is_some())
}

fn remove_credentials(text: &str) -> String {
    let filter_line = |line: &str| {
        let key = split_setting(line).map(|(key, _)| key).unwrap_or_default();
        let is_proxy = key.ends_with("proxy") && key != "goproxy";
        if is_proxy || key.ends_with("token") || REMOVED_KEYS.iter().any(|name| key.contains(name)) {
            return None;
        }
        // The registry's address stays, without its user information.
        let line = match line.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.split_once('@')?))) {
            Some((scheme, (login, address))) if scheme.contains("http") && !login.contains('/') => {
                format!("{scheme}://{address}")
            }
            _ => line.to_owned(),
        };
        (!askup_text::holds_secret(&line)).then(|| line + "\n")
    };
    text.lines().filter_map(filter_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn configuration_keeps_registries_and_loses_credentials() {
        let text = "registry=https://npm.test/\n//npm.test/:_authToken=abc\nhttps-proxy=http://proxy.test:8080\n\
                    [global]\nindex-url = https://user:pass@pypi.test/simple\ntoken = \"abc\"\ncafile=/certs/ca.pem\n";
        let expected =
            "registry=https://npm.test/\n[global]\nindex-url = https://pypi.test/simple\ncafile=/certs/ca.pem\n";
        assert_eq!(remove_credentials(text), expected);
        assert_eq!(list_certificate_paths(text).collect::<Vec<_>>(), [Path::new("/certs/ca.pem")]);
    }
}
