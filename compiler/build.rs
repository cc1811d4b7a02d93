//! Gives each build an identity, so that the disk cache never serves code that other sources made.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{fs, io};

const SOURCES: [&str; 7] =
    ["../Cargo.lock", "../frontend/src", "../ir/src", "../passes/src", "../codegen/src", "../runtime/src", "src"];

fn main() -> io::Result<()> {
    let (mut hasher, mut pending) = (DefaultHasher::new(), Vec::from(SOURCES.map(PathBuf::from)));
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            let mut entries = fs::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            entries.sort();
            pending.extend(entries);
        } else {
            (fs::read(&path)?, path).hash(&mut hasher);
        }
    }
    SOURCES.iter().for_each(|source| println!("cargo::rerun-if-changed={source}"));
    println!("cargo::rustc-env=XLAC_BUILD={:016x}", hasher.finish());
    Ok(())
}
