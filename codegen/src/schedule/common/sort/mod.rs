//! What sorts and top-k share on every device.
//!
//! Every algorithm orders *records*: the values that are compared, and last the position that they came from. The
//! stored inputs are then evaluated at those positions, so no algorithm moves a payload.

pub mod bitonic;
pub mod merge;
pub mod record;
pub mod serial;
