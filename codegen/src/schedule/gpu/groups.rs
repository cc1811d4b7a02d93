//! Reduction groups: the threads of a block that share a row, and how they merge what each has reduced.

use std::ops::Range;

use xlac_ir::DType;
use xlac_ir::index::{Expr, Guard};
use xlac_ir::lir::{Builder, Inst, Reg, Shuffle, Stmt};

use crate::schedule::common::evaluate::thread;
use crate::schedule::common::evaluate::{Indexing, Partial, Place, Reduction, lane};
use crate::schedule::common::space::position;

/// A block is `count` groups of `size` threads. Both are powers of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReductionGroups {
    pub count: i64,
    pub size: i64,
    /// Neighbouring threads are in different groups, rather than in the same.
    pub interleaved: bool,
    pub warp: i64,
}

impl ReductionGroups {
    pub fn threads(self) -> u32 {
        (self.count * self.size) as u32
    }

    /// The threads that have the same place in their groups, as groups of their own.
    pub fn crossed(self) -> Self {
        Self { count: self.size, size: self.count, interleaved: !self.interleaved, ..self }
    }

    /// A thread's place in its group.
    pub fn member(self, b: &mut Builder) -> Expr {
        if self.interleaved { thread(b).floor_div(self.count) } else { thread(b).modulo(self.size) }
    }

    pub fn group(self, b: &mut Builder) -> Expr {
        self.crossed().member(b)
    }

    /// True in the first `count` members of each group.
    pub fn first(self, b: &mut Builder, count: i64) -> Option<Reg> {
        let member = self.member(b);
        b.holds(&Guard::within(&member, count))
    }

    /// How many threads apart the members are.
    fn spacing(self) -> i64 {
        if self.interleaved { self.count } else { 1 }
    }

    /// How many members of a group are in one warp.
    fn in_warp(self) -> i64 {
        (self.warp / self.spacing()).clamp(1, self.size)
    }

    pub fn spans_warps(self) -> bool {
        self.in_warp() < self.size
    }

    /// Gives every member the results of its group.
    pub fn merge(self, b: &mut Builder, reductions: &[Reduction], partials: Vec<Partial>) -> Vec<Partial> {
        let (partials, shared) = self.publish(b, reductions, partials);
        self.collect(b, reductions, partials, &shared)
    }

    /// Runs `then` on the results in the first member of each group, which spares the other warps some work.
    pub fn merge_in_first(
        self,
        b: &mut Builder,
        reductions: &[Reduction],
        partials: Vec<Partial>,
        then: impl FnOnce(&mut Builder, Vec<Partial>),
    ) {
        let (partials, shared) = self.publish(b, reductions, partials);
        let first_warp = self.first(b, self.in_warp());
        b.masked(first_warp, |b| {
            let results = self.collect(b, reductions, partials, &shared);
            let first = self.first(b, 1);
            b.masked(first, |b| then(b, results));
        });
    }

    /// Merges within each warp, and leaves the results in shared memory if a group has several.
    fn publish(
        self,
        b: &mut Builder,
        reductions: &[Reduction],
        partials: Vec<Partial>,
    ) -> (Vec<Partial>, Vec<Vec<Place>>) {
        if !self.spans_warps() || partials.is_empty() {
            return (self.butterfly(b, reductions, partials, 1..self.in_warp()), Vec::new());
        }
        let (member, group) = (self.member(b), self.group(b));
        let entry = member.floor_div(self.in_warp()) * self.count + group;
        let mut write = |(reduction, partial): (&Reduction, &Partial)| {
            let lanes = i64::from(b.ty(partial[0]).lanes);
            let sharers = lanes.min(self.in_warp());
            let (share, first_lane) = self.share_out(b, reduction, partial.clone(), sharers);
            let share = self.butterfly(b, &[*reduction], vec![share], sharers..self.in_warp()).remove(0);
            let leads = b.holds(&Guard::within(&member.modulo(self.in_warp()), sharers));
            let write = |value: Reg| {
                let ty = b.ty(value);
                let place = Place::shared(b, ty.dtype, self.size / self.in_warp() * self.count * lanes);
                place.store(b, &(entry.clone() * lanes + first_lane.clone() + lane(ty.lanes)), leads, value, ty.lanes);
                place
            };
            share.into_iter().map(write).collect()
        };
        let shared = reductions.iter().zip(&partials).map(&mut write).collect();
        b.stmt(Stmt::Barrier);
        (partials, shared)
    }

    /// Merges each run of `members` so that each is left with a share of the lanes, which takes fewer shuffles than
    /// leaving each with all. Gives the share and the number of its first lane.
    fn share_out(self, b: &mut Builder, reduction: &Reduction, mut partial: Partial, members: i64) -> (Partial, Expr) {
        let mut first_lane = Expr::from(0);
        for level in 0..members.ilog2() {
            let (bit, half) = (self.member(b).floor_div(1 << level).modulo(2), b.ty(partial[0]).lanes / 2);
            let (upper, distance) = (b.index(&bit), b.int(DType::I32, self.spacing() << level));
            let upper = b.convert(upper, DType::Bool);
            let trade = |&value: &Reg| {
                let lanes: Vec<Reg> = (0..2 * half).map(|lane| b.extract(value, lane)).collect();
                let (low, high) = (b.pack(&lanes[..half as usize]), b.pack(&lanes[half as usize..]));
                let given = b.select(upper, low, high);
                (b.select(upper, high, low), exchange(b, given, distance))
            };
            let (kept, received): (Partial, Partial) = partial.iter().map(trade).unzip();
            partial = reduction.merge(b, &kept, &received);
            first_lane = first_lane + bit * half.into();
        }
        (partial, first_lane)
    }

    fn collect(
        self,
        b: &mut Builder,
        reductions: &[Reduction],
        partials: Vec<Partial>,
        shared: &[Vec<Place>],
    ) -> Vec<Partial> {
        if shared.is_empty() {
            return partials;
        }
        let entries = self.size / self.in_warp();
        let readers = self.in_warp().min(entries);
        let (reader, group) = (self.member(b).modulo(readers), self.group(b));
        let read = |((reduction, places), own): ((&Reduction, &Vec<Place>), &Partial)| {
            let lanes = b.ty(own[0]).lanes;
            let entry = |b: &mut Builder, turn: i64| -> Partial {
                let offset = position(&((reader.clone() + turn * readers) * self.count + group.clone()), lanes);
                places.iter().map(|place| place.load(b, &offset, &Guard::default(), lanes)).collect()
            };
            (1..entries / readers).fold(entry(b, 0), |merged, turn| {
                let next = entry(b, turn);
                reduction.merge(b, &merged, &next)
            })
        };
        let partials = reductions.iter().zip(shared).zip(&partials).map(read).collect();
        self.butterfly(b, reductions, partials, 1..readers)
    }

    /// A butterfly of shuffles. Each member's result covers `run.start` members of its warp before, and `run.end`
    /// after.
    fn butterfly(
        self,
        b: &mut Builder,
        reductions: &[Reduction],
        mut all: Vec<Partial>,
        run: Range<i64>,
    ) -> Vec<Partial> {
        for level in run.start.ilog2()..run.end.ilog2() {
            let distance = b.int(DType::I32, self.spacing() << level);
            for (reduction, partial) in reductions.iter().zip(&mut all) {
                let other: Partial = partial.iter().map(|&value| exchange(b, value, distance)).collect();
                *partial = reduction.merge(b, partial, &other);
            }
        }
        all
    }
}

fn exchange(b: &mut Builder, value: Reg, distance: Reg) -> Reg {
    let lanes = 0..b.ty(value).lanes;
    let lanes = lanes.map(|lane| {
        let scalar = b.extract(value, lane);
        b.inst(Inst::Shuffle(Shuffle::Xor, scalar, distance), b.ty(scalar))
    });
    let lanes: Vec<Reg> = lanes.collect();
    b.pack(&lanes)
}
