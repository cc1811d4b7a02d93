//! Tells the formats of an input file apart, and says what to do with those that are not StableHLO.

use std::borrow::Cow;

use bytes::Bytes;

use crate::diagnostics::Diagnostic;

pub const BYTECODE_MAGIC: &[u8] = b"ML\xEFR";

pub const MHLO: &str = "this is MHLO, and xlac reads StableHLO: lower with `dialect=\"stablehlo\"`, or convert the \
                        module with `mlir-hlo-opt --hlo-legalize-to-stablehlo`";

const FROM_HLO: &str = "in JAX, save `jax.jit(f).lower(...).as_text(debug_info=True)`, whose dialect is StableHLO; \
                        XLA's `hlo-translate --hlo-to-mlir` converts a file of HLO";

pub enum Format {
    /// UTF-8, without a byte-order mark.
    Text(Bytes),
    /// Only a serialized export lists its platforms.
    Bytecode { artifact: Bytes, platforms: Vec<String> },
}

impl Format {
    pub fn of(name: &str, file: &Bytes) -> Result<Self, Diagnostic> {
        if file.starts_with(BYTECODE_MAGIC) {
            return Ok(Self::Bytecode { artifact: file.clone(), platforms: Vec::new() });
        }
        if let Some(artifact) = Export(file).module().filter(|module| module.starts_with(BYTECODE_MAGIC)) {
            let platforms = Export(file).platforms().unwrap_or_default();
            return Ok(Self::Bytecode { artifact: file.slice_ref(artifact), platforms });
        }
        match encoding_rs::UTF_8.decode(file) {
            (_, _, true) => Err(Diagnostic::new(format!("{name} is neither UTF-8 text nor StableHLO bytecode"))
                .with_note(format!("if it is an HLO protobuf: {FROM_HLO}"))),
            (text, ..) if is_hlo(&text) => {
                Err(Diagnostic::new(format!("{name} is HLO text, and xlac reads StableHLO")).with_note(FROM_HLO))
            }
            (Cow::Borrowed(text), ..) => Ok(Self::Text(file.slice_ref(text.as_bytes()))),
            (Cow::Owned(text), ..) => Ok(Self::Text(text.into())),
        }
    }
}

fn is_hlo(text: &str) -> bool {
    let first = text.lines().map(str::trim_start).find(|line| !line.is_empty() && !line.starts_with("//"));
    first.is_some_and(|line| line.starts_with("HloModule") || line.starts_with("ENTRY "))
}

/// The flatbuffer that `jax.export.Exported.serialize` writes.
#[derive(Clone, Copy)]
struct Export<'a>(&'a [u8]);

impl<'a> Export<'a> {
    const PLATFORMS_FIELD: usize = 9;
    const MODULE_FIELD: usize = 13;

    fn module(self) -> Option<&'a [u8]> {
        self.bytes(self.field(Self::MODULE_FIELD)?)
    }

    fn platforms(self) -> Option<Vec<String>> {
        let vector = self.field(Self::PLATFORMS_FIELD)?;
        let platform =
            |index: usize| Some(str::from_utf8(self.bytes(self.follow(vector + 4 + 4 * index)?)?).ok()?.into());
        (0..self.word(vector)?.min(u8::MAX.into()) as usize).map(platform).collect()
    }

    /// Where the vector in a field of the root table starts.
    fn field(self, number: usize) -> Option<usize> {
        let table = self.follow(0)?;
        let slots = table.checked_add_signed(-(self.word(table)? as i32 as isize))?;
        let offset = u16::from_le_bytes(*self.0.get(slots + 4 + 2 * number..)?.first_chunk()?);
        self.follow(table + usize::from(offset))
    }

    fn bytes(self, vector: usize) -> Option<&'a [u8]> {
        self.0.get(vector + 4..)?.get(..self.word(vector)? as usize)
    }

    fn follow(self, at: usize) -> Option<usize> {
        Some(at + self.word(at)? as usize)
    }

    fn word(self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0.get(at..)?.first_chunk()?))
    }
}
