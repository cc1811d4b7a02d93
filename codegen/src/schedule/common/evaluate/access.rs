//! Loads and stores of arrays, as wide as their offsets allow.

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard, Variable};
use xlac_ir::lir::{Address, Builder, Inst, Memory, Reg, Stmt, Type, Var};
use xlac_ir::scalar::{Scalar, ScalarOp};

use super::index::{Indexing, LANE, alignment, lane, lane_steps, plain_guard, register, variable};
use crate::schedule::common::arithmetic::{Arithmetic, ceil_div, power_above};

/// The most consecutive vectors that are loaded to pick one vector's lanes from.
const MAX_PIECES: usize = 4;
/// The longest table whose elements are all loaded, and then selected.
const MAX_SELECTED: i64 = 8;

/// An array somewhere in memory: a kernel's buffer, or a part of the workspace or of shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub memory: Memory,
    /// In elements, and a multiple of 16 bytes.
    pub start: i64,
    pub dtype: DType,
    pub elements: i64,
    /// Nothing writes it during the launch, so its loads may be shared and moved.
    pub constant: bool,
    /// Nor do earlier launches that may still be running.
    pub settled: bool,
    /// A vector access is fast only if it is aligned and has one mask for all lanes, as on a GPU.
    pub strict: bool,
    /// See [`Address::nontemporal`].
    pub nontemporal: bool,
    /// Each block has an array of its own, this many elements after that of the block before.
    pub per_block: i64,
    /// In place of memory, each thread holds the only element here.
    pub register: Option<Var>,
}

impl Place {
    /// A writable array at the start of a GPU's `memory`.
    pub fn new(memory: Memory, dtype: DType, elements: i64) -> Self {
        let (constant, settled, strict, nontemporal) = (false, false, true, false);
        Self { memory, start: 0, dtype, elements, constant, settled, strict, nontemporal, per_block: 0, register: None }
    }

    /// A new array in the shared memory of a block of threads.
    pub fn shared(b: &mut Builder, dtype: DType, elements: i64) -> Self {
        Self::new(b.shared(elements * dtype.bytes()), dtype, elements)
    }

    /// Where the element at `offset` is in the whole memory.
    pub(super) fn position(&self, b: &mut Builder, offset: &Expr) -> Expr {
        match self.per_block {
            0 => offset.clone() + self.start,
            step => offset.clone() + self.start + variable(b.block_id(), b.program.blocks) * step,
        }
    }

    /// The same bytes as elements of another type.
    pub fn viewed_as(self, dtype: DType) -> Self {
        let [start, elements, per_block] =
            [self.start, self.elements, self.per_block].map(|count| count * self.dtype.bytes() / dtype.bytes());
        Self { dtype, start, elements, per_block, ..self }
    }

    /// The address of consecutive elements from a scalar `offset`, or of each lane's own from a vector.
    pub fn address(&self, b: &mut Builder, offset: &Expr, lanes: u32) -> Address {
        let offset = self.position(b, offset);
        let most = lanes.min((16 / self.dtype.bytes()) as u32);
        let reg = if self.strict { b.index(&offset) } else { b.wide_index(&offset) };
        Address::new(self.memory, reg).aligned(if b.ty(reg).lanes == 1 { alignment(&offset, most) } else { 1 })
    }

    pub(super) fn read(&self, b: &mut Builder, offset: &Expr, mask: Option<Reg>, lanes: u32) -> Reg {
        let (address, ty) = (self.address(b, offset, lanes).masked(mask), Type { dtype: self.dtype, lanes });
        if self.constant { b.invariant(Inst::Load(address), ty) } else { b.load(address, ty) }
    }

    /// The element at `offset` in each lane, or zero where `guard` fails. A scalar if neither depends on the lane.
    pub fn load(&self, b: &mut Builder, offset: &Expr, guard: &Guard, lanes: u32) -> Reg {
        self.load_within(b, offset, guard, &Guard::default(), lanes)
    }

    /// As [`Self::load`], but where `needed` fails the offset may be out of range, and the value does not matter.
    pub(super) fn load_within(&self, b: &mut Builder, offset: &Expr, guard: &Guard, needed: &Guard, lanes: u32) -> Reg {
        let whole = plain_guard(&guard.clone().and(needed));
        let zero = b.constant(Scalar::zero(self.dtype), 1);
        if whole.is_never() {
            return zero;
        }
        if let Some(register) = self.register {
            let value = b.get(register);
            return b.holds(guard).map_or(value, |mask| b.select(mask, value, zero));
        }
        let mask = b.holds(&whole);
        let varies = mask.is_some_and(|mask| b.ty(mask).lanes > 1);
        let Some((base, steps)) = lane_steps(b, offset, lanes) else {
            let selected = if self.strict || mask.is_some() { None } else { self.select_among_few(b, offset) };
            return selected.unwrap_or_else(|| self.read(b, offset, mask, lanes));
        };
        let first = base.clone() + steps[0];
        if steps.iter().all(|&step| step == steps[0]) {
            if !varies {
                return self.read(b, &first, mask, 1);
            }
            let exists = b.holds(&Guard::within(&first, self.elements));
            let value = self.read(b, &first, exists, 1);
            return b.holds(guard).map_or(value, |mask| b.select(mask, value, zero));
        }
        let consecutive = is_consecutive(&steps);
        let piece = self.piece(lanes);
        if consecutive && (!self.strict || !varies && alignment(&first, piece) == piece) {
            return self.read(b, &first, mask, lanes);
        }
        if let Some(picked) = self.pick(b, &base, &steps).or_else(|| self.spread(b, &base, &steps)) {
            return b.holds(guard).map_or(picked, |mask| b.select(mask, picked, zero));
        }
        if !self.strict && !varies {
            if let Some(transposed) = self.load_transposed(b, &base, &steps, mask) {
                return transposed;
            }
            // Scalar loads at known distances are quicker than a gather.
            let elements: Vec<Reg> = steps.iter().map(|&step| self.read(b, &(base.clone() + step), mask, 1)).collect();
            return b.pack(&elements);
        }
        self.read(b, if consecutive { &first } else { offset }, mask, lanes)
    }

    /// Asks for the cache line of the element at a scalar `offset`, which may be out of range.
    pub fn prefetch(&self, b: &mut Builder, offset: &Expr) {
        let byte = self.position(b, offset) * self.dtype.bytes();
        let byte = b.wide_index(&byte);
        b.stmt(Stmt::Prefetch(Address::new(self.memory, byte)));
    }

    /// The lanes of the widest access that a vector of `lanes` is moved in.
    fn piece(&self, lanes: u32) -> u32 {
        if self.strict { lanes.min((16 / self.dtype.bytes()) as u32) } else { lanes }
    }

    /// Loads the whole vectors that cover the lanes, if they are few, and picks from them. Shifted, reversed and
    /// interleaved reads of one array thereby share their loads.
    fn pick(&self, b: &mut Builder, base: &Expr, steps: &[i64]) -> Option<Reg> {
        let lanes = steps.len() as u32;
        let piece = self.piece(lanes);
        let width = i64::from(piece);
        let mut pieces: Vec<i64> = steps.iter().map(|step| step.div_euclid(width)).collect();
        pieces.sort_unstable();
        pieces.dedup();
        let tiles = alignment(base, piece) == piece && self.elements % width == 0;
        if !tiles || pieces.len() > MAX_PIECES * (lanes / piece) as usize || pieces.len() == steps.len() {
            return None;
        }
        let loaded: Vec<Reg> = (pieces.iter())
            .map(|number| {
                let start = base.clone() + number * width;
                let mask = b.holds(&Guard::within(&start, self.elements));
                self.read(b, &start, mask, piece)
            })
            .collect();
        let source = |step: &i64| (pieces.partition_point(|&at| at < step.div_euclid(width)), step.rem_euclid(width));
        let sources: Vec<(usize, i64)> = steps.iter().map(source).collect();
        if self.strict {
            let scalars: Vec<Reg> = sources.iter().map(|&(at, lane)| b.extract(loaded[at], lane as u32)).collect();
            return Some(b.pack(&scalars));
        }
        Some(permute_all(b, &loaded, &sources))
    }

    /// Where alignment does not matter: loads all that lies between the lanes, if that is little, and picks from it.
    fn spread(&self, b: &mut Builder, base: &Expr, steps: &[i64]) -> Option<Reg> {
        let (least, most) = (*steps.iter().min()?, *steps.iter().max()?);
        let width = power_above(most - least + 1);
        if self.strict || width > (MAX_PIECES * steps.len()) as i64 {
            return None;
        }
        let start = base.clone() + least;
        let (lanes, span, (low, high)) = (steps.len() as i64, most - least + 1, start.bounds());
        if low >= 0 && span > lanes && (span..width).contains(&(self.elements - high)) {
            // The last vector overlaps the one before, and so needs no mask at the end of the array.
            let first = |number: i64| (number * lanes).min(span - lanes);
            let read = |number| self.read(b, &(start.clone() + first(number)), None, lanes as u32);
            let loaded: Vec<Reg> = (0..ceil_div(span, lanes)).map(read).collect();
            let source = |at: i64| ((at / lanes) as usize, at - first(at / lanes));
            return Some(permute_all(b, &loaded, &Vec::from_iter(steps.iter().map(|step| source(step - least)))));
        }
        let mask = b.holds(&Guard::within(&(start.clone() + lane(width as u32)), self.elements));
        let all = self.read(b, &start, mask, width as u32);
        Some(b.permute(all, all, steps.iter().map(|step| (step - least) as u32).collect()))
    }

    /// If the lanes differ only by an index with a few values, a tree of selects by its bits is quicker than a gather.
    fn select_among_few(&self, b: &mut Builder, offset: &Expr) -> Option<Reg> {
        let mut varying = Vec::new();
        offset.for_each_variable(|found| {
            varying.extend((register(found).0 == LANE || b.ty(register(found)).lanes > 1).then_some(found));
        });
        let [index @ Variable::Symbol { min: 0, max: last @ ..MAX_SELECTED, .. }] = varying[..] else { return None };
        if !Guard::within(offset, self.elements).is_always() {
            return None;
        }
        let at = |value: i64| offset.substitute(&mut |found| (found == index).then(|| value.into()));
        let mut choices: Vec<Reg> = (0..=last).map(|value| self.read(b, &at(value), None, 1)).collect();
        for bit in 0..power_above(last + 1).ilog2() {
            let masked = b.and(register(index), 1 << bit);
            let is_clear = b.equal(masked, 0);
            let choose = |pair: &[Reg]| pair.get(1).map_or(pair[0], |&odd| b.select(is_clear, pair[0], odd));
            choices = choices.chunks(2).map(choose).collect();
        }
        Some(choices[0])
    }

    /// Writes `value` at `offset` in each lane where `mask` is true. Of lanes that collide, any one wins.
    pub fn store(&self, b: &mut Builder, offset: &Expr, mask: Option<Reg>, value: Reg, lanes: u32) {
        if let Some(register) = self.register {
            return b.masked(mask, |b| b.set(register, value));
        }
        let varying = mask.filter(|&mask| b.ty(mask).lanes > 1);
        let steps = lane_steps(b, offset, lanes);
        if steps.is_some() && !offset.uses_axis(LANE) && b.ty(value).lanes == 1 {
            let any = varying.map(|mask| b.inst(Inst::Any(mask), Type::scalar(DType::Bool)));
            let address = self.address(b, offset, 1).masked(any.or(mask));
            return b.store(address, value);
        }
        let value = b.splat(value, lanes);
        if let Some((base, steps)) =
            steps.as_ref().filter(|(_, steps)| !self.strict && varying.is_none() && !is_consecutive(steps))
        {
            return b.masked(mask, |b| {
                for (lane, &step) in (0..).zip(steps) {
                    let (address, element) = (self.address(b, &(base.clone() + step), 1), b.extract(value, lane));
                    b.store(address, element);
                }
            });
        }
        let Some((base, steps)) = steps.filter(|(_, steps)| is_consecutive(steps)) else {
            let offsets = self.position(b, offset);
            let offsets = b.index(&offsets);
            let offsets = b.splat(offsets, lanes);
            return b.store(Address::new(self.memory, offsets).masked(mask), value);
        };
        let address = self.address(b, &(base + steps[0]), lanes);
        let address = Address {
            nontemporal: self.nontemporal && i64::from(address.aligned) * self.dtype.bytes() >= 16,
            ..address
        };
        match varying {
            Some(varying) if self.strict && address.aligned > 1 => {
                let missing = b.map(ScalarOp::Not, &[varying]);
                let partial = b.inst(Inst::Any(missing), Type::scalar(DType::Bool));
                b.branch(partial, |b| b.store(address.masked(mask), value), |b| b.store(address, value));
            }
            _ => b.store(address.masked(mask), value),
        }
    }
}

/// For each lane, `sources` has the number of one of the `vectors`, and a lane of that.
fn permute_all(b: &mut Builder, vectors: &[Reg], sources: &[(usize, i64)]) -> Reg {
    let first = b.permute(vectors[0], vectors[0], sources.iter().map(|source| source.1 as u32).collect());
    (1..vectors.len()).fold(first, |merged, next| {
        let lanes = sources.len() as u32;
        let pick = |(lane, &(at, from)): (u32, &(usize, i64))| if at == next { lanes + from as u32 } else { lane };
        b.permute(merged, vectors[next], (0..).zip(sources).map(pick).collect())
    })
}

pub(super) fn is_consecutive(steps: &[i64]) -> bool {
    steps.windows(2).all(|pair| pair[1] == pair[0] + 1)
}
