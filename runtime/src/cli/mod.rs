//! The `run` and `inspect` commands, shared by `xlac` and `xlac-run`.

mod bind;
mod inspect;
pub mod paths;
mod profile;
mod run;

pub use bind::{Inputs, find_name};
pub use inspect::{inspect_json, inspect_text};
pub use run::{RunArgs, arguments, open_device, run};

/// Text from a file, made safe to show on a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|character| if character.is_control() { char::REPLACEMENT_CHARACTER } else { character }).collect()
}

fn readable_time(time: std::time::Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds < 1e-3 => format!("{:.2} µs", seconds * 1e6),
        seconds if seconds < 1.0 => format!("{:.3} ms", seconds * 1e3),
        seconds => format!("{seconds:.3} s"),
    }
}
