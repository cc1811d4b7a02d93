//! From StableHLO text or bytecode to a checked [`Module`], and from there to a graph.

mod bytecode;
pub mod diagnostics;
mod generic;
pub mod import;
mod limits;
pub mod module;
mod specialize;
#[cfg(test)]
mod tests;
mod text;
mod verify;

use std::sync::Arc;

use bytes::Bytes;

use self::diagnostics::{Diagnostic, Diagnostics, Source};
use self::generic::Writer;
pub use self::import::{Program, import};
pub use self::module::Module;
pub use self::specialize::{Argument, specialize};

/// The newest version of StableHLO that is read in full.
pub const STABLEHLO_VERSION: [i64; 3] = [1, 24, 0];

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Reads and verifies a module. The format is recognised by content; `name` is for diagnostics.
///
/// If the entry function's arguments have static shapes, so has everything else. If not, see [`specialize()`].
pub fn read(name: &str, bytes: impl Into<Bytes>) -> Result<Module, Diagnostics> {
    let module = parse(name, bytes.into())?;
    verify::verify(&module)?;
    specialize::refine(module)
}

/// Reads a module without checking the spec's constraints.
fn parse(name: &str, bytes: Bytes) -> Result<Module, Diagnostics> {
    if let Some(artifact) = bytecode::find(&bytes) {
        let mut writer = Writer::new(Arc::new(Source { name: name.into(), text: Bytes::new() }), artifact.len());
        bytecode::decode(&artifact, &mut writer)?;
        return writer.finish();
    }
    let bytes = bytes.slice(if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 }..);
    let text = str::from_utf8(&bytes)
        .map_err(|_| Diagnostic::new(format!("{name} is neither UTF-8 text nor StableHLO bytecode")))?;
    let mut writer = Writer::new(Arc::new(Source { name: name.into(), text: bytes.clone() }), text.len());
    text::rewrite(text, &mut writer)?;
    writer.finish()
}
