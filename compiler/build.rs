//! Gives each build an identity, so that the disk cache never serves code that other sources made.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{fs, io};

use walkdir::WalkDir;

const SOURCES: [&str; 7] =
    ["../Cargo.lock", "../frontend/src", "../ir/src", "../passes/src", "../codegen/src", "../runtime/src", "src"];

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for entry in SOURCES.iter().flat_map(|source| WalkDir::new(source).sort_by_file_name()) {
        let path = entry?.into_path();
        if path.is_file() {
            (fs::read(&path)?, path).hash(&mut hasher);
        }
    }
    SOURCES.iter().for_each(|source| println!("cargo::rerun-if-changed={source}"));
    println!("cargo::rustc-env=XLAC_BUILD={:016x}", hasher.finish());
    Ok(())
}
