//! Why a kernel has no code.

use crate::emit::Language;
use crate::machine::Machine;

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Error {
    #[error("{0} has no {1:?} code")]
    NoSuchLanguage(Machine, Language),
    #[error("{tool} failed: {log}")]
    Tool { tool: &'static str, log: String },
    #[error("{0}")]
    Refused(String),
}
