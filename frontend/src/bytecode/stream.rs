//! The primitives of MLIR's bytecode: variable-width integers, lists and sections.

use super::Result;

/// A range of the file that is read from the front. Offsets count from the file's start, as alignment does.
#[derive(Clone, Copy, Default)]
pub struct Stream<'b> {
    file: &'b [u8],
    at: usize,
}

impl<'b> Stream<'b> {
    pub fn new(file: &'b [u8]) -> Self {
        Self { file, at: 0 }
    }

    pub fn rest(&self) -> &'b [u8] {
        &self.file[self.at..]
    }

    pub fn is_empty(&self) -> bool {
        self.rest().is_empty()
    }

    /// Splits off the next `length` bytes.
    pub fn take(&mut self, length: usize) -> Result<Self> {
        if length > self.rest().len() {
            return Err(format!("the data ends early, at byte {}", self.file.len()));
        }
        let part = Self { file: &self.file[..self.at + length], at: self.at };
        self.at += length;
        Ok(part)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest()[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    pub fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.take(more as usize)?.rest().iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn double(&mut self) -> Result<f64> {
        Ok(f64::from_bits(self.signed()? as u64))
    }

    pub fn index(&mut self) -> Result<usize> {
        Ok(usize::try_from(self.unsigned()?).unwrap_or(usize::MAX))
    }

    /// An index, and the flag in its lowest bit.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        let value = self.index()?;
        Ok((value >> 1, value & 1 == 1))
    }

    /// A count, then as many items. Each takes a byte at least, so a damaged count runs out of data, not of memory.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.index()?).map(|_| item(self)).collect()
    }

    /// A length, then as many bytes.
    pub fn blob(&mut self) -> Result<Self> {
        let length = self.index()?;
        self.take(length)
    }

    /// Text that ends at a zero byte.
    pub fn text(&mut self) -> Result<&'b str> {
        let length = self.rest().iter().position(|&byte| byte == 0).unwrap_or(self.rest().len());
        str::from_utf8(&self.take(length + 1)?.rest()[..length]).map_err(|_| "a name is not UTF-8".into())
    }

    pub fn align(&mut self, alignment: usize) -> Result<()> {
        let aligned = self.at.checked_next_multiple_of(alignment).ok_or("an alignment is out of range")?;
        self.take(aligned - self.at).map(drop)
    }

    /// A section's number and contents.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        let (header, length) = (self.byte()?, self.index()?);
        if header & 0x80 != 0 {
            let alignment = self.index()?;
            self.align(alignment)?;
        }
        Ok((header & 0x7F, self.take(length)?))
    }
}

/// The entry at `index` of the table of `what`s.
pub fn entry<'t, T>(table: &'t [T], index: usize, what: &str) -> Result<&'t T> {
    table.get(index).ok_or_else(|| format!("{what} {index} does not exist"))
}
