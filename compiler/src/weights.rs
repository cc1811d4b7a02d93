//! The arrays that `--weights` binds at compile time.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use xlac_runtime::cli::Inputs;

use crate::cache::Key;

/// Clones are cheap, and so are comparisons and hashes.
#[derive(Clone)]
pub struct Weights {
    files: Arc<Inputs>,
    digest: Key,
}

impl Weights {
    /// Reads safetensors and `.npz` files.
    pub fn read(paths: &[PathBuf]) -> xlac_runtime::Result<Self> {
        let files = Inputs::read(paths, false)?;
        // A file's name can decide between subtrees that it fits equally well.
        let arrays =
            files.files().iter().flat_map(|(path, arrays)| arrays.iter().map(|array| (path.file_stem(), array)));
        let contents = arrays.map(|(stem, array)| (stem, &array.name, &array.shape, array.untyped, &array.data));
        Ok(Self { digest: Key::new("weights", &Vec::from_iter(contents)), files: Arc::new(files) })
    }

    pub(crate) fn files(&self) -> &Inputs {
        &self.files
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({})", self.digest)
    }
}

impl PartialEq for Weights {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Weights {}

impl Hash for Weights {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
