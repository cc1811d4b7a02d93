//! Finds the scalar operations of a loop's body that can be the lanes of one vector operation.
//!
//! It starts from the loop's state and works forward, a depth at a time. Operations of one depth never wait for each
//! other, so any of them may share an instruction; the question is only whose operands are already lined up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use xlac_ir::lir::{Block, Inst, Program, Reg, Stmt, Var};
use xlac_ir::scalar::ScalarOp;

/// The register in each lane, if there is one.
pub type Bundle = Vec<Option<Reg>>;

pub struct Bundles<'a> {
    pub definitions: FxHashMap<Reg, &'a Inst>,
    pub list: Vec<Bundle>,
    /// The bundle and the lane of each register that has them.
    pub places: FxHashMap<Reg, (usize, usize)>,
    /// The variables that the first bundles are read from.
    pub state: Vec<Vec<Var>>,
    program: &'a Program,
    vector_bytes: i64,
}

/// Where the lanes of one operand come from, the cheapest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// Each is in its own lane of this bundle.
    Lined(usize),
    Same(Reg),
    /// They are packed once, before the loop.
    Invariant,
    Scattered,
}

impl<'a> Bundles<'a> {
    pub fn find(program: &'a Program, body: &'a Block, vector_bytes: i64) -> Self {
        let (definitions, list, places, state) = Default::default();
        let mut bundles = Self { definitions, list, places, state, program, vector_bytes };
        let (mut depths, mut levels) = (FxHashMap::<Reg, usize>::default(), BTreeMap::<usize, Vec<Reg>>::new());
        let (mut olds, mut carried) = (FxHashMap::default(), Vec::new());
        for stmt in body {
            match stmt {
                Stmt::Let(reg, inst) => {
                    let depth = inst
                        .operands()
                        .iter()
                        .filter_map(|operand| depths.get(operand))
                        .max()
                        .map_or(0, |most| most + 1);
                    depths.insert(*reg, depth);
                    bundles.definitions.insert(*reg, inst);
                    match inst {
                        Inst::Get(var) => olds.extend([(*var, *reg)]),
                        _ if bundles.operation(*reg).is_some() => levels.entry(depth).or_default().push(*reg),
                        _ => {}
                    }
                }
                Stmt::Set(var, next) if bundles.is_candidate(*next) => {
                    carried.extend(olds.get(var).map(|&old| (*var, old, (depths.get(next).copied(), program.ty(old)))));
                }
                _ => {}
            }
        }
        // The elements of one array are neighbours, and their next values are computed alike.
        for array in carried.chunk_by(|a, b| a.2 == b.2) {
            let (side, most) = (array.len().isqrt(), bundles.most_lanes(array[0].1));
            let is_square = side * side == array.len() && array.len() > most;
            for row in array.chunks(if is_square { side.min(most) } else { most }).filter(|row| row.len() > 1) {
                bundles.state.push(row.iter().map(|element| element.0).collect());
                bundles.add(row.iter().map(|element| Some(element.1)).collect());
            }
        }
        levels.values().for_each(|level| bundles.group(level));
        bundles
    }

    fn is_candidate(&self, reg: Reg) -> bool {
        let ty = self.program.ty(reg);
        ty.lanes == 1 && ty.dtype.is_float() && ty.dtype.bits() >= 32
    }

    fn most_lanes(&self, reg: Reg) -> usize {
        (self.vector_bytes / self.program.ty(reg).dtype.bytes()) as usize
    }

    /// What defines `reg`, if that is arithmetic within one type.
    pub fn operation(&self, reg: Reg) -> Option<(ScalarOp, &'a [Reg])> {
        let Inst::Map(op, operands) = self.definitions.get(&reg)? else { return None };
        let is_uniform = operands.iter().all(|&operand| self.program.ty(operand) == self.program.ty(reg));
        (is_uniform && self.is_candidate(reg)).then_some((*op, operands))
    }

    fn add(&mut self, mut bundle: Bundle) {
        bundle.resize(bundle.len().next_power_of_two(), None);
        for (lane, reg) in bundle.iter().enumerate() {
            self.places.extend(reg.map(|reg| (reg, (self.list.len(), lane))));
        }
        self.list.push(bundle);
    }

    /// Bundles the operations of `level` that agree on an operation and on the source of each operand, the best first.
    fn group(&mut self, level: &[Reg]) {
        let mut kinds = BTreeMap::<_, (ScalarOp, Vec<Reg>)>::new();
        for (&reg, (op, operands)) in level.iter().filter_map(|reg| Some((reg, self.operation(*reg)?))) {
            for sources in self.readings(operands) {
                let kind = (sources, op.to_string(), self.most_lanes(reg));
                kinds.entry(kind).or_insert((op, Vec::new())).1.push(reg);
            }
        }
        let mut kinds: Vec<_> = kinds.into_iter().filter(|kind| kind.1.1.len() > 1).collect();
        kinds.sort_by_cached_key(|((sources, ..), (op, members))| {
            let lined = sources.iter().filter(|source| matches!(source, Source::Lined(_))).count();
            let gain = gain(*op, sources, &self.arrange(sources, members));
            Reverse((gain > 0, lined, !sources.contains(&Source::Scattered), gain))
        });
        for ((sources, ..), (op, members)) in kinds {
            while let Some(bundle) =
                Some(self.arrange(&sources, &members)).filter(|bundle| gain(op, &sources, bundle) > 0)
            {
                self.add(bundle);
            }
        }
    }

    /// Every way to name a source for each of `operands`. Those that are lined up must be so in one lane.
    fn readings(&self, operands: &[Reg]) -> Vec<Vec<Source>> {
        let lane_of = |reg: &Reg| self.places.get(reg).map(|&(bundle, lane)| (self.list[bundle].len(), lane));
        let mut readings = vec![Vec::new()];
        for operand in operands {
            let apart = if self.definitions.contains_key(operand) { Source::Scattered } else { Source::Invariant };
            let lined = self.places.get(operand).map(|place| Source::Lined(place.0));
            let extend = |known: &Vec<Source>| {
                let mut earlier = known.iter().zip(operands).filter(|pair| matches!(pair.0, Source::Lined(_)));
                let lined = lined.filter(|_| earlier.all(|pair| lane_of(pair.1) == lane_of(operand)));
                let sources = [Source::Same(*operand), apart].into_iter().chain(lined);
                sources.map(|source| [known, &[source][..]].concat()).collect::<Vec<_>>()
            };
            readings = readings.iter().flat_map(extend).collect();
        }
        readings
    }

    /// Gives lanes to as many of the `members` that have none yet as one vector holds.
    fn arrange(&self, sources: &[Source], members: &[Reg]) -> Bundle {
        let free = members.iter().copied().filter(|member| !self.places.contains_key(member));
        let lined = sources.iter().enumerate().find_map(|(position, source)| match source {
            Source::Lined(bundle) => Some((position, *bundle)),
            _ => None,
        });
        let Some((position, model)) = lined else { return free.take(self.most_lanes(members[0])).map(Some).collect() };
        let mut bundle = vec![None; self.list[model].len()];
        for member in free {
            bundle[self.places[&self.definitions[&member].operands()[position]].1].get_or_insert(member);
        }
        bundle
    }
}

/// The instructions that a bundle saves.
fn gain(op: ScalarOp, sources: &[Source], bundle: &Bundle) -> i64 {
    let others = bundle.iter().flatten().count().saturating_sub(1) as i64;
    let scattered = sources.iter().filter(|source| **source == Source::Scattered).count() as i64;
    // Results that later operations can use in the same lanes pay for gathering one operand.
    let continues = sources.iter().any(|source| matches!(source, Source::Lined(_)));
    others * (i64::from(op.cost()) + i64::from(continues) - scattered)
}
