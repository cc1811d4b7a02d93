//! `xlac watch`.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use xlac_runtime::files;

use super::build::{Args, Flags};
use super::{Result, failure, read};

/// The file is polled, which works on any file system and with editors that save by renaming.
const INTERVAL: Duration = Duration::from_millis(25);

/// Runs until the process is stopped. After an error, the last good output stays.
pub fn watch(build: &Args, flags: &Flags) -> Result {
    let (compiler, options) = (flags.compiler()?, flags.options()?);
    let version = || build.model.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
    if version().is_none() {
        read(&build.model)?;
    }
    if !files::is_regular(&build.model) {
        return Err(failure(format!("{} is not a file, so it cannot be watched", build.model.display())));
    }
    build.output(flags)?;
    let mut built = None;
    loop {
        let seen = version();
        std::thread::sleep(INTERVAL);
        // A file that is missing, or changed just now, is still being saved.
        if seen.is_none() || seen == built || seen != version() {
            continue;
        }
        built = seen;
        let start = Instant::now();
        match read(&build.model).and_then(|source| build.build_from(source, &compiler, flags, &options)) {
            Ok(stats) => {
                let counts =
                    stats.map(|stats| format!(": {} of {} kernels compiled", stats.kernels_compiled, stats.kernels));
                eprintln!("built in {:.2} s{}", start.elapsed().as_secs_f64(), counts.unwrap_or_default());
            }
            Err(errors) => errors.print(),
        }
    }
}
