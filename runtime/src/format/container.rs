//! The file around a [`Program`]: a fixed preamble, the prost header, and aligned blobs.

use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use prost::Message;

use super::{ALIGNMENT, Operation, Program, Specialisation};
use crate::Result;
use crate::error::{ensure, error};
use crate::files::{self, write_atomically};

/// The newest version. A file has the oldest one that can hold its program.
pub const FORMAT_VERSION: u32 = 2;
const MAGIC: &[u8; 4] = b"\x89PJX";
/// Magic, version, the header's length, and its hash.
const PREAMBLE_BYTES: usize = 4 + 4 + 8 + blake3::OUT_LEN;

/// An index into [`Pjx::blobs`].
pub type BlobId = u32;

/// A compiled program with its constants and code.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pjx {
    pub program: Program,
    pub blobs: Vec<Bytes>,
}

#[derive(prost::Message)]
struct Header {
    /// An encoded [`Program`].
    #[prost(bytes = "bytes", tag = "1")]
    program: Bytes,
    #[prost(message, repeated, tag = "2")]
    blobs: Vec<BlobEntry>,
}

/// Blobs follow the header in order, each at the next multiple of [`ALIGNMENT`], with zeros between them.
#[derive(prost::Message)]
struct BlobEntry {
    #[prost(uint64, tag = "1")]
    size: u64,
    #[prost(bytes = "vec", tag = "2")]
    hash: Vec<u8>,
}

fn padding(position: usize) -> usize {
    position.next_multiple_of(ALIGNMENT as usize) - position
}

impl Pjx {
    pub fn add_blob(&mut self, blob: impl Into<Bytes>) -> BlobId {
        self.blobs.push(blob.into());
        self.blobs.len() as BlobId - 1
    }

    pub fn format_version(&self) -> u32 {
        let needs_second = |specialisation: &Specialisation| {
            specialisation.dynamic.is_some()
                || specialisation.memory.host_temp > 0
                || specialisation.operations().any(|operation| matches!(operation, Operation::Transfer(_)))
        };
        if self.program.specialisations.iter().any(needs_second) { 2 } else { 1 }
    }

    /// Whether these bytes begin as a `.pjx` does.
    pub fn has_magic(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    /// Reads the file and checks it. What happens to the file afterwards does not matter.
    pub fn open(path: &Path) -> Result<Self> {
        files::read(path).and_then(Self::from_bytes).map_err(|error| error.context(path.display()))
    }

    /// Checks every hash, and every offset and size in the plans. The blobs share `bytes`.
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        let damaged = |why: &str| error!(DataLoss, "the .pjx is damaged: {why}");
        ensure!(Self::has_magic(&bytes), InvalidArgument, "not a .pjx file");
        let preamble = bytes.get(..PREAMBLE_BYTES).ok_or_else(|| damaged("it is cut short"))?;
        let version = u32::from_le(bytemuck::pod_read_unaligned(&preamble[4..8]));
        ensure!(
            (1..=FORMAT_VERSION).contains(&version),
            Unimplemented,
            "the .pjx has format version {version}, and this runtime reads versions up to {FORMAT_VERSION}"
        );
        let section = |start: usize, size: u64, hash: &[u8]| {
            let end = (start as u64).checked_add(size).filter(|&end| end <= bytes.len() as u64);
            let section = bytes.slice(start..end.ok_or_else(|| damaged("it is cut short"))? as usize);
            if blake3::hash(&section) == *hash { Ok(section) } else { Err(damaged("a checksum does not match")) }
        };
        let header_size = u64::from_le(bytemuck::pod_read_unaligned(&preamble[8..16]));
        let header = section(PREAMBLE_BYTES, header_size, &preamble[16..])?;
        let mut position = PREAMBLE_BYTES + header.len();
        let header = Header::decode(header).map_err(|error| damaged(&error.to_string()))?;
        let program = Program::decode(header.program).map_err(|error| damaged(&error.to_string()))?;

        let mut blobs = Vec::with_capacity(header.blobs.len());
        for entry in &header.blobs {
            let start = position + padding(position);
            let blob = section(start, entry.size, &entry.hash)?;
            if bytes[position..start].iter().any(|&byte| byte != 0) {
                return Err(damaged("its padding is not zero"));
            }
            position = start + blob.len();
            blobs.push(blob);
        }
        if position != bytes.len() {
            return Err(damaged("it has bytes past its end"));
        }
        let pjx = Self { program, blobs };
        pjx.validate()?;
        Ok(pjx)
    }

    pub fn write_to(&self, writer: &mut dyn Write) -> std::io::Result<()> {
        let entry = |blob: &Bytes| BlobEntry { size: blob.len() as u64, hash: blake3::hash(blob).as_bytes().to_vec() };
        let header =
            Header { program: self.program.encode_to_vec().into(), blobs: self.blobs.iter().map(entry).collect() };
        let header = header.encode_to_vec();
        writer.write_all(MAGIC)?;
        writer.write_all(&self.format_version().to_le_bytes())?;
        writer.write_all(&(header.len() as u64).to_le_bytes())?;
        writer.write_all(blake3::hash(&header).as_bytes())?;
        writer.write_all(&header)?;
        let mut position = PREAMBLE_BYTES + header.len();
        for blob in &self.blobs {
            writer.write_all(&[0; ALIGNMENT as usize][..padding(position)])?;
            writer.write_all(blob)?;
            position += padding(position) + blob.len();
        }
        Ok(())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes).expect("writing to memory does not fail");
        bytes
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        write_atomically(path, |writer| Ok(self.write_to(writer)?))
    }
}
