//! The disk cache of kernels and executables, which serves other processes.
//!
//! An entry is a file named by its key, written whole and renamed into place, that ends with a checksum of its key and
//! contents. So processes need no locks, and any failure is just a cache miss.

mod key;
#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
pub use key::Key;

const DEFAULT_CAPACITY_MIB: u64 = 4096;
/// What a file takes on disk is a multiple of this.
const BLOCK: u64 = 4096;
/// A file that grows by one byte for each block written. Its size says when to evict, without a scan of the folder.
const LEDGER: &str = "written";
const UNFINISHED: &str = ".unfinished-";

#[derive(Clone, Debug)]
pub struct Cache {
    folder: PathBuf,
    capacity: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub entries: usize,
    pub bytes: u64,
}

impl Cache {
    /// A cache of at most `capacity` bytes, in a folder of its own within `parent`.
    pub fn new(parent: &Path, capacity: u64) -> Self {
        Self { folder: parent.join("entries"), capacity }
    }

    /// The user's cache, unless they have no home folder. With a capacity of zero it holds nothing.
    pub fn from_env() -> Option<Self> {
        let chosen = std::env::var_os("XLAC_CACHE_DIR").filter(|folder| !folder.is_empty());
        let parent = chosen.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("xlac")))?;
        let mib = std::env::var("XLAC_CACHE_MIB").ok().and_then(|number| number.parse::<u64>().ok());
        Some(Self::new(&std::path::absolute(parent).ok()?, mib.unwrap_or(DEFAULT_CAPACITY_MIB).saturating_mul(1 << 20)))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn get(&self, key: &Key) -> Option<Bytes> {
        let path = self.folder.join(key.to_string());
        if self.capacity == 0 || !path.symlink_metadata().is_ok_and(|file| file.is_file()) || !self.is_private() {
            return None;
        }
        let (mut file, mut contents) = (File::open(path).ok()?, Vec::new());
        if !is_private(&file.metadata().ok()?) {
            return None;
        }
        file.read_to_end(&mut contents).ok()?;
        let checksum = contents.split_off(contents.len().checked_sub(blake3::OUT_LEN)?);
        if blake3::keyed_hash(&key.0, &contents) != *checksum {
            return None;
        }
        // Marks the entry as used. A read-only cache still serves.
        let _ = file.set_modified(SystemTime::now());
        Some(contents.into())
    }

    /// Stores the entry if it can.
    pub fn put(&self, key: &Key, contents: &[u8]) {
        if (contents.len() as u64) < self.headroom() {
            let _ = self.write(key, contents);
        }
    }

    pub fn usage(&self) -> io::Result<Usage> {
        let entries = self.entries()?;
        Ok(Usage { entries: entries.len(), bytes: entries.iter().map(|entry| entry.bytes).sum() })
    }

    pub fn clear(&self) -> io::Result<()> {
        self.trim(0)
    }

    /// Whether the folder can be trusted with machine code.
    pub fn is_private(&self) -> bool {
        self.folder.metadata().is_ok_and(|folder| is_private(&folder))
    }

    /// How much may be written between trims.
    fn headroom(&self) -> u64 {
        self.capacity / 4
    }

    fn write(&self, key: &Key, contents: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        if !self.is_private() {
            return Ok(());
        }
        let mut ledger = File::options().create(true).append(true).open(self.folder.join(LEDGER))?;
        let blocks = ((contents.len() + blake3::OUT_LEN) as u64).div_ceil(BLOCK);
        if (ledger.metadata()?.len() + blocks) * BLOCK > self.headroom() {
            ledger.set_len(0)?;
            self.trim(self.capacity - self.headroom())?;
        }
        ledger.write_all(&vec![b'.'; blocks as usize])?;

        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.folder)?;
        file.write_all(contents)?;
        file.write_all(blake3::keyed_hash(&key.0, contents).as_bytes())?;
        file.persist(self.folder.join(key.to_string()))?;
        Ok(())
    }

    /// Evicts the least recently used entries, until at most `bytes` are left.
    fn trim(&self, bytes: u64) -> io::Result<()> {
        let mut entries = self.entries()?;
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.used));
        let mut total = 0;
        for entry in entries {
            total += entry.bytes;
            if total > bytes {
                fs::remove_file(entry.path).or_else(ignore_missing)?;
            }
        }
        Ok(())
    }

    /// Only files that this module could have written.
    fn entries(&self) -> io::Result<Vec<Entry>> {
        let files = match fs::read_dir(&self.folder) {
            Ok(files) => files,
            Err(error) => return ignore_missing(error),
        };
        let entry = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            let ours = name.starts_with(UNFINISHED) || blake3::Hash::from_hex(name).is_ok();
            let metadata = file.metadata().ok().filter(|metadata| ours && metadata.is_file())?;
            let bytes = metadata.len().max(1).next_multiple_of(BLOCK);
            Some(Entry { path: file.path(), bytes, used: metadata.modified().ok()? })
        };
        Ok(files.flatten().filter_map(entry).collect())
    }
}

struct Entry {
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
}

/// Owned by this user, and writable by no other.
fn is_private(metadata: &Metadata) -> bool {
    // SAFETY: `geteuid` has no preconditions.
    metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
}

fn ignore_missing<T: Default>(error: io::Error) -> io::Result<T> {
    if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) }
}
