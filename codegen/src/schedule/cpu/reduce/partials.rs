//! Results that several blocks each compute a part of. They are merged in a fixed order by a later launch.

use xlac_ir::index::{Expr, Guard};
use xlac_ir::kernel::Nest;
use xlac_ir::lir::{Builder, Reg};

use crate::schedule::common::evaluate::{Cascade, Indexing, Partial, Place, Reduction};
use crate::schedule::common::phase::Context;

/// For each input of one reduction, an array of `parts` by `size` in the workspace.
pub struct Partials {
    /// The arrays of each level of the cascade.
    levels: Vec<Vec<Place>>,
    parts: i64,
    size: i64,
}

impl Partials {
    pub fn new(
        nest: &Nest,
        reduction: &Reduction,
        [parts, size]: [i64; 2],
        cascade: &Cascade,
        context: &mut Context,
    ) -> Self {
        let level =
            |_| reduction.inputs.iter().map(|&input| context.reserve(nest.node(input).dtype, parts * size)).collect();
        Self { levels: (0..cascade.levels()).map(level).collect(), parts, size }
    }

    pub fn load(&self, b: &mut Builder, level: usize, part: &Expr, position: &Expr, lanes: u32) -> Partial {
        let offset = part.clone() * self.size + position.clone();
        self.levels[level].iter().map(|place| place.load(b, &offset, &Guard::default(), lanes)).collect()
    }

    pub fn store(&self, b: &mut Builder, level: usize, part: &Expr, position: &Expr, partial: &[Reg], lanes: u32) {
        let offset = part.clone() * self.size + position.clone();
        self.levels[level].iter().zip(partial).for_each(|(place, &value)| place.store(b, &offset, None, value, lanes));
    }

    /// Merges the top levels of all parts.
    pub fn total(&self, b: &mut Builder, reduction: &Reduction, position: &Expr, lanes: u32) -> Partial {
        let top = self.levels.len() - 1;
        let first = self.load(b, top, &0.into(), position, lanes);
        let total = Cascade::default().start(b).accumulator(b, reduction.combiner, &first);
        b.repeat(self.parts - 1, |b, part| {
            total.update(b, |b, before| {
                let next = self.load(b, top, &(part + 1), position, lanes);
                reduction.merge(b, before, &next)
            });
        });
        total.total(b)
    }
}
