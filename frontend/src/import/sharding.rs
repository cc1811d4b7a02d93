//! Shardy's ops and attributes, as annotations for the partitioner.
//!
//! The entry function is treated as a manual region around the program: it takes and gives each device's blocks.

use std::sync::Arc;

use xlac_ir::TensorType;
use xlac_ir::graph::{
    Annotation, Collective, Constraint, External, MeshAxis, Op as GraphOp, Placement, Sharding, Value,
};
use xlac_passes::partition::{self, collectives};
use xlac_runtime::format::{Grid, MAX_DEVICES, Shape, Tiling};

use super::builder::{Builder, flatten};
use super::mesh::{Layout, Mesh, tiling};
use super::types::{Parts, leaves, part_types};
use super::{Output, Result};
use crate::module::{self, Attr, Attributes, Function, Op};

/// How a program of several devices is spread over them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Distribution {
    pub grid: Grid,
    pub mesh: partition::Mesh,
    pub parameters: Vec<Tiling>,
    /// An output without one is whole, and the partitioner chooses its tiling.
    pub outputs: Vec<Option<Tiling>>,
    /// The partitioner's answer to each `xlac.report_sharding`, by the call's key.
    pub reported: Vec<(String, Tiling)>,
}

impl Distribution {
    /// What the module of `function` says of its devices, if it has more than one.
    pub(super) fn read(function: Op) -> Result<Option<Self>> {
        let module = function.module;
        let count = |name| module.attributes.get(name).and_then(Attr::as_int).unwrap_or(1);
        let (replicas, partitions) = (module.all_ops().find_map(super::parallel::processes))
            .unwrap_or((count("mhlo.num_replicas"), count("mhlo.num_partitions")));
        let grid = Grid::new(replicas, partitions).ok_or_else(|| {
            let counts = format!("{replicas} replicas of {partitions} partitions");
            function.error(format!("a program has from 1 to {MAX_DEVICES} devices, not {counts}"))
        })?;
        if grid == Grid::SINGLE {
            return Ok(None);
        }
        // A mesh of another size is an error only where it is used.
        let meshes = module.body().filter_map(|op| Mesh::read(op, Some(op.attr("mesh")?), grid.partitions).ok());
        let mut named: Vec<_> = meshes.flat_map(|mesh| mesh.named_axes()).collect();
        named.sort_by_key(|axes| std::cmp::Reverse(axes.len()));
        let mesh = partition::Mesh { devices: grid.devices(), named };
        Ok(Some(Self { grid, mesh, parameters: Vec::new(), outputs: Vec::new(), reported: Vec::new() }))
    }

    pub fn tiling(&self, sharding: &Sharding) -> Tiling {
        tiling(sharding, &[], self.grid)
    }
}

/// What a program is told that describes its shardings as XLA's older partitioner does.
pub const NOT_SHARDY: &str = "its shardings are GSPMD's, and xlac reads Shardy's: turn on `jax_use_shardy_partitioner`";

impl Builder<'_> {
    pub fn grid(&self) -> Grid {
        self.context.distribution.as_ref().map_or(Grid::SINGLE, |distribution| distribution.grid)
    }

    pub fn is_partitioned(&self) -> bool {
        self.grid().partitions > 1
    }

    /// An op of the `sdy` dialect.
    pub fn sharding_op(&mut self, op: Op, name: &str, x: &[Parts]) -> Result<Vec<Value>> {
        match name {
            "manual_computation" if self.is_partitioned() => self.manual_computation(op, x),
            "manual_computation" | "named_computation" => Ok(flatten(&self.inline(op, op.region(0), x)?)),
            "sharding_constraint" | "reshard" => Ok(self.hint(op, op.attr("sharding"), op.operand(0), &x[0])?.to_vec()),
            "sharding_group" => Ok(Vec::new()),
            "propagation_barrier" => Ok(flatten(x)),
            // On one device, no sharding moves anything.
            _ if !self.is_partitioned() => Ok(flatten(x)),
            _ => Err(super::dispatch::unsupported(op)),
        }
    }

    /// Asks the partitioner which sharding it gives to a value. The call's `backend_config` names the question.
    pub fn report_sharding(&mut self, op: Op, parts: &[Value]) -> Result<Vec<Value>> {
        if let (Some(&part), true) = (parts.first(), self.is_partitioned()) {
            let (name, payload) = (partition::REPORT_SHARDING.into(), op.string("backend_config")?.into());
            let call = External { name, payload, has_effects: true, ..External::default() };
            self.graph.add(GraphOp::External(Arc::new(call)), &[part], []);
        }
        Ok(Vec::new())
    }

    /// The layout that `attr` gives to `value`, if that is a tensor and there are partitions to lay it out on.
    fn layout(&self, op: Op, attr: Option<&Attr>, value: module::Value) -> Result<Option<Layout>> {
        let (Some(attr), Some(tensor), true) = (attr, value.ty().as_tensor(), self.is_partitioned()) else {
            return Ok(None);
        };
        Ok(Some(Layout::read(op, attr, tensor.rank(), self.grid())?.1))
    }

    /// Asks for the sharding `attr` of `value`, as far as its axes divide the dimensions. No value depends on that.
    pub fn hint(&mut self, op: Op, attr: Option<&Attr>, value: module::Value, parts: &[Value]) -> Result<Parts> {
        let Some(Layout { mut constraint, .. }) = self.layout(op, attr, value)? else { return Ok(parts.into()) };
        let manual = self.context.manual_axes.clone().unwrap_or_default();
        let is_automatic = |&axis: &MeshAxis| manual.iter().all(|other| other.is_independent_of(axis));
        constraint.unreduced.retain(is_automatic);
        for (axes, extent) in constraint.sharding.0.iter_mut().zip(self.graph.dims(parts[0])) {
            axes.retain(is_automatic);
            while extent % MeshAxis::blocks(axes) != 0 {
                axes.pop();
            }
        }
        parts.iter().map(|&part| self.annotate(op, Annotation::Constrain(constraint.clone()), part)).collect()
    }

    /// Applies [`Self::hint`] to each of `values`, whose parts are `parts`.
    pub fn hint_each<'m>(
        &mut self,
        op: Op,
        values: impl module::Values<'m>,
        mut parts: &mut [Value],
        attr: impl Fn(usize) -> Option<&'m Attr>,
    ) -> Result<()> {
        if !self.is_partitioned() {
            return Ok(());
        }
        for (index, value) in values.enumerate() {
            let own = parts.split_off_mut(..part_types(op, value.ty())?.len()).unwrap_or_default();
            let hinted = self.hint(op, attr(index), value, own)?;
            own.copy_from_slice(&hinted);
        }
        Ok(())
    }

    pub fn keep_whole(&mut self, op: Op, value: Value) -> Result<Value> {
        let whole = Constraint::blank(self.graph.ty(value).rank(), false);
        self.annotate(op, Annotation::Constrain(whole), value)
    }

    fn annotate(&mut self, op: Op, annotation: Annotation, value: Value) -> Result<Value> {
        let ty = self.graph.ty(value);
        let dims =
            annotation.result_dims(&ty.dims).ok_or_else(|| op.error(format!("a sharding does not divide {ty}")))?;
        let (Annotation::Constrain(Constraint { unreduced, .. })
        | Annotation::Split(Placement { unreduced, .. })
        | Annotation::Join(Placement { unreduced, .. })) = &annotation;
        // The region of a reduction may annotate its scalars, and must stay a plain function of them.
        if dims.is_empty() && unreduced.is_empty() {
            return Ok(value);
        }
        let ty = TensorType::new(ty.dtype, &dims);
        Ok(self.graph.push(GraphOp::Shard(Arc::new(annotation)), &[value], ty))
    }

    fn manual_computation(&mut self, op: Op, x: &[Parts]) -> Result<Vec<Value>> {
        let (grid, region) = (self.grid(), op.region(0));
        let mut manual = Vec::new();
        let mut layouts = |name, values: Vec<module::Value>| -> Result<Vec<Option<Layout>>> {
            let attrs = op.array(name)?;
            if attrs.len() != values.len() {
                return Err(op.error(format!("`{name}` must have {} shardings", values.len())));
            }
            let layout = |(attr, value): (_, module::Value)| {
                let Some(tensor) = value.ty().as_tensor() else { return Ok(None) };
                let (mesh, layout) = Layout::read(op, attr, tensor.rank(), grid)?;
                manual = mesh.axes(op, op.array("manual_axes")?)?;
                Ok(Some(layout))
            };
            attrs.iter().zip(values).map(layout).collect()
        };
        let inputs = layouts("in_shardings", op.operands().collect())?;
        let outputs = layouts("out_shardings", op.results().collect())?;
        let arguments = x.iter().zip(&inputs).map(|(parts, layout)| self.split(op, parts, layout.as_ref(), &manual));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;

        // A function is imported afresh in here, so that no graph is shared with code that is sharded along these axes.
        let all_manual = [self.context.manual_axes.as_deref().unwrap_or_default(), &manual].concat();
        let outside = (self.context.manual_axes.replace(all_manual), std::mem::take(&mut self.context.callees));
        let results = self.inline(op, region, &arguments);
        (self.context.manual_axes, self.context.callees) = outside;

        let results = results?;
        if results.len() != outputs.len() {
            return Err(op.error(format!("its region must return {} values", outputs.len())));
        }
        let joined = results.iter().zip(&outputs).map(|(parts, layout)| self.join(op, parts, layout.as_ref(), &manual));
        Ok(flatten(&joined.collect::<Result<Vec<_>>>()?))
    }

    /// This device's blocks along the `manual` axes.
    fn split(&mut self, op: Op, parts: &[Value], layout: Option<&Layout>, manual: &[MeshAxis]) -> Result<Parts> {
        let Some(layout) = layout else { return Ok(parts.into()) };
        let Border { outside, cut } = Border::new(op, layout, manual)?;
        let split = |&part: &Value| {
            let whole = self.annotate(op, Annotation::Constrain(outside.clone()), part)?;
            let block = self.annotate(op, Annotation::Split(cut.clone()), whole)?;
            let place_of = |order: &Vec<u32>| {
                let mut places: Vec<_> = (0..order.len() as u32).collect();
                places.sort_by_key(|&place| order[place as usize]);
                places
            };
            Ok(self.move_blocks(block, layout.order.as_ref().map(place_of)))
        };
        parts.iter().map(split).collect()
    }

    /// The inverse of [`Self::split`].
    fn join(&mut self, op: Op, parts: &[Value], layout: Option<&Layout>, manual: &[MeshAxis]) -> Result<Parts> {
        let Some(layout) = layout else { return Ok(parts.into()) };
        let Border { outside, cut } = Border::new(op, layout, manual)?;
        let join = |&part: &Value| {
            let block = self.move_blocks(part, layout.order.clone());
            let whole = self.annotate(op, Annotation::Join(cut.clone()), block)?;
            self.annotate(op, Annotation::Constrain(outside.clone()), whole)
        };
        parts.iter().map(join).collect()
    }

    /// Gives each partition the block of its source in the same replica.
    pub fn move_blocks(&mut self, block: Value, sources: Option<Vec<u32>>) -> Value {
        let (Some(sources), Grid { replicas, partitions }) = (sources, self.grid()) else { return block };
        let within = |replica: u32| sources.iter().map(move |source| Some(replica * partitions + source));
        collectives::exchange(&mut self.graph, Collective::Permute((0..replicas).flat_map(within).collect()), block)
    }

    /// The layout of an argument or a result of the entry function. `attr` looks up one of its attributes.
    pub fn entry_layout<'m>(
        &self,
        op: Op,
        value: module::Value,
        attr: impl Fn(&str) -> Option<&'m Attr>,
    ) -> Result<Option<Layout>> {
        if self.is_partitioned() && attr("mhlo.sharding").is_some_and(|text| text.as_str() != Some("{replicated}")) {
            return Err(op.error(NOT_SHARDY));
        }
        self.layout(op, attr("sdy.sharding"), value)
    }

    /// Makes `shape` that of one device's block of a parameter, and notes the parameter's tiling.
    pub fn tile_parameter(&mut self, op: Op, shape: &mut Shape, layout: Option<&Layout>) -> Result<()> {
        let Some(distribution) = &mut self.context.distribution else { return Ok(()) };
        let whole = || distribution.tiling(&Sharding::replicated(shape.dims.len()));
        let tiling = layout.map_or_else(whole, |layout| layout.tiling(distribution.grid));
        if shape.dims.iter().zip(&tiling.blocks).any(|(extent, blocks)| extent % blocks != 0) {
            return Err(op.error(format!("an argument of {shape} cannot be cut into {:?} equal blocks", tiling.blocks)));
        }
        shape.dims.iter_mut().zip(&tiling.blocks).for_each(|(extent, blocks)| *extent /= blocks);
        distribution.parameters.push(tiling);
        Ok(())
    }

    /// A whole argument, from this device's block.
    pub fn join_argument(&mut self, op: Op, parts: &[Value], layout: Option<Layout>) -> Result<Parts> {
        let Some(mut layout) = layout else { return Ok(parts.into()) };
        layout.constraint.open.fill(false);
        self.join(op, parts, Some(&layout), &layout.mesh)
    }

    /// Makes each result whose layout is settled this device's block of it, and notes its tiling.
    pub fn tile_results(&mut self, function: Function, results: &mut [Parts], outputs: &mut [Output]) -> Result<()> {
        if self.context.distribution.is_none() {
            return Ok(());
        }
        let (op, mut tilings) = (function.op, Vec::new());
        for (index, (value, parts)) in function.body().results().zip(results).enumerate() {
            match self.entry_layout(op, value, |name| function.result_attr(index, name))? {
                Some(layout) if !layout.constraint.open.contains(&true) => {
                    *parts = self.split(op, parts, Some(&layout), &layout.mesh)?;
                    outputs[tilings.len()].shape.dims = self.graph.dims(parts[0]).to_vec();
                    tilings.push(Some(layout.tiling(self.grid())));
                }
                _ => {
                    *parts = self.hint(op, function.result_attr(index, "sdy.sharding"), value, parts)?;
                    tilings.resize(tilings.len() + leaves(value.ty()).len(), None);
                }
            }
        }
        self.context
            .distribution
            .iter_mut()
            .for_each(|distribution| distribution.outputs = std::mem::take(&mut tilings));
        Ok(())
    }
}

/// A layout at the edge of a manual region.
struct Border {
    outside: Constraint,
    /// Its manual axes.
    cut: Placement,
}

impl Border {
    fn new(op: Op, layout: &Layout, manual: &[MeshAxis]) -> Result<Self> {
        if layout.order.is_some() && layout.mesh.len() != manual.len() {
            return Err(op.error("on a mesh with `device_ids`, every axis must be manual"));
        }
        let is_manual = |axis: &MeshAxis| manual.contains(axis);
        let mut outside = layout.constraint.clone();
        outside.replicated.extend(manual);
        let leading = |axes: &Vec<MeshAxis>| axes.iter().copied().take_while(is_manual).collect();
        let cut = Sharding(outside.sharding.0.iter().map(leading).collect());
        let overlaps = |&axis: &MeshAxis| !manual.iter().all(|other| other.is_independent_of(axis));
        if outside.sharding.axes().filter(overlaps).count() != cut.axes().count() {
            return Err(op.error("in each dimension, the manual axes must come before the others"));
        }
        let unreduced = outside.unreduced.iter().copied().filter(is_manual).collect();
        Ok(Self { outside, cut: Placement { sharding: cut, unreduced } })
    }
}
