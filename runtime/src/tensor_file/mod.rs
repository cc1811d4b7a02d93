//! Arrays in files: NumPy's `.npy` and `.npz`, and safetensors.

mod npy;
mod npz;
mod safetensors;

use std::io::{Cursor, Write};
use std::path::Path;

use bytes::Bytes;

use crate::Result;
use crate::error::{ensure, error};
use crate::files::{self, write_atomically};
use crate::format::{ElementType, Shape};

/// A dense, row-major, little-endian array.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedArray {
    pub name: String,
    pub shape: Shape,
    pub data: Bytes,
    /// The file gives only the elements' size, one byte, as NumPy does for the types it lacks. `shape` says `ui8`.
    pub untyped: bool,
}

impl NamedArray {
    pub fn new(name: impl Into<String>, shape: Shape, data: impl Into<Bytes>) -> Self {
        Self { name: name.into(), shape, data: data.into(), untyped: false }
    }

    /// The `N` of `arr_N`, which is NumPy's name for an array that was saved without one.
    pub fn position(&self) -> Option<u64> {
        self.name.strip_prefix("arr_")?.parse().ok()
    }

    /// The shape to read the array as where `expected` is wanted: that one, unless the file says otherwise.
    pub fn shape_for(&self, expected: &Shape) -> Shape {
        let element = expected.element();
        let adopts = self.untyped && element.bytes() == 1 && !npy::is_native(element);
        Shape::new(if adopts { element } else { self.shape.element() }, self.shape.dims.clone())
    }
}

/// Reads a file of any of the three kinds, whatever its name.
pub fn read(path: &Path) -> Result<Vec<NamedArray>> {
    files::read(path).and_then(parse).map_err(|error| error.context(path.display()))
}

/// Arrays named `arr_0`, `arr_1`, … come first and in that order; any others in the order of the file.
pub fn parse(bytes: Bytes) -> Result<Vec<NamedArray>> {
    let mut arrays = if bytes.starts_with(npy::MAGIC) {
        vec![npy::parse("arr_0", bytes)?]
    } else if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"PK\x05\x06") {
        npz::parse(&bytes)?
    } else if bytes.get(8) == Some(&b'{') {
        safetensors::parse(&bytes)?
    } else {
        return Err(error!(InvalidArgument, "not a .npy, .npz or safetensors file"));
    };
    arrays.sort_by_key(|array| array.position().unwrap_or(u64::MAX));
    Ok(arrays)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
}

impl Format {
    /// The format that an output's extension asks for. A name without one, such as a pipe's, gets `.npz`.
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            None | Some("npz") => Ok(Self::Npz),
            Some("npy") => Ok(Self::Npy),
            Some("safetensors") => Ok(Self::Safetensors),
            Some(other) => Err(error!(
                InvalidArgument,
                "cannot write {}: arrays are written as .npz, .npy or .safetensors, not as .{other}",
                path.display()
            )),
        }
    }
}

/// Writes the [`Format`] that the name asks for. A failure leaves the old file.
pub fn write(path: &Path, arrays: &[NamedArray]) -> Result<()> {
    let format = Format::of(path)?;
    write_atomically(path, |writer| {
        for NamedArray { name, shape, data, .. } in arrays {
            ensure!(shape.checked_bytes() == Some(data.len() as u64), InvalidArgument, "{name} does not hold {shape}");
        }
        match (format, arrays) {
            (Format::Npy, [array]) => npy::write(writer, array),
            (Format::Npy, _) => Err(error!(InvalidArgument, "a .npy holds one array, not {}; use .npz", arrays.len())),
            (Format::Safetensors, _) => safetensors::write(writer, arrays),
            (Format::Npz, _) if files::is_regular(path) => npz::write(writer, arrays),
            // A zip writer seeks back to each entry's header, which a pipe cannot do.
            (Format::Npz, _) => {
                let mut archive = Cursor::new(Vec::new());
                npz::write(&mut archive, arrays)?;
                Ok(writer.write_all(archive.get_ref())?)
            }
        }
    })
}

/// No file has tokens, so they are written as empty arrays.
fn stored_shape(shape: &Shape) -> Shape {
    if shape.element() == ElementType::Token { Shape::new(ElementType::Bool, [0]) } else { shape.clone() }
}
