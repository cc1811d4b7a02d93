//! Decodes StableHLO's portable artifacts (MLIR bytecode in the VHLO dialect) to the generic form.

mod attributes;
mod layouts;
mod ops;
mod properties;
mod stream;
mod tables;
mod types;
mod vhlo;

use std::sync::Arc;

use bytes::Bytes;

use self::ops::{OpKind, Scope};
use self::stream::Stream;
use self::tables::Tables;
use super::file_format::BYTECODE_MAGIC;
use super::generic::Writer;
use super::module::{Attr, commas};
use super::{STABLEHLO_VERSION, limits};
use crate::diagnostics::{DebugInfo, Diagnostic, Location};

/// What is wrong with the file.
type Result<T> = std::result::Result<T, String>;

/// The version of MLIR's container in which each feature arrived.
mod version {
    pub const DIALECT_VERSIONS: u64 = 1;
    pub const ISOLATED_SECTIONS: u64 = 2;
    pub const USE_ORDERS: u64 = 3;
    pub const OPTIONAL_ARGUMENT_LOCATIONS: u64 = 4;
    pub const PROPERTIES: u64 = 5;
    pub const NEWEST: u64 = 6;
}

pub fn decode(file: &Bytes, writer: &mut Writer) -> std::result::Result<(), Diagnostic> {
    let mut written_for = Vec::new();
    let decoded = header(file).and_then(|(tables, version, producer)| {
        let numbers = producer.strip_prefix("StableHLO_v").unwrap_or_default().split('.');
        written_for = numbers.map_while(|number| number.parse::<i64>().ok()).collect();
        decode_ops(file, &Tables::read(tables, version)?, writer)
    });
    decoded.map_err(|fault| {
        // VHLO never changes an op, so a newer file is refused only when it holds something new.
        let dotted = |version: &[i64]| commas(version).replace(", ", ".");
        let error = if written_for[..] > STABLEHLO_VERSION[..] {
            let (theirs, ours) = (dotted(&written_for), dotted(&STABLEHLO_VERSION));
            Diagnostic::new(format!("the bytecode is for StableHLO {theirs}, and {fault}"))
                .with_note(format!("the newest version that xlac reads is {ours}: serialize the module for that one"))
        } else {
            Diagnostic::new(format!("cannot read the bytecode: {fault}"))
        };
        error.at(&writer.source, Location::default())
    })
}

/// The file's sections, the version of its container, and its producer.
fn header(file: &[u8]) -> Result<(Stream<'_>, u64, &str)> {
    let mut stream = Stream::new(file);
    stream.take(BYTECODE_MAGIC.len())?;
    let (version, producer) = (stream.unsigned()?, stream.text()?);
    Ok((stream, version, producer))
}

fn decode_ops<'b>(file: &'b Bytes, tables: &Tables<'b>, writer: &mut Writer) -> Result<()> {
    let kinds = tables.op_names.iter().copied().map(OpKind::new).collect::<Result<Vec<_>>>()?;
    let mut decoder = Decoder {
        file,
        tables,
        kinds: &kinds,
        writer,
        attributes: vec![[None, None]; tables.attributes.len()],
        keeps_types: false,
        debug_infos: vec![None; tables.attributes.len()],
        types: vec![None; tables.types.len()],
        depth: 0,
        named_values: 0,
        unreserved_values: tables.ops.rest().len(),
    };
    decoder.block(&mut { tables.ops }, &mut Scope::default(), "builtin.module")
}

/// Attributes, locations and types are decoded when they are first used.
struct Decoder<'b> {
    file: &'b Bytes,
    tables: &'b Tables<'b>,
    kinds: &'b [OpKind<'b>],
    writer: &'b mut Writer,
    /// Two decodings of each: without and with `keeps_types`.
    attributes: Vec<[Option<Attr>; 2]>,
    /// Whether this is inside one of the `HANDLER_ATTRIBUTES`.
    keeps_types: bool,
    debug_infos: Vec<Option<Option<Arc<DebugInfo>>>>,
    types: Vec<Option<types::Decoded>>,
    depth: usize,
    named_values: usize,
    unreserved_values: usize,
}

impl Decoder<'_> {
    /// Runs `decode` one level down. All recursion goes through here, which limits its depth.
    fn nested<T>(&mut self, decode: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= limits::NESTING {
            return Err(limits::too_deep());
        }
        self.depth += 1;
        let result = decode(self);
        self.depth -= 1;
        result
    }
}
