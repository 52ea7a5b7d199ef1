//! Copies objects from a private git directory to the host's, and verifies them against their hashes.

use std::fs;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use ring::digest;

use super::mirror::Session;
use crate::error::{IoContext, Result};
use crate::git::{format_path, is_object_id};
use crate::storage::run_blocking;
use crate::untrusted::UntrustedDirectory;

/// A pack with more objects is kept as a pack.
const MAX_UNPACKED_OBJECTS: u32 = 200;

impl Session<'_> {
    /// Makes `object_ids`, and all that they reference, available in the host's repository.
    ///
    /// The host's git computes each object's id anew while it unpacks them, so a file with a forged name ends up
    /// under its true id, and the connectivity check fails.
    pub(super) async fn import_objects(&self, object_ids: &[&str]) -> Result<()> {
        if object_ids.is_empty() {
            return Ok(());
        }
        let quarantine = self.mirror.directory.join("quarantine");
        let (source, destination) = (self.mirror.get_private_path(), quarantine.clone());
        let lfs_objects = self.mirror.lfs_objects.clone();
        let copy = run_blocking(move || {
            let source = UntrustedDirectory::open(&source)?;
            link_objects(&source, &destination)?;
            import_lfs_objects(&source, &lfs_objects)
        });
        copy.await.with_path("import objects into", &quarantine)?;

        // Host refs may have been deleted and pruned since the last refresh, so only current ones are excluded.
        let host_refs = self.git.command(["for-each-ref", "--format=^%(objectname)"]).run().await?;
        let head = self.state.published.iter().map(|commit| format!("^{commit}\n"));
        let mut revisions: Vec<u8> =
            object_ids.iter().map(|id| format!("{id}\n")).chain(head).collect::<String>().into();
        revisions.extend(host_refs);

        let mut pack = tempfile::tempfile_in(&quarantine).with_path("create a file in", &quarantine)?;
        let quoted =
            format!("\"{}\"", format_path(quarantine.join("objects")).replace('\\', "\\\\").replace('"', "\\\""));
        let reader = self.git.clone().with_variable("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted);
        let pack_objects = reader.command(["pack-objects", "--revs", "--stdout", "--quiet", "--window=0"]);
        let output = pack.try_clone().with_path("open a file in", &quarantine)?;
        pack_objects.with_input(revisions.clone()).with_output_file(output).run().await?;
        let unpack = if read_object_count(&mut pack).with_path("read a pack in", &quarantine)? > MAX_UNPACKED_OBJECTS {
            self.git.command(["index-pack", "--stdin", "--strict"])
        } else {
            self.git.command(["unpack-objects", "-q", "--strict"])
        };
        unpack.with_input_file(pack).run().await?;
        self.git.command(["rev-list", "--objects", "--quiet", "--stdin"]).with_input(revisions).run().await.map(drop)
    }
}

/// Reads the count in a pack's header, and rewinds the file.
fn read_object_count(pack: &mut fs::File) -> io::Result<u32> {
    let mut count = [0; 4];
    pack.seek(io::SeekFrom::Start(8))?;
    pack.read_exact(&mut count)?;
    pack.rewind().map(|()| u32::from_be_bytes(count))
}

/// Links loose objects and packs into `quarantine`, which so has no alternates, commit graph or symbolic link.
fn link_objects(source: &UntrustedDirectory, quarantine: &Path) -> io::Result<()> {
    fs::create_dir_all(quarantine.join("objects"))?;
    for path in source.list_files("objects") {
        let text = format_path(&path);
        let is_object = match text.split('/').collect::<Vec<_>>()[..] {
            [_, "pack", name] => name.starts_with("pack-") && (name.ends_with(".pack") || name.ends_with(".idx")),
            [_, prefix, rest] => is_object_id(&format!("{prefix}{rest}")),
            _ => false,
        };
        let destination = quarantine.join(&path);
        if is_object && !destination.exists() {
            fs::create_dir_all(destination.parent().unwrap_or(quarantine))?;
            match source.link_file(&path, &destination) {
                // A repack inside the sandbox has removed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => result?,
            }
        }
    }
    Ok(())
}

/// Copies each new Git LFS object whose SHA-256 digest equals its name.
fn import_lfs_objects(source: &UntrustedDirectory, store: &Path) -> io::Result<()> {
    for path in source.list_files("lfs/objects") {
        let id = path.file_name().map(format_path).unwrap_or_default();
        if !is_object_id(&id) {
            continue;
        }
        let directory = store.join(&id[..2]).join(&id[2..4]);
        if directory.join(&id).exists() {
            continue;
        }
        fs::create_dir_all(&directory)?;
        let (mut file, mut copy) = (source.open_file(&path)?, tempfile::NamedTempFile::new_in(&directory)?);
        let (mut context, mut buffer) = (digest::Context::new(&digest::SHA256), vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut buffer)? {
            context.update(&buffer[..length]);
            copy.write_all(&buffer[..length])?;
        }
        if context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>() == id {
            copy.persist(directory.join(&id))?;
        }
    }
    Ok(())
}
