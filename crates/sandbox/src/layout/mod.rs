//! Turns a specification into mounts.
//!
//! A sandbox starts empty, and gets the system, the toolchains and the project. So another project's secrets, and the
//! sockets of a desktop or a container engine, are hidden without being searched for.

mod home;
mod table;
mod toolchains;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::path::{Path, PathBuf};

use self::home::HomeLayout;
pub(crate) use self::table::{Mount, MountTable, resolve_path};
pub use self::toolchains::find_toolchains;
use crate::error::IoContext;
use crate::{ReservedPath, SandboxSpec, Storage, VendorSpec, paths};

pub(crate) const SYSTEM_DIRECTORIES: [&str; 13] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys", "/nix", "/gnu", "/snap"];

/// The home directory, and the directories in it where programs save a login beside other files. Parents come first.
const LOGIN_DIRECTORIES: [&str; 8] = ["", ".cargo", ".codex", ".config", ".config/gh", ".docker", ".gem", ".gemini"];

pub(crate) const SOCKET_NAME: &str = "server";
pub(crate) const LINK_DIRECTORY_NAME: &str = "links";
pub(crate) const SHIM_DIRECTORY_NAME: &str = "shims";

#[derive(Default)]
pub(crate) struct Layout {
    /// What the vendor's program sees.
    pub outer: MountTable,
    /// Mounted over `outer` for commands. Its sources are paths in `outer`.
    pub inner: MountTable,
    pub reserved: Vec<ReservedPath>,
    /// The paths in `inner` that the vendor's file tools may use.
    pub tool_paths: Vec<PathBuf>,
    pub pnpm_store: Option<PathBuf>,
    /// The real paths of the host's directories that may contain an agent's symbolic links.
    pub untrusted: BTreeSet<PathBuf>,
    /// Whether the vendor's program follows the symbolic links at and below a mount point.
    pub link_following: BTreeMap<PathBuf, bool>,
    /// Links of `outer` that must be mount points, because their directory's mount follows no link.
    pub pinned_links: Vec<PathBuf>,
}

impl Layout {
    pub fn build(spec: &SandboxSpec, storage: &Storage, bubblewrap: &Path) -> io::Result<Self> {
        let mut layout = Self::default();
        let table = &mut layout.outer;
        SYSTEM_DIRECTORIES.into_iter().for_each(|directory| table.insert(directory, Mount::System));
        table.insert("/tmp", Mount::bind(storage.create_directory("tmp")?, true));
        for directory in &spec.writable {
            if Path::new(paths::HELPER).starts_with(directory) {
                return Err(io::Error::other(format!("{} cannot be a working directory", directory.display())));
            }
            table.insert(directory, Mount::bind(directory, true));
        }
        let readable = spec.readable.iter().chain(&spec.untrusted).chain([&spec.helper_program]);
        readable.filter(|path| path.parent().is_some()).for_each(|path| table.show(path));
        let untrusted = spec.untrusted.iter().chain(&spec.writable).flat_map(|path| path.canonicalize());
        layout.untrusted = untrusted.filter(|path| path.is_dir() && path.parent().is_some()).collect();
        for directory in &layout.untrusted {
            if !table.is_writable(directory) {
                table.insert(directory, Mount::bind(directory, false));
            }
        }
        if let Some(home) = spec.variables.get_path("HOME").and_then(|home| table.copy_symlinks(&home)) {
            LOGIN_DIRECTORIES.iter().for_each(|name| table.snapshot(home.join(name).components().as_path()));
            if table.is_writable(&home) && !table.is_host_path(&home) && home != Path::new("/tmp") {
                table.insert(&home, Mount::Empty);
            }
            let home = HomeLayout { home, variables: &spec.variables, storage };
            home.add_mounts(table)?;
            layout.pnpm_store = home.find_pnpm_store();
        }

        // These two run on the host, and may be built or installed in the project.
        let programs = [&spec.helper_program, bubblewrap].into_iter().filter_map(|path| path.canonicalize().ok());
        let programs: Vec<PathBuf> = programs.collect();
        let is_creatable = |entry: &&ReservedPath| {
            entry
                .path
                .parent()
                .is_some_and(|parent| parent.is_dir() && table.is_host_path(parent) && table.is_writable(parent))
        };
        layout.reserved = spec.reserved.iter().filter(is_creatable).cloned().collect();
        let reserved_paths = layout.reserved.iter().map(|entry| &entry.path);
        spec.protected.iter().chain(&programs).chain(reserved_paths.clone()).for_each(|path| table.protect(path));
        spec.hidden.iter().chain(&list_bound_sockets()).for_each(|path| table.hide(path));
        let mut pinned: Vec<PathBuf> = spec.pinned.iter().chain(&programs).chain(reserved_paths).cloned().collect();
        for mount in &spec.mounts {
            let parent = mount.destination.parent().and_then(|parent| table.copy_symlinks(parent));
            let destination = parent.zip(mount.destination.file_name()).map(|(parent, name)| parent.join(name));
            let destination = destination.unwrap_or_else(|| mount.destination.clone());
            let source = mount.source.canonicalize().path_context("find", &mount.source)?;
            table.replace(&destination, Mount::bind(source, mount.is_writable));
            layout.reserved.retain(|entry| !entry.path.starts_with(&destination));
            pinned.push(destination);
        }
        table.insert(paths::SERVER_SOCKET, Mount::bind(storage.path().join(SOCKET_NAME), false));
        table.insert(paths::SHIMS, Mount::bind(storage.create_directory(SHIM_DIRECTORY_NAME)?, false));
        table.insert(paths::RESOLVED_LINKS, Mount::bind(storage.create_directory(LINK_DIRECTORY_NAME)?, false));
        layout.add_vendor_mounts(&spec.vendor, storage)?;
        layout.outer.seal_mount_parents("/tmp".as_ref());
        let vendor_paths = layout.inner.list_mounts().into_iter().map(|(path, _)| PathBuf::from(path));
        pinned.into_iter().chain(vendor_paths).for_each(|path| layout.outer.pin_ancestors(&path));
        layout.restrict_links();
        Ok(layout)
    }

    /// Keeps the vendor's program from following a link that an agent can have made, which could lead to its login.
    fn restrict_links(&mut self) {
        for (path, mount) in self.outer.iter() {
            let follows_links = match mount {
                Mount::Hidden | Mount::Pinned | Mount::Protected => continue,
                Mount::System | Mount::Empty | Mount::Symlink(_) => true,
                _ if self.inner.find_mount(path).is_some_and(|(_, inner)| !inner.is_writable()) => true,
                _ => !mount.is_writable() && !path.ancestors().any(|ancestor| self.untrusted.contains(ancestor)),
            };
            if follows_links != self.is_link_followed(path) {
                self.link_following.insert(path.into(), follows_links);
                self.pinned_links.extend(matches!(mount, Mount::Symlink(_)).then(|| path.into()));
            }
        }
    }

    /// Returns whether the vendor's program would follow a symbolic link at `path`.
    pub fn is_link_followed(&self, path: &Path) -> bool {
        path.ancestors().find_map(|ancestor| self.link_following.get(ancestor).copied()).unwrap_or(true)
    }

    fn add_vendor_mounts(&mut self, vendor: &VendorSpec, storage: &Storage) -> io::Result<()> {
        let Self { outer, inner, .. } = self;
        for directory in vendor.directories.iter().chain(&vendor.scratch) {
            DirBuilder::new().recursive(true).mode(0o700).create(directory).path_context("create", directory)?;
        }
        let find_real_path =
            |table: &mut MountTable, path: &Path| table.copy_symlinks(path).filter(|real| real.exists());
        for directory in &vendor.directories {
            let Some(real) = find_real_path(outer, directory) else { continue };
            outer.replace(&real, Mount::bind(&real, true));
            inner.insert(real, Mount::Hidden);
        }
        for path in vendor.read_only.iter().chain(&vendor.shared) {
            let Some(real) = find_real_path(outer, path) else { continue };
            let is_in_vendor_directory = inner.find_mount(&real).is_some();
            if is_in_vendor_directory || !outer.is_host_path(&real) || !outer.is_writable(&real) {
                outer.replace(&real, Mount::bind(&real, false));
            }
            match (vendor.shared.contains(path), is_in_vendor_directory) {
                (true, true) => inner.insert(&real, Mount::bind(&real, false)),
                (false, false) => inner.insert(&real, Mount::Hidden),
                _ => {}
            }
        }
        for (index, directory) in vendor.scratch.iter().enumerate() {
            let Some(real) = find_real_path(outer, directory) else { continue };
            outer.replace(&real, Mount::bind(storage.create_directory(format!("scratch/{index}"))?, true));
            inner.insert(&real, Mount::bind(&real, true));
        }
        // A program replaces such a file by renaming, which would remove a mount over it. So the copy is behind a link.
        let copies = storage.create_directory("vendor")?;
        for (index, file) in vendor.copied_files.iter().enumerate() {
            let (Some(parent), Some(name)) =
                (file.parent().and_then(|parent| outer.copy_symlinks(parent)), file.file_name())
            else {
                continue;
            };
            let copy = copies.join(index.to_string());
            if file.is_file() {
                fs::copy(file, &copy).path_context("copy", file)?;
            } else {
                fs::write(&copy, "{}")?;
            }
            outer.insert(parent.join(name), Mount::Symlink(Path::new(paths::VENDOR_FILES).join(index.to_string())));
        }
        outer.insert(paths::VENDOR_FILES, Mount::bind(copies, true));
        inner.insert(paths::VENDOR_FILES, Mount::Hidden);
        self.tool_paths =
            vendor.tool_paths.iter().filter_map(|path| resolve_path(path, |link| link.read_link().ok())).collect();
        Ok(())
    }
}

/// A read-only mount does not prevent a connection to a socket in it.
fn list_bound_sockets() -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let paths: BTreeSet<&str> = table.lines().filter_map(|row| Some(&row[row.find(" /")? + 1..])).collect();
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|file| file.file_type().is_socket());
    paths.into_iter().filter_map(|path| Path::new(path).canonicalize().ok()).filter(is_socket).collect()
}
