//! Collective ops. Devices are numbered by replica and then by partition.

use std::sync::Arc;

use xlac_ir::graph::{Collective, Groups, Op as GraphOp, Value};
use xlac_ir::scalar::{Scalar, ScalarFn, ScalarOp};
use xlac_ir::{DType, Literal, TensorType};
use xlac_passes::partition::collectives::{self, all_gather, all_to_all, exchange, take_block};
use xlac_runtime::format::Grid;

use super::Result;
use super::builder::{Builder, flatten};
use super::mesh::Mesh;
use super::scalar_fn::separate;
use super::types::Parts;
use crate::module::{Attr, Attributes, Op};

/// What the numbers in an op's groups or pairs stand for.
#[derive(Clone, Copy)]
enum Ids {
    /// Replicas, within each partition.
    Replicas,
    /// Partitions, within each replica.
    Partitions,
    /// Replicas, each with all of its partitions.
    WholeReplicas,
    Devices,
}

impl Ids {
    fn of(op: Op, name: &str) -> Result<Self> {
        let channel =
            op.optional("channel_handle", Op::fields)?.map_or(Ok(0), |channel| channel.int_or("handle", 0))?;
        Ok(match name {
            _ if op.flag("use_global_device_ids")? => Self::Devices,
            _ if channel <= 0 => Self::Replicas,
            "all_to_all" | "collective_permute" | "collective_broadcast" => Self::Partitions,
            _ => Self::WholeReplicas,
        })
    }

    fn count(self, grid: Grid) -> u32 {
        match self {
            Self::Replicas | Self::WholeReplicas => grid.replicas,
            Self::Partitions => grid.partitions,
            Self::Devices => grid.devices(),
        }
    }

    /// The lists of devices that one list of ids stands for.
    fn devices(self, ids: &[u32], Grid { replicas, partitions }: Grid) -> Groups {
        let of_partition = |partition: u32| ids.iter().map(|replica| replica * partitions + partition).collect();
        let of_replica = |replica: u32| ids.iter().map(|partition| replica * partitions + partition).collect();
        match self {
            Self::Replicas => (0..partitions).map(of_partition).collect(),
            Self::Partitions => (0..replicas).map(of_replica).collect(),
            Self::WholeReplicas => vec![(0..partitions).flat_map::<Vec<_>, _>(of_partition).collect()],
            Self::Devices => vec![ids.to_vec()],
        }
    }
}

impl Builder<'_> {
    /// A `U32` scalar.
    pub fn device_number(&mut self) -> Value {
        match self.grid() {
            Grid::SINGLE => self.graph.splat(Scalar::zero(DType::U32), &[]),
            _ => {
                let op = GraphOp::Collective(Arc::new(Collective::DeviceNumber));
                self.graph.push(op, &[], TensorType::new(DType::U32, &[]))
            }
        }
    }

    /// `replica_id` or `partition_id`.
    pub fn process_id(&mut self, name: &str) -> Value {
        let number = self.device_number();
        let partitions = self.int_like(self.grid().partitions.into(), number);
        self.graph.map(if name == "replica_id" { ScalarOp::Div } else { ScalarOp::Rem }, &[number, partitions])
    }

    /// This device's entry of `table`, as an i32 scalar.
    pub fn look_up(&mut self, table: impl IntoIterator<Item = usize>) -> Value {
        let devices = i64::from(self.grid().devices());
        let ty = TensorType::new(DType::I32, &[devices]);
        let entries = table.into_iter().map(|entry| Scalar::from_int(DType::I32, entry as i128));
        let table = self.graph.push(GraphOp::Constant(Literal::from_scalars(ty.clone(), entries)), &[], ty);
        let number = self.device_number();
        let entry = take_block(&mut self.graph, table, 0, devices, number);
        self.graph.reshape(entry, &[])
    }

    pub fn collective(&mut self, op: Op, name: &str, x: &[Parts]) -> Result<Vec<Value>> {
        let (groups, devices) = (self.groups(op, name)?, self.grid().devices() as usize);
        let (x, roots) = match x.split_last().filter(|_| op.flag("has_dynamic_root") == Ok(true)) {
            Some((roots, data)) => (data, Some(roots[0])),
            None => (x, None),
        };
        if name == "collective_permute" || name == "collective_broadcast" && roots.is_none() {
            let mut sources = vec![None; devices];
            for group in &groups {
                let targets = if name == "collective_permute" { &group[1..] } else { group };
                targets.iter().for_each(|&target| sources[target as usize] = Some(group[0]));
            }
            return Ok(
                self.each(&flatten(x), |graph, part| exchange(graph, Collective::Permute(sources.clone()), part))
            );
        }

        let mut members = groups.concat();
        members.sort_unstable();
        if !members.into_iter().eq(0..devices as u32) {
            return Err(op.error(format!("its groups must hold each of the program's {devices} devices once")));
        }
        let is_even = groups.iter().all(|group| group.len() == groups[0].len());
        let dim = |name| op.int(name).map(|dim| dim as usize);
        match name {
            "all_reduce" | "cross-replica-sum" | "reduce_scatter" | "collective_reduce" => {
                self.reduce_across(op, name, x, roots, &groups, is_even)
            }
            _ if !is_even => Err(op.error(UNEVEN)),
            "all_gather" => {
                let dim = dim("all_gather_dim")?;
                Ok(self.each(&flatten(x), |graph, part| all_gather(graph, part, dim, &groups)))
            }
            "all_to_all" if op.int("split_count")? != groups[0].len() as i64 => {
                Err(op.error("each group must have `split_count` members"))
            }
            "all_to_all" => {
                let (split, joined) = (dim("split_dimension")?, dim("concat_dimension")?);
                Ok(self.each(&flatten(x), |graph, part| all_to_all(graph, part, split, joined, &groups)))
            }
            _ => Ok((0..).zip(x).flat_map(|(slot, parts)| self.broadcast_from(parts, roots, slot, &groups)).collect()),
        }
    }

    /// An op's groups of devices, or a permutation's pairs of a source and a target.
    fn groups(&self, op: Op, name: &str) -> Result<Groups> {
        let (ids, grid) = (Ids::of(op, name)?, self.grid());
        let count = ids.count(grid);
        let attribute = if name == "collective_permute" { "source_target_pairs" } else { "replica_groups" };
        let lists = match op.attr(attribute) {
            Some(Attr::Dict(by_axes)) => {
                let mesh = Mesh::read(op, by_axes.get("mesh"), count)?;
                mesh.groups(&mesh.axes(op, by_axes.get("axes").and_then(Attr::as_array).unwrap_or_default())?, count)
            }
            _ => {
                let (all, width) = (op.ints(attribute)?, op.dense(attribute)?.ty.shape.last().copied().unwrap_or(1));
                if let Some(id) = all.iter().find(|&&id| !(-1..count.into()).contains(&id)) {
                    return Err(op.error(format!("it involves process {id}, and the program's last is {}", count - 1)));
                }
                let unpadded = |row: &[i64]| row.iter().filter_map(|&id| u32::try_from(id).ok()).collect();
                all.chunks(width.max(1) as usize).map(unpadded).filter(|row: &Vec<_>| !row.is_empty()).collect()
            }
        };
        let lists = if lists.is_empty() && name != "collective_permute" { vec![(0..count).collect()] } else { lists };
        Ok(lists.iter().flat_map(|list| ids.devices(list, grid)).collect())
    }

    fn reduce_across(
        &mut self,
        op: Op,
        name: &str,
        x: &[Parts],
        roots: Option<Value>,
        groups: &Groups,
        is_even: bool,
    ) -> Result<Vec<Value>> {
        let values = self.promote(op, x, 0..x.len())?;
        let (per_operand, sum) = (x[0].len(), ScalarFn::binary(ScalarOp::Add, self.graph.dtype(values[0])));
        let combiner = op.regions().next().map_or(Ok(sum), |region| self.scalar_fn(op, region))?;
        let combiner = separate(&combiner)
            .filter(|own| own.iter().all(|each| *each == own[0]))
            .map_or(combiner, |own| own[0].clone());
        if !is_even && (name == "reduce_scatter" || !collectives::is_native_sum(&combiner)) {
            return Err(op.error(UNEVEN));
        }
        let mut results = Vec::new();
        for parts in values.chunks(combiner.results.len()) {
            results.extend(match op.optional("scatter_dimension", Op::int)?.filter(|_| name == "reduce_scatter") {
                Some(dim) if self.graph.dims(parts[0])[dim as usize] % groups[0].len() as i64 != 0 => {
                    return Err(op.error(format!("dimension {dim} does not divide among {} devices", groups[0].len())));
                }
                Some(dim) => collectives::reduce_scatter(&mut self.graph, parts, dim as usize, &combiner, groups),
                None => collectives::all_reduce(&mut self.graph, parts, &combiner, groups),
            });
        }
        if name == "collective_reduce" {
            let mut places = vec![0; self.grid().devices() as usize];
            groups
                .iter()
                .flat_map(|group| group.iter().enumerate())
                .for_each(|(at, &device)| places[device as usize] = at);
            let place = self.look_up(places);
            for (number, result) in results.iter_mut().enumerate() {
                let root = self.root(roots, (number / per_operand) as i64);
                let distance = self.graph.map(ScalarOp::Sub, &[place, root]);
                *result = collectives::only_at_zero(&mut self.graph, distance, *result);
            }
        }
        Ok(results)
    }

    /// The place in its group of the root of operand `slot`, as an i32 scalar.
    fn root(&mut self, roots: Option<Value>, slot: i64) -> Value {
        match roots {
            Some(roots) => self.graph.view(roots, vec![slot.into()], &[]),
            None => self.graph.splat(Scalar::zero(DType::I32), &[]),
        }
    }

    /// The root is known only at run time, so every device sends.
    fn broadcast_from(&mut self, parts: &[Value], roots: Option<Value>, slot: i64, groups: &Groups) -> Vec<Value> {
        let root = self.root(roots, slot);
        self.each(parts, |graph, part| {
            let (stacked, dims) =
                (exchange(graph, Collective::Gather(groups.clone()), part), graph.ty(part).dims.clone());
            let chosen = take_block(graph, stacked, 0, groups[0].len() as i64, root);
            graph.reshape(chosen, &dims)
        })
    }
}

const UNEVEN: &str = "only a plain sum can have groups of different sizes";
