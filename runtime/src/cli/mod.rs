//! The `run` and `inspect` commands, shared by `xlac` and `xlac-run`.

mod bind;
mod inspect;
pub mod paths;
mod profile;
mod run;

use std::path::Path;

pub use bind::Inputs;
pub use inspect::{inspect_json, inspect_text};
pub use run::{RunArgs, arguments, open_device, run};

use crate::format::Pjx;
use crate::{Result, files};

/// Opens a `.pjx` that may also come down a pipe.
pub fn open_pjx(path: &Path) -> Result<Pjx> {
    if files::is_regular(path) {
        return Pjx::open(path);
    }
    files::read(path).and_then(Pjx::from_bytes).map_err(|error| error.context(path.display()))
}

/// Text from a file, made safe to show on a terminal.
fn printable(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { char::REPLACEMENT_CHARACTER } else { character }).collect()
}

fn readable_time(time: std::time::Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds < 1e-3 => format!("{:.2} µs", seconds * 1e6),
        seconds if seconds < 1.0 => format!("{:.3} ms", seconds * 1e3),
        seconds => format!("{seconds:.3} s"),
    }
}
