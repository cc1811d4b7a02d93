//! The files that `xlac.load` has opened.
//!
//! A framework can only call what it compiled itself, for fixed shapes. So `xlac.load` compiles a stand-in for each set
//! of shapes that it is called with, and names one of these in the compile options. All stand-ins share its memory.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use parking_lot::Mutex;
use xlac_runtime::format::{ElementType, Shape};
use xlac_runtime::{Executable, Result};

use crate::abi::Serialized;
use crate::error::error;

static OPENED: Mutex<BTreeMap<Vec<u8>, Executable>> = Mutex::new(BTreeMap::new());

/// Keeps the file under `key`, and describes it as JSON.
pub fn open(key: &[u8], path: &[u8]) -> Result<Serialized> {
    let executable = Executable::open(OsStr::from_bytes(path).as_ref())?;
    let description = xlac_runtime::cli::inspect_json(executable.pjx());
    OPENED.lock().insert(key.into(), executable);
    Ok(Serialized(description.into()))
}

pub fn close(key: &[u8]) {
    OPENED.lock().remove(key);
}

/// The shapes of the outputs, a line for each. See [`select`].
pub fn output_shapes(key: &[u8], arguments: &[u8]) -> Result<Serialized> {
    let line = |shape: &Shape| format!("{}\n", Vec::from_iter(shape.dims.iter().map(i64::to_string)).join(" "));
    Ok(Serialized(String::from_iter(select(key, &String::from_utf8_lossy(arguments))?.1.iter().map(line)).into()))
}

/// The executable, and the shapes of its outputs. `arguments` has a line for each: its element type, its value if that
/// is a size, and its dimensions.
pub fn select(key: &[u8], arguments: &str) -> Result<(Executable, Vec<Shape>)> {
    let executable = OPENED.lock().get(key).cloned().ok_or_else(|| error!(NotFound, "the .pjx is no longer open"))?;
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let (element, value) = (ElementType::from_name(words.next()?)?, words.next()?.parse::<i64>().ok()?);
        Some((Shape::new(element, words.map(|word| word.parse().ok()).collect::<Option<Vec<_>>>()?), value))
    };
    let parsed = arguments.lines().map(parse).collect::<Option<Vec<_>>>();
    let parsed =
        parsed.ok_or_else(|| error!(InvalidArgument, "no .pjx takes arguments of these types:\n{arguments}"))?;
    let shapes = Vec::from_iter(parsed.iter().map(|argument| &argument.0));
    let outputs = executable.select(&shapes, |at| Ok(parsed[at].1.to_le_bytes().into()))?.output_shapes();
    let depends =
        || error!(Unimplemented, "an output's shape depends on data, which JAX cannot hold: use xlac_runtime");
    Ok((executable, outputs.ok_or_else(depends)?))
}
