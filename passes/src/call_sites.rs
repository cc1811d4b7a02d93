//! Where inlined nodes were called from, so that each use of a function is attributed to its own caller.

use xlac_ir::graph::Origin;

/// The front end's origins are below this.
const FIRST: usize = 1 << 31;

/// Each entry is an origin: a call's, and then one within its callee.
#[derive(Clone, Debug, Default)]
pub struct CallSites(Vec<[Origin; 2]>);

impl CallSites {
    pub(crate) fn add(&mut self, call: Origin, inner: Origin) -> Origin {
        self.0.push([call, inner]);
        Origin::new(FIRST + self.0.len() - 1)
    }

    /// The front end's origins of the calls that lead to `origin`, the outermost first, and last its own.
    pub fn stack(&self, origin: Origin) -> Vec<Origin> {
        let (mut stack, mut pending) = (Vec::new(), vec![origin]);
        while let Some(origin) = pending.pop() {
            match origin.index().checked_sub(FIRST) {
                Some(entry) => pending.extend(self.0[entry].iter().rev()),
                None => stack.push(origin),
            }
        }
        stack
    }
}
