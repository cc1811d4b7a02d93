//! Works out which bytes a transfer copies this time.

use crate::Result;
use crate::format::Transfer;

#[derive(Clone, Copy)]
pub struct Bytes {
    pub to: usize,
    pub from: usize,
    pub size: u64,
}

impl Transfer {
    /// `addresses` are those of the command's accesses. `read` gives the contents of each (address, size), once the
    /// work before has written them.
    pub(super) fn resolve(
        &self,
        addresses: &[usize],
        read: impl FnOnce(&[(usize, u64)]) -> Result<[u64; 2]>,
    ) -> Result<Option<Bytes>> {
        let mut bytes = Bytes { to: addresses[addresses.len() - 1], from: addresses[0], size: self.size() };
        let sizes = self.index.iter().chain(&self.condition).map(|scalar| scalar.size);
        let scalars = Vec::from_iter(addresses[1..].iter().copied().zip(sizes));
        if scalars.is_empty() || bytes.size == 0 {
            return Ok(Some(bytes));
        }
        let values = read(&scalars)?;
        if let Some(index) = self.index {
            let number = if index.size == 4 { (values[0] as i32).into() } else { values[0] as i64 };
            let last = self.from.size.max(self.to.size) / bytes.size - 1;
            let offset = ((number.max(0) as u64).min(last) * bytes.size) as usize;
            *if self.to_host { &mut bytes.to } else { &mut bytes.from } += offset;
        }
        Ok((self.condition.is_none() || values[scalars.len() - 1] != 0).then_some(bytes))
    }
}
