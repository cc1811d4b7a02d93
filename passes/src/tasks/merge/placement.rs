//! Whether two groups of tasks can be one nest, and if so, how the axes of one read in terms of the other's.

use xlac_ir::graph::Value;
use xlac_ir::index::{Coords, Expr, axes_of, delinearize, is_oversized, linearize};
use xlac_ir::kernel::Form;

use crate::remarks::NotMerged;
use crate::tasks::normalize::{axes_at, dense_axes};
use crate::tasks::{Task, Writes, value_in};

/// Tasks that share one set of axes.
#[derive(Clone, Debug)]
pub struct Group {
    pub extents: Vec<i64>,
    pub outer: usize,
    pub form: Form,
    pub members: Vec<Member>,
    pub accesses: Vec<Access>,
    pub nodes: usize,
    /// It has a scatter that replaces elements, which only a map can take, and one whose updates collide.
    pub needs_a_map: bool,
    pub collides: bool,
    /// It writes over a donated argument, which takes a store at every point.
    pub in_place: bool,
    /// It has one matmul, whose tile pipeline can take a second that shares an operand.
    pub pairs_up: bool,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub task: usize,
    /// The task's own axes, in terms of the group's.
    pub axes: Coords,
    /// Its reductions run across the group's rows.
    pub across_rows: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub value: Value,
    pub offset: Expr,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// By a member that has a point for each of the group's.
    Read,
    /// By a member that has a point for each row.
    RowRead,
    Write,
    /// Complete only once all rows are done: a column sum, or a scatter and its destination.
    LateWrite,
    /// Of one part of a concatenation. The parts do not overlap.
    PartWrite,
}

impl Kind {
    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::LateWrite | Self::PartWrite)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The newcomer has a point for each of the group's, and reduces along the row if at all.
    Whole,
    /// It is a map with a point for each row.
    Rows,
    /// It reduces across the rows.
    Columns,
}

/// A group as it would be inside another.
pub struct Placed {
    pub fit: Fit,
    pub members: Vec<Member>,
    pub accesses: Vec<Access>,
}

impl Group {
    pub fn of(number: usize, task: &Task, in_place: bool) -> Self {
        let (nest, updates) = (&task.work.nests()[0], &task.footprint.updates[..]);
        let access = |buffer, offset: &Expr, kind| Access { value: value_in(buffer), offset: offset.clone(), kind };
        let kind = match updates {
            [] if task.writes == Writes::Part => Kind::PartWrite,
            [] => Kind::Write,
            _ => Kind::LateWrite,
        };
        let destinations = updates.iter().map(|&(_, value)| Access { value, offset: Expr::default(), kind });
        let writes = nest.stores.iter().map(|store| access(store.buffers[0], &store.offset, kind)).chain(destinations);
        let accesses = nest.loads().map(|(buffer, offset)| access(buffer, offset, Kind::Read)).chain(writes).collect();
        let members = vec![Member { task: number, axes: axes_of(&nest.extents), across_rows: false }];
        Self {
            extents: nest.extents.clone(),
            outer: nest.outer,
            form: nest.form,
            members,
            accesses,
            nodes: nest.nodes.len(),
            needs_a_map: !updates.is_empty() && task.writes != Writes::Colliding,
            collides: task.writes == Writes::Colliding,
            in_place,
            pairs_up: false,
        }
    }

    pub fn rows(&self) -> i64 {
        self.extents[..self.outer].iter().product()
    }

    pub fn row_length(&self) -> i64 {
        self.extents[self.outer..].iter().product()
    }

    pub fn absorb(&mut self, other: &Group, placed: Placed) {
        self.members.extend(placed.members);
        for access in placed.accesses {
            if !self.accesses.contains(&access) {
                self.accesses.push(access);
            }
        }
        self.nodes += other.nodes;
        self.needs_a_map |= other.needs_a_map;
        self.collides |= other.collides;
        self.in_place |= other.in_place;
        self.pairs_up &= other.form == Form::Map;
    }

    /// Row-major positions among the rows, and along the row.
    fn positions(&self) -> (Expr, Expr) {
        let axes = axes_of(&self.extents);
        let position = |range: std::ops::Range<usize>| linearize(&axes[range.clone()], &self.extents[range]);
        (position(0..self.outer), position(self.outer..axes.len()))
    }

    /// Ways to number the points of the first `axes` axes, those by which the group touches `link` first.
    fn numberings(&self, axes: usize, link: Value) -> Vec<Expr> {
        let (row, place) = self.positions();
        let mut dense: Vec<_> =
            self.accesses.iter().filter(|access| dense_axes(&access.offset) == Some((1 << axes) - 1)).collect();
        dense.sort_by_key(|access| access.value != link);
        let plain = if axes == self.outer {
            vec![row]
        } else {
            vec![row.clone() * self.row_length() + place.clone(), place * self.rows() + row]
        };
        let mut numberings = Vec::new();
        for numbering in dense.into_iter().map(|access| access.offset.clone()).chain(plain) {
            if !numberings.contains(&numbering) {
                numberings.push(numbering);
            }
        }
        numberings
    }

    /// Each way in which the shapes allow `other` to run on this group's axes.
    fn fits(&self, other: &Group, link: Value) -> Vec<(Fit, Coords)> {
        let (rows, length) = (self.rows(), self.row_length());
        let (row, place) = self.positions();
        let split = |outer: &Expr, inner: &Expr| {
            [delinearize(outer, &other.extents[..other.outer]), delinearize(inner, &other.extents[other.outer..])]
                .concat()
        };
        let as_map = |fit, axes| {
            let (ours, theirs) = (self.numberings(axes, link), other.numberings(other.outer, link));
            let pairs = theirs.iter().flat_map(|theirs| ours.iter().map(move |ours| (theirs, ours)));
            pairs.map(|(theirs, ours)| (fit, axes_at(theirs, ours, other.outer))).collect()
        };
        match (self.form, other.form) {
            (Form::Map, Form::Map) if other.rows() == rows => as_map(Fit::Whole, self.outer),
            _ if other.needs_a_map => Vec::new(),
            (Form::Reduce, Form::Map) if other.collides && other.rows() == rows * length && self.is_one_pass() => {
                as_map(Fit::Whole, self.extents.len())
            }
            _ if other.collides => Vec::new(),
            (Form::Reduce | Form::Contraction { .. }, Form::Map) if other.rows() == rows => {
                as_map(Fit::Rows, self.outer)
            }
            (Form::Contraction { .. }, _) if self.pairs_with(other) => vec![(Fit::Rows, axes_of(&self.extents))],
            (Form::Reduce | Form::Scan, Form::Map) if other.rows() == rows * length => {
                as_map(Fit::Whole, self.extents.len())
            }
            (Form::Reduce, Form::Reduce) => {
                let mut fits = Vec::new();
                if (other.rows(), other.row_length()) == (rows, length) {
                    fits.extend(self.numberings(self.outer, link).iter().map(|row| (Fit::Whole, split(row, &place))));
                }
                if (other.rows(), other.row_length()) == (length, rows) && other.is_one_pass() && !self.collides {
                    fits.push((Fit::Columns, split(&place, &row)));
                }
                fits
            }
            _ => Vec::new(),
        }
    }

    /// Whether the two are matmuls of one shape and one shared operand, as the gate and the value of a SwiGLU are.
    fn pairs_with(&self, other: &Group) -> bool {
        let is_shared = |access: &Access| access.offset.uses_axis(self.outer as u32) && other.accesses.contains(access);
        self.pairs_up
            && other.pairs_up
            && (self.form, &self.extents, self.outer) == (other.form, &other.extents, other.outer)
            && self.accesses.iter().any(is_shared)
    }

    fn writes_by_row(&self, access: &Access) -> bool {
        access.kind.is_write() && (self.outer..self.extents.len()).all(|axis| !access.offset.uses_axis(axis as u32))
    }

    /// Whether nothing in the group waits for a reduction, or works row by row.
    fn is_one_pass(&self) -> bool {
        let is_read = |value| self.accesses.iter().any(|access| access.value == value && !access.kind.is_write());
        self.members.iter().all(|member| !member.across_rows)
            && self
                .accesses
                .iter()
                .all(|access| access.kind != Kind::RowRead && !(self.writes_by_row(access) && is_read(access.value)))
    }

    /// Whether work along the row would wait for a value of the whole row, and so need a pass of its own.
    pub fn needs_second_pass(&self, placed: &Placed) -> bool {
        let waits = |writes: &[Access], reads: &[Access]| {
            let is_read = |value| reads.iter().any(|read| read.value == value && read.kind == Kind::Read);
            writes.iter().any(|write| self.writes_by_row(write) && is_read(write.value))
        };
        self.form == Form::Reduce
            && (waits(&self.accesses, &placed.accesses) || waits(&placed.accesses, &self.accesses))
    }

    /// Places `other` so that the two touch `link` alike, and each reads of the other only what the same point wrote.
    pub fn place(&self, other: &Group, link: Value) -> Result<Placed, NotMerged> {
        let mut outcome = Err(NotMerged::ShapesDiffer);
        for (fit, axes) in self.fits(other, link) {
            outcome = outcome.or_else(|_| self.try_place(other, link, fit, &axes));
        }
        outcome
    }

    fn try_place(&self, other: &Group, link: Value, fit: Fit, axes: &[Expr]) -> Result<Placed, NotMerged> {
        let moved = |access: &Access| {
            let kind = match (fit, access.kind) {
                (Fit::Rows, Kind::Read) => Kind::RowRead,
                (Fit::Columns, Kind::Write) if other.writes_by_row(access) => Kind::LateWrite,
                (_, kind) => kind,
            };
            Access { value: access.value, offset: access.offset.at(axes), kind }
        };
        let accesses: Vec<_> = other.accesses.iter().map(moved).collect();
        if axes.iter().any(|axis| !axis.is_affine()) && accesses.iter().any(|access| is_oversized([&access.offset])) {
            return Err(NotMerged::IndexTooComplex);
        }
        let mut shares_link = false;
        for (ours, theirs) in self.accesses.iter().flat_map(|ours| accesses.iter().map(move |theirs| (ours, theirs))) {
            if ours.value != theirs.value {
                continue;
            }
            let kinds = [ours.kind, theirs.kind];
            if kinds.contains(&Kind::LateWrite) || kinds.contains(&Kind::PartWrite) && kinds[0] != kinds[1] {
                return Err(NotMerged::NeedsAll);
            }
            if kinds.contains(&Kind::Write) && ours.offset != theirs.offset {
                return Err(NotMerged::ReadsOtherPoints);
            }
            let is_prologue = matches!((self.form, other.form), (Form::Contraction { .. }, Form::Map));
            if theirs.kind == Kind::Write && is_prologue && ours.kind == Kind::Read {
                return Err(NotMerged::MatmulOperand);
            }
            // Neighbours, such as the parts of a complex number, come with the same cache line.
            let distance = || (ours.offset.clone() - theirs.offset.clone()).as_constant();
            shares_link |= ours.value == link && distance().is_some_and(|distance| distance.abs() <= 1);
        }
        let member = |member: &Member| Member {
            task: member.task,
            axes: member.axes.iter().map(|axis| axis.at(axes)).collect(),
            across_rows: member.across_rows || fit == Fit::Columns,
        };
        let members = other.members.iter().map(member).collect();
        if shares_link { Ok(Placed { fit, members, accesses }) } else { Err(NotMerged::NoSharedAccess) }
    }
}
