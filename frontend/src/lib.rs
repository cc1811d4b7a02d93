//! From StableHLO text or bytecode to a checked [`Module`], and from there to a graph.

mod bytecode;
pub mod diagnostics;
mod file_format;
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

use self::diagnostics::{Diagnostics, Source};
use self::file_format::Format;
use self::generic::Writer;
pub use self::import::{Program, import};
pub use self::module::Module;
pub use self::specialize::{Argument, Specialization, bind_weights, select_platform, specialize};

/// The newest version of StableHLO that is read in full.
pub const STABLEHLO_VERSION: [i64; 3] = [1, 24, 0];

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
    let source = |text| Arc::new(Source { name: name.into(), text });
    match Format::of(name, &bytes)? {
        Format::Bytecode { artifact, platforms } => {
            let mut writer = Writer::new(source(Bytes::new()), artifact.len());
            bytecode::decode(&artifact, &mut writer)?;
            let mut module = writer.finish()?;
            module.platforms = platforms;
            Ok(module)
        }
        Format::Text(text) => {
            let mut writer = Writer::new(source(text.clone()), text.len());
            text::rewrite(str::from_utf8(&text).expect("the text has been decoded"), &mut writer)?;
            writer.finish()
        }
    }
}
