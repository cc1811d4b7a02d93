//! Drops the fill of a loop's stacked output, if the loop overwrites all of it.

use super::Region;
use crate::analysis::stacking::unread_fills;

pub fn remove(region: &mut Region) {
    let unread = unread_fills(&region.graph);
    region.tasks.retain(|task| !matches!(task.footprint.writes[..], [only] if unread.contains(&only)));
}
