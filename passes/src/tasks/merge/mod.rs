//! Merges nests that can share one pass over memory, those that save the most traffic first. This is both vertical and
//! horizontal (sibling) fusion. `placement` says what is legal, this file what is profitable, and `join` does it.

mod join;
mod placement;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use placement::{Access, Fit, Group, Placed};
use rustc_hash::FxHashMap;
use xlac_ir::Target;
use xlac_ir::graph::{Graph, Value};
use xlac_ir::index::Expr;
use xlac_ir::kernel::Form;

use super::dag::Dag;
use super::{Footprint, Region, Task, Writes};
use crate::analysis::library::copied_operands;
use crate::analysis::operands::is_slice_update;
use crate::remarks::{NotMerged, Remark};

const MAX_NODES: usize = 1500;
const MAX_ACCESSES: usize = 200;

/// A row this short is worth a second pass even if few rows leave cores idle.
const SHORT_ROW: i64 = 16384;

/// Rows that lie side by side in memory are taken in strips of about this many, if they are no longer than that.
const STRIP_WIDTH: i64 = 16;
const MAX_STRIP: i64 = 512;

/// Each thread keeps a partial sum for its part of a row, which bounds the rows that are also reduced across.
const WIDEST_COLUMN_SUM: i64 = 8192;

/// A map that loads one array at so many places shares those loads between neighbouring points, as a column sum cannot.
const WINDOW_LOADS: usize = 9;

/// A merge can open the way for one that was refused, so refused ones are tried again.
const ROUNDS: usize = 4;

/// Tasks to run together, or one task to leave as it is.
enum Unit {
    Group(Group),
    Single(usize),
}

/// Two tasks that touch one value.
struct Link {
    tasks: [usize; 2],
    value: Value,
    /// The first task writes it; otherwise both read it.
    produced: bool,
    /// When the two were last kept apart, and why.
    refusal: Option<(Circumstances, NotMerged)>,
}

/// The sizes of two groups, which only grow, and whether these are the last rounds.
type Circumstances = ([usize; 2], bool);

struct Merger<'a> {
    graph: &'a Graph,
    target: &'a Target,
    dag: Dag,
    groups: Vec<Option<Group>>,
    leader: Vec<usize>,
}

pub fn merge(region: &mut Region, target: &Target, remarks: &mut Vec<Remark>) {
    let units = choose(region, target, remarks);
    region.tasks = join::join_units(&region.graph, std::mem::take(&mut region.tasks), units);
}

/// The units, in a valid order.
fn choose(region @ Region { graph, tasks, .. }: &Region, target: &Target, remarks: &mut Vec<Remark>) -> Vec<Unit> {
    // The state of a loop can swap buffers, so nothing there depends on working in place.
    let donated = FxHashMap::from_iter(if region.is_loop_body { Vec::new() } else { region.overwrites() });
    let in_place = |footprint: &Footprint| {
        footprint.writes.iter().any(|new| donated.get(new).is_some_and(|old| footprint.reads.contains(old)))
    };
    let group = |(number, task): (usize, &Task)| {
        let is_pipeline = |&result: &Value| !copied_operands(graph, graph.definition(result), target).is_empty();
        let pairs_up = task.footprint.writes.first().is_some_and(is_pipeline);
        let group = can_merge(task, target).then(|| Group::of(number, task, in_place(&task.footprint)))?;
        let needs_a_map = group.needs_a_map && !replaces_a_large_slice(graph, task, target);
        Some(Group { pairs_up, needs_a_map, ..group })
    };
    let groups = tasks.iter().enumerate().map(group).collect();
    let (dag, _) = Dag::with_readers_first(region, &Vec::from_iter(tasks.iter().map(|task| &task.footprint)));
    let mut merger = Merger { graph, target, dag, groups, leader: (0..tasks.len()).collect() };
    let mut links = links(graph, tasks, target);
    for round in 1..=ROUNDS {
        links.retain_mut(|link| merger.retry(link, round + 1 >= ROUNDS));
    }
    for link in links.iter().filter(|link| link.produced) {
        remarks.extend(link.refusal.map(|(_, reason)| Remark::new(graph.definition(link.value).origin, reason)));
    }
    let mut leaders: Vec<_> = (0..tasks.len()).filter(|&task| merger.leader[task] == task).collect();
    leaders.sort_by_key(|&task| merger.dag.position[task]);
    leaders.into_iter().map(|task| merger.groups[task].take().map_or(Unit::Single(task), Unit::Group)).collect()
}

fn can_merge(task: &Task, target: &Target) -> bool {
    match task.writes {
        Writes::Pointwise | Writes::Part => true,
        Writes::Colliding => target.is_block && target.has_threads(),
        Writes::Opaque => false,
    }
}

/// Whether a scatter is a plain store at an offset, which any nest can make. One that is shorter than a launch would
/// share a launch anyway.
fn replaces_a_large_slice(graph: &Graph, task: &Task, target: &Target) -> bool {
    let node = graph.definition(task.footprint.writes[0]);
    is_slice_update(graph, node) && !target.is_block && target.is_slow_to_copy(graph.ty(node.operands[1]).bytes())
}

fn links(graph: &Graph, tasks: &[Task], target: &Target) -> Vec<Link> {
    const NEARBY_READERS: usize = 4;
    let mut touched = BTreeMap::<Value, (Option<usize>, Vec<usize>)>::new();
    for (number, task) in tasks.iter().enumerate().filter(|(_, task)| can_merge(task, target)) {
        task.footprint.writes.iter().for_each(|&value| touched.entry(value).or_default().0 = Some(number));
        task.footprint.reads.iter().for_each(|&value| touched.entry(value).or_default().1.push(number));
    }
    let mut links = Vec::new();
    for (value, (writer, readers)) in touched {
        for (place, &reader) in readers.iter().enumerate() {
            links.extend(writer.map(|writer| Link { tasks: [writer, reader], value, produced: true, refusal: None }));
            let earlier = &readers[place.saturating_sub(NEARBY_READERS)..place];
            links.extend(earlier.iter().map(|&other| Link {
                tasks: [other, reader],
                value,
                produced: false,
                refusal: None,
            }));
        }
    }
    // Among equals the larger user goes first: a small one that took the value could end up between two large ones.
    let points = |task: usize| tasks[task].work.nests()[0].points(!0);
    let saving = |link: &Link| graph.ty(link.value).bytes() * (1 + i64::from(link.produced));
    links.sort_by_cached_key(|link| (Reverse((saving(link), points(link.tasks[1]))), link.tasks[1]));
    links
}

impl Merger<'_> {
    fn find(&mut self, mut task: usize) -> usize {
        while self.leader[task] != task {
            self.leader[task] = self.leader[self.leader[task]];
            task = self.leader[task];
        }
        task
    }

    /// Whether the tasks are still apart. Nothing is tried again unless something has changed.
    fn retry(&mut self, link: &mut Link, late: bool) -> bool {
        let leaders = link.tasks.map(|task| self.find(task));
        let now = (leaders.map(|leader| self.groups[leader].as_ref().map_or(0, |group| group.members.len())), late);
        // Work between them is the one obstacle that merges elsewhere can remove.
        if link.refusal.is_none_or(|(then, reason)| then != now || reason == NotMerged::WorkBetween) {
            link.refusal = self.try_merge(link, late).err().map(|reason| (now, reason));
        }
        link.refusal.is_some()
    }

    fn try_merge(&mut self, link: &Link, late: bool) -> Result<(), NotMerged> {
        let [mut host, mut guest] = link.tasks.map(|task| self.find(task));
        let (Some(first), Some(second)) = (&self.groups[host], &self.groups[guest]) else { return Ok(()) };
        if host == guest {
            return Ok(());
        }
        if first.nodes + second.nodes > MAX_NODES || first.accesses.len() + second.accesses.len() > MAX_ACCESSES {
            return Err(NotMerged::KernelTooLarge);
        }
        if !link.produced
            && 8 * self.graph.ty(link.value).bytes() < self.largest_buffer(first).min(self.largest_buffer(second))
        {
            return Err(NotMerged::LittleShared);
        }
        let rank = |group: &Group| (group.form != Form::Map, self.has_adjacent_row(group));
        let (ours, theirs) = if rank(first) >= rank(second) {
            (first, second)
        } else {
            (host, guest) = (guest, host);
            (second, first)
        };
        let placed = ours.place(theirs, link.value)?;
        if placed.fit == Fit::Rows && theirs.in_place {
            return Err(NotMerged::PreventsInPlace);
        }
        self.weigh(ours, &placed, link, late)?;
        if !self.dag.try_merge(host, guest) {
            return Err(NotMerged::WorkBetween);
        }
        self.leader[guest] = host;
        if let (Some(theirs), Some(ours)) = (self.groups[guest].take(), &mut self.groups[host]) {
            ours.absorb(&theirs, placed);
        }
        Ok(())
    }

    fn weigh(&self, host: &Group, placed: &Placed, link: &Link, late: bool) -> Result<(), NotMerged> {
        let (rows, length, adjacent) = (host.rows(), host.row_length(), self.has_adjacent_row(host));
        let many_rows = rows >= i64::from(self.target.cores / 2);
        let is_large = rows * length > SHORT_ROW;
        let scattered = |access: &Access| {
            let stride = self.fastest_axis(host).and_then(|axis| access.offset.stride(axis));
            self.graph.ty(access.value).elements() >= rows * length && stride.is_some_and(|stride| stride.abs() > 4)
        };
        let can_reread = if adjacent { many_rows || length <= SHORT_ROW } else { self.fits_a_strip(host) };
        let loads = |value: Value| placed.accesses.iter().filter(|access| access.value == value).count();
        let slides = || {
            let fills_device = self.target.has_threads() && rows * length > SHORT_ROW * i64::from(self.target.cores);
            let is_whole = |access: &&Access| self.graph.ty(access.value).elements() >= rows * length;
            fills_device && placed.accesses.iter().filter(is_whole).any(|access| loads(access.value) >= WINDOW_LOADS)
        };
        match (host.form, placed.fit) {
            (Form::Reduce, Fit::Whole) if !adjacent && slides() => Err(NotMerged::SlidingWindow),
            (Form::Contraction { .. }, _) if !link.produced => Err(NotMerged::NotAnEpilogue),
            (Form::Reduce, Fit::Columns) if !(adjacent && many_rows && length <= WIDEST_COLUMN_SUM) => {
                Err(NotMerged::ColumnSumTooWide)
            }
            (Form::Scan, _) if !link.produced => Err(NotMerged::LittleShared),
            (Form::Scan, _) if is_large && !many_rows && !self.target.has_threads() => Err(NotMerged::SerialScan),
            // Such an epilogue would keep a column reduction from sharing its read, so it waits.
            (Form::Reduce, Fit::Rows) if !adjacent && is_large && !late => Err(NotMerged::Deferred),
            (Form::Reduce | Form::Scan, Fit::Whole | Fit::Columns)
                if is_large && placed.accesses.iter().any(scattered) =>
            {
                Err(NotMerged::AxesDiffer)
            }
            _ if is_large && host.needs_second_pass(placed) && !can_reread => Err(NotMerged::SecondPassTooSlow),
            _ => Ok(()),
        }
    }

    /// Whether a strip of neighbouring rows is wide enough to read at full speed, and short enough to keep at hand.
    fn fits_a_strip(&self, group: &Group) -> bool {
        let is_wide = self.fastest_axis(group).is_some_and(|axis| group.extents[axis as usize] >= STRIP_WIDTH);
        is_wide && group.row_length() <= MAX_STRIP && group.rows() >= STRIP_WIDTH * i64::from(self.target.cores)
    }

    /// The most bytes that the group touches of one buffer.
    fn largest_buffer(&self, group: &Group) -> i64 {
        let (points, types) =
            (group.rows() * group.row_length(), group.accesses.iter().map(|access| self.graph.ty(access.value)));
        types.map(|ty| ty.elements().min(points) * ty.dtype.bytes()).max().unwrap_or(0)
    }

    /// The axis along which the group's largest access steps through memory most finely.
    fn fastest_axis(&self, group: &Group) -> Option<u32> {
        let finest = |offset: &Expr| {
            let strides = (0..group.extents.len() as u32).filter_map(|axis| Some((offset.stride(axis)?.abs(), axis)));
            strides.filter(|(stride, _)| *stride != 0).min().map(|(_, axis)| axis)
        };
        let largest = group.accesses.iter().min_by_key(|access| Reverse(self.graph.ty(access.value).elements()))?;
        let spans_the_group =
            self.graph.ty(largest.value).elements() > group.rows().max(group.row_length()) || group.form == Form::Map;
        finest(&largest.offset).filter(|_| spans_the_group)
    }

    /// Whether the elements of a row are neighbours in memory, or are not read from memory at all.
    fn has_adjacent_row(&self, group: &Group) -> bool {
        self.fastest_axis(group).is_none_or(|axis| axis as usize >= group.outer)
    }
}
