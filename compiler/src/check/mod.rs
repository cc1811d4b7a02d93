//! `xlac check`: runs files that check their own results, as StableHLO's test files do.
//!
//! What a check compares becomes two more outputs of the program, and the comparison is made here, on the host.

mod case;
mod compare;
mod feeds;

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};
use std::thread;

use walkdir::{DirEntry, WalkDir};

use self::case::Outcome;
pub use self::case::{Run, Runner};

/// Separates the cases of a file, on a line of its own.
const SEPARATOR: &str = "// -----";

/// Reading and importing recurse over nested calls and regions.
const STACK_BYTES: usize = 64 << 20;

/// Counts of cases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub passed: usize,
    /// Those among the passed that needed the allowance for another order of summation.
    pub reordered: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.reordered > 0 {
            writeln!(f, "{} passed only with the allowance for the order of summation", self.reordered)?;
        }
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

/// Checks the files at `paths`, and the `.mlir` files under those that are folders. Each case that does not pass is
/// written to `report`, in the order of the files.
pub fn check(paths: &[PathBuf], runner: &Runner, report: &mut dyn Write) -> io::Result<Summary> {
    let is_case = |entry: &DirEntry| {
        !entry.path().is_dir() && (entry.depth() == 0 || entry.path().extension().is_some_and(|end| end == "mlir"))
    };
    let entries =
        paths.iter().flat_map(|path| WalkDir::new(path).sort_by_file_name()).collect::<Result<Vec<_>, _>>()?;
    let files = Vec::from_iter(entries.into_iter().filter(is_case).map(DirEntry::into_path));
    let (senders, receivers): (Vec<_>, Vec<_>) = files.iter().map(|_| mpsc::channel()).unzip();
    let queue = Mutex::new(files.iter().zip(senders));
    let next = || queue.lock().ok()?.next();
    // Plain threads, because a rayon worker would steal more files while it waits for the compiler's pool.
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism()?.get() {
            let work = || std::iter::from_fn(next).try_for_each(|(file, sender)| sender.send(check_file(file, runner)));
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work)?;
        }
        let mut summary = Summary::default();
        for (case, outcome) in receivers.into_iter().flatten().flatten() {
            match outcome {
                Outcome::Passed { reordered } => {
                    summary.passed += 1;
                    summary.reordered += usize::from(reordered);
                }
                Outcome::Failed(why) => {
                    summary.failed += 1;
                    writeln!(report, "FAILED {case}\n{why}\n")?;
                }
                Outcome::Skipped(why) => {
                    summary.skipped += 1;
                    writeln!(report, "skipped {case}: {why}")?;
                }
            }
        }
        Ok(summary)
    })
}

fn check_file(path: &Path, runner: &Runner) -> Vec<(String, Outcome)> {
    let name = path.display().to_string();
    match xlac_runtime::files::read(path).map(|bytes| String::from_utf8(bytes.into())) {
        Ok(Ok(text)) => {
            let check = |(line, text): (usize, String)| {
                (
                    if line == 0 { name.clone() } else { format!("{name}:{line}") },
                    case::check(&name, text.into(), runner),
                )
            };
            split(&text).into_iter().map(check).collect()
        }
        Ok(Err(bytecode)) => vec![(name.clone(), case::check(&name, bytecode.into_bytes(), runner))],
        Err(error) => vec![(name, Outcome::Failed(error.to_string()))],
    }
}

/// The cases that are more than comments, each with the number of lines before it. Those lines are left blank in its
/// text, so that diagnostics point at the file's own lines.
fn split(text: &str) -> Vec<(usize, String)> {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let (mut cases, mut before) = (Vec::new(), 0);
    for case in lines.split(|line| line.trim() == SEPARATOR) {
        if case.iter().map(|line| line.trim()).any(|line| !line.is_empty() && !line.starts_with("//")) {
            cases.push((before, "\n".repeat(before) + &case.concat()));
        }
        before += case.len() + 1;
    }
    cases
}
