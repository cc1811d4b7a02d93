//! Reads and writes paths that may be files, pipes, devices, or names of open descriptors such as `/dev/stdout`.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::{Error, Result};

pub const STANDARD_INPUT: &str = "/dev/stdin";
pub const STANDARD_OUTPUT: &str = "/dev/stdout";

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

/// What a path leads to once its links are followed.
pub(crate) enum Target {
    /// A regular file, or a name that does not exist yet. The path is canonical.
    File(PathBuf),
    /// A descriptor of this process. Opening its name again would lose its offset and its append mode.
    Descriptor(i32),
    /// A pipe, a device, or a descriptor of another process.
    Stream,
}

impl Target {
    pub fn of(path: &Path) -> io::Result<Self> {
        if let Some(descriptor) = [STANDARD_INPUT, STANDARD_OUTPUT].iter().position(|name| path == Path::new(name)) {
            return Ok(Self::Descriptor(descriptor as i32));
        }
        let mut path = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { break };
            let folder = folder.canonicalize()?;
            if folder.starts_with("/proc") && folder.ends_with("fd") {
                path.symlink_metadata()?;
                let is_own = folder.starts_with(Path::new("/proc/self").canonicalize()?);
                let number = name.to_str().and_then(|name| name.parse().ok()).filter(|_| is_own);
                return Ok(number.map_or(Self::Stream, Self::Descriptor));
            }
            match path.read_link() {
                Ok(link) => path = folder.join(link),
                Err(_) if path.metadata().is_ok_and(|file| !file.is_file()) => break,
                Err(_) => return Ok(Self::File(folder.join(name))),
            }
        }
        Ok(Self::Stream)
    }
}

fn duplicate(descriptor: i32) -> io::Result<File> {
    // SAFETY: the descriptor is a standard stream or has just been seen open, and it is borrowed only to be duplicated.
    unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned().map(File::from)
}

/// Whether `path` is, or will be, a regular file that is reached by its own name.
pub fn is_regular(path: &Path) -> bool {
    matches!(Target::of(path), Ok(Target::File(_)))
}

/// A copy of all that `path` holds. That of a regular file starts on a page, so that the CPU can use constants in place.
/// The file is not mapped: a mapping would change with it, and fault if it were truncated.
pub fn read(path: &Path) -> Result<Bytes> {
    let (mut file, size) = match Target::of(path)? {
        Target::File(path) => File::open(path).and_then(|file| file.metadata().map(|about| (file, about.len())))?,
        Target::Descriptor(descriptor) => (duplicate(descriptor)?, 0),
        Target::Stream => (File::open(path)?, 0),
    };
    if size == 0 {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        return Ok(bytes.into());
    }
    let mut pages = memmap2::MmapMut::map_anon(size as usize)?;
    _ = pages.advise(memmap2::Advice::HugePage);
    file.read_exact(&mut pages)?;
    Ok(Bytes::from_owner(pages))
}

/// Replaces the file at `path` with what `write` writes, or on any failure leaves it as it was.
/// A link is followed. A descriptor, a device or a pipe is written to directly, after what it already holds.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let write_all = |file: &File| -> Result<()> {
        let mut writer = BufWriter::new(file);
        write(&mut writer)?;
        Ok(writer.flush()?)
    };
    let replace = || {
        let path = match Target::of(path)? {
            Target::File(path) => path,
            Target::Descriptor(descriptor) => return write_all(&duplicate(descriptor)?),
            Target::Stream => return write_all(&File::options().append(true).open(path)?),
        };
        let permissions = path.metadata().map_or(PermissionsExt::from_mode(0o666), |file| file.permissions());
        // Renaming would get past the protection.
        if permissions.readonly() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only").into());
        }
        let folder = path.parent().unwrap_or(&path);
        let temporary = tempfile::Builder::new().prefix(".xlac").permissions(permissions).tempfile_in(folder)?;
        write_all(temporary.as_file())?;
        temporary.as_file().sync_data()?;
        temporary.persist(&path).map(drop).map_err(|failure| Error::from(failure.error))
    };
    replace().map_err(|error| error.context(format_args!("cannot write {}", path.display())))
}
