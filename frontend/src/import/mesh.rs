//! Reads meshes and shardings, as digits of the partition number written in a mixed radix.

use xlac_ir::graph::{Constraint, MeshAxis, Sharding};
use xlac_runtime::format::{Grid, Tiling};

use super::Result;
use crate::module::{Attr, Attributes, Dict, Op};

pub struct Mesh<'m> {
    /// Each axis's name and size, the slowest first.
    axes: Vec<(&'m str, u32)>,
    /// The partition at each place of the mesh, unless they are in order.
    order: Option<Vec<u32>>,
}

/// A sharding attribute.
#[derive(Clone)]
pub struct Layout {
    pub constraint: Constraint,
    /// All the axes of its mesh.
    pub mesh: Vec<MeshAxis>,
    /// As for [`Mesh`].
    pub order: Option<Vec<u32>>,
}

fn list<'m>(dict: &'m Dict, name: &str) -> &'m [Attr] {
    dict.get(name).and_then(Attr::as_array).unwrap_or_default()
}

/// The partition of the maximal mesh that `op` is sharded on, or else 0.
pub fn sole_device(op: Op, partitions: u32) -> u32 {
    let named = || {
        let shardings = op.attr("sdy.sharding")?;
        let shardings = shardings.as_dict().and_then(|all| all.get("shardings")).unwrap_or(shardings);
        let mesh = shardings.as_array()?.first()?.as_dict()?.get("mesh")?;
        let mesh = mesh.as_str().map_or(Some(mesh), |name| op.module.symbol(name)?.attr("mesh"))?.as_dict()?;
        let [device] = mesh.get("device_ids")?.as_ints()?[..] else { return None };
        u32::try_from(device).ok().filter(|&device| device < partitions)
    };
    named().unwrap_or(0)
}

/// The prime digits of a digit of `size`, the most significant first.
fn digits(stride: u32, size: u32) -> Vec<MeshAxis> {
    let (mut digits, mut left) = (Vec::new(), size);
    while let Some(prime) = (2..=left).find(|&factor| left.is_multiple_of(factor)) {
        left /= prime;
        digits.push(MeshAxis { stride: stride * left, size: prime });
    }
    digits
}

fn are_independent(axes: &[MeshAxis]) -> bool {
    (0..axes.len()).all(|later| axes[..later].iter().all(|earlier| earlier.is_independent_of(axes[later])))
}

impl<'m> Mesh<'m> {
    /// `attr` is a mesh or names one. It has `devices` places, or only one.
    pub fn read(op: Op<'m>, attr: Option<&'m Attr>, devices: u32) -> Result<Self> {
        let named = |name| op.module.symbol(name)?.attr("mesh");
        let mesh = attr.and_then(|attr| attr.as_str().map_or(Some(attr), named)).and_then(Attr::as_dict);
        let mesh = mesh.ok_or_else(|| op.error("it refers to a mesh that the module does not have"))?;
        let axis = |axis: &'m Attr| {
            let axis = axis.as_dict()?;
            Some((axis.get("name")?.as_str()?, u32::try_from(axis.get("size")?.as_int()?).ok()?))
        };
        let axes: Option<Vec<_>> = list(mesh, "axes").iter().map(axis).collect();
        let axes = axes.ok_or_else(|| op.error("an axis of a mesh needs a name and a size"))?;
        if axes.is_empty() {
            return Ok(Self { axes, order: None });
        }
        let places = axes.iter().fold(1u64, |places, axis| places.saturating_mul(axis.1.into()));
        // What was exported for one device may be called on several.
        if places == 1 && devices > 1 {
            return Ok(Self { axes, order: None });
        } else if places != u64::from(devices) {
            return Err(op.error(format!("its mesh has {places} devices, and the program has {devices}")));
        }
        let ids = mesh.get("device_ids").and_then(Attr::as_ints).unwrap_or_default();
        let mut sorted = ids.clone();
        sorted.sort_unstable();
        if !ids.is_empty() && !sorted.iter().copied().eq(0..i64::from(devices)) {
            return Err(op.error("the `device_ids` of its mesh must hold each device once"));
        }
        Ok(Self { axes, order: (ids != sorted).then(|| ids.iter().map(|&id| id as u32).collect()) })
    }

    /// The digits of each axis.
    pub fn named_axes(&self) -> Vec<Vec<MeshAxis>> {
        (0..self.axes.len()).map(|place| digits(self.stride(place), self.axes[place].1)).collect()
    }

    fn stride(&self, place: usize) -> u32 {
        self.axes[place + 1..].iter().map(|axis| axis.1).product()
    }

    /// Each of `references` is a name, or a struct with a name and perhaps a part of that axis.
    pub fn axes(&self, op: Op, references: &[Attr]) -> Result<Vec<MeshAxis>> {
        let read = |reference: &Attr| {
            let field = |name| reference.as_dict()?.get(name);
            let name = field("name").unwrap_or(reference).as_str()?;
            let place = self.axes.iter().position(|axis| axis.0 == name)?;
            let (stride, whole) = (self.stride(place), self.axes[place].1);
            let Some(part) = field("sub_axis_info").and_then(Attr::as_dict) else { return Some(digits(stride, whole)) };
            let count = |name| u32::try_from(part.get(name)?.as_int()?).ok();
            let (size, up_to_it) = (count("size")?, count("pre_size")?.checked_mul(count("size")?)?);
            whole.is_multiple_of(up_to_it).then(|| digits(stride * (whole / up_to_it), size))
        };
        let axes: Option<Vec<_>> = references.iter().map(read).collect();
        let axes = axes.ok_or_else(|| op.error("it names an axis that its mesh does not have"))?.concat();
        if are_independent(&axes) { Ok(axes) } else { Err(op.error("it names an axis of its mesh twice")) }
    }

    /// The sets of devices that differ only along `axes`.
    pub fn groups(&self, axes: &[MeshAxis], devices: u32) -> Vec<Vec<u32>> {
        let device = |place: u32| self.order.as_ref().map_or(place, |order| order[place as usize]);
        MeshAxis::groups(axes, devices).into_iter().map(|group| group.into_iter().map(device).collect()).collect()
    }
}

impl Layout {
    /// The mesh and the layout that `attr` gives to a tensor of `rank`.
    pub fn read<'m>(op: Op<'m>, attr: &'m Attr, rank: usize, grid: Grid) -> Result<(Mesh<'m>, Self)> {
        let fields = attr.as_dict().ok_or_else(|| op.error("expected a sharding"))?;
        let mesh = Mesh::read(op, fields.get("mesh"), grid.partitions)?;
        let dims: Vec<_> = list(fields, "dim_shardings").iter().filter_map(Attr::as_dict).collect();
        // A sharding that puts a whole array on one device lists no dimensions.
        if dims.len() != rank && !(dims.is_empty() && mesh.axes.is_empty()) {
            return Err(op.error(format!("a sharding of {} dimensions is given to a tensor of {rank}", dims.len())));
        }
        if fields.get("reduction").is_some_and(|reduction| reduction.as_str() != Some("sum")) {
            return Err(op.error("only sums can be left unreduced"));
        }
        let mut constraint = Constraint {
            unreduced: mesh.axes(op, list(fields, "unreduced_axes"))?,
            replicated: mesh.axes(op, list(fields, "replicated_axes"))?,
            ..Constraint::blank(rank, false)
        };
        for (dim, fields) in dims.into_iter().enumerate() {
            constraint.sharding.0[dim] = mesh.axes(op, list(fields, "axes"))?;
            constraint.open[dim] = fields.get("is_closed").and_then(Attr::as_bool) == Some(false);
        }
        if !are_independent(&Vec::from_iter(constraint.sharding.axes().chain(constraint.unreduced.iter().copied()))) {
            return Err(op.error("a sharding uses an axis of its mesh twice"));
        }
        let layout = Self { constraint, mesh: mesh.named_axes().concat(), order: mesh.order.clone() };
        Ok((mesh, layout))
    }

    pub fn tiling(&self, grid: Grid) -> Tiling {
        let mut tiling = tiling(&self.constraint.sharding, &self.constraint.unreduced, grid);
        if let Some(order) = &self.order {
            tiling.partitions.iter_mut().for_each(|place| *place = order[*place as usize]);
        }
        tiling
    }
}

pub fn tiling(sharding: &Sharding, unreduced: &[MeshAxis], grid: Grid) -> Tiling {
    let axes: Vec<_> = sharding.axes().chain(unreduced.iter().copied()).collect();
    let mut partitions: Vec<_> = (0..grid.partitions).collect();
    partitions.sort_by_key(|&partition| MeshAxis::block(&axes, partition));
    let terms = (!unreduced.is_empty()).then(|| MeshAxis::blocks(unreduced) as u32);
    Tiling { blocks: sharding.blocks().collect(), partitions, terms }
}
