//! The steps from one sharding of a tensor to another, what they cost, and their code.

use xlac_ir::TensorType;
use xlac_ir::graph::{Collective, Graph, MeshAxis, Placement, Sharding, Value};
use xlac_ir::scalar::ScalarFn;

use super::collectives::{all_gather, all_reduce, all_to_all, block_number, exchange, reduce_scatter, take_block};

pub enum Step {
    /// Keeps a part of what the device has.
    Slice {
        dim: usize,
        axes: Vec<MeshAxis>,
    },
    Gather {
        dim: usize,
        axes: Vec<MeshAxis>,
    },
    /// Moves axes from one dimension to another.
    AllToAll {
        from: usize,
        to: usize,
        axes: Vec<MeshAxis>,
    },
    /// The blocks stay as they are, and change devices. These are all the axes, before and after.
    Permute {
        from: Vec<MeshAxis>,
        to: Vec<MeshAxis>,
    },
}

pub fn route(from: &Sharding, to: &Sharding) -> Vec<Step> {
    let mut now = from.clone();
    let next = || {
        let step = next_step(&now, to)?;
        let remove = |cut: &mut Vec<MeshAxis>, axes: &[MeshAxis]| cut.truncate(cut.len() - axes.len());
        match &step {
            Step::Slice { dim, axes } => now.0[*dim].extend(axes),
            Step::Gather { dim, axes } => remove(&mut now.0[*dim], axes),
            Step::AllToAll { from, to, axes } => {
                remove(&mut now.0[*from], axes);
                now.0[*to].extend(axes);
            }
            Step::Permute { .. } => now = to.clone(),
        }
        Some(step)
    };
    std::iter::from_fn(next).collect()
}

/// Slices come first, because they leave less to move, and gathers last.
fn next_step(now: &Sharding, goal: &Sharding) -> Option<Step> {
    let dims = || 0..now.0.len();
    let right = |dim: usize| now.0[dim].iter().zip(&goal.0[dim]).take_while(|(has, wants)| has == wants).count();
    let surplus = |dim: usize| &now.0[dim][right(dim)..];
    let next_wanted = |dim: usize| if surplus(dim).is_empty() { &goal.0[dim][right(dim)..] } else { &[] };

    let slice = |dim| {
        let axes: Vec<_> = next_wanted(dim).iter().copied().take_while(|&axis| now.admits(axis)).collect();
        (!axes.is_empty()).then_some(Step::Slice { dim, axes })
    };
    let all_to_all = |(from, to)| {
        let mut endings = (0..surplus(from).len()).map(|start| &surplus(from)[start..]);
        endings.find(|axes| next_wanted(to).starts_with(axes)).map(|axes| Step::AllToAll {
            from,
            to,
            axes: axes.into(),
        })
    };
    let permute = || {
        let only_moves = now != goal && now.blocks().eq(goal.blocks());
        only_moves.then(|| Step::Permute { from: now.axes().collect(), to: goal.axes().collect() })
    };
    let gather = |dim| (!surplus(dim).is_empty()).then(|| Step::Gather { dim, axes: surplus(dim).into() });
    dims()
        .find_map(slice)
        .or_else(|| dims().flat_map(|from| dims().map(move |to| (from, to))).find_map(all_to_all))
        .or_else(permute)
        .or_else(|| dims().find_map(gather))
}

pub fn block_bytes(ty: &TensorType, sharding: &Sharding) -> i64 {
    ty.bytes() / sharding.blocks().product::<i64>()
}

/// About how many bytes a device receives.
pub fn cost(ty: &TensorType, from: &Sharding, to: &Sharding) -> i64 {
    let (mut held, mut received) = (block_bytes(ty, from), 0);
    for step in route(from, to) {
        match step {
            Step::Slice { axes, .. } => held /= MeshAxis::blocks(&axes),
            Step::Gather { axes, .. } => {
                received += held * (MeshAxis::blocks(&axes) - 1);
                held *= MeshAxis::blocks(&axes);
            }
            Step::AllToAll { .. } | Step::Permute { .. } => received += held,
        }
    }
    received
}

impl Step {
    pub fn take(&self, graph: &mut Graph, value: Value, devices: u32) -> Value {
        let groups = |axes| MeshAxis::groups(axes, devices);
        match self {
            Self::Slice { dim, axes } => {
                let number = block_number(graph, axes);
                take_block(graph, value, *dim, MeshAxis::blocks(axes), number)
            }
            Self::Gather { dim, axes } => all_gather(graph, value, *dim, &groups(axes)),
            Self::AllToAll { from, to, axes } => all_to_all(graph, value, *to, *from, &groups(axes)),
            Self::Permute { from, to } => {
                let mut sources = vec![None; devices as usize];
                for (source, destination) in groups(from).concat().into_iter().zip(groups(to).concat()) {
                    sources[destination as usize] = Some(source);
                }
                exchange(graph, Collective::Permute(sources), value)
            }
        }
    }
}

/// How results that are partial along some axes become whole, on their way to a sharding.
pub struct Completion {
    /// The axes that the goal wants next in a dimension: along those, each device needs only its own block.
    pub scattered: Vec<(usize, Vec<MeshAxis>)>,
    pub everywhere: Vec<MeshAxis>,
    /// The sharding afterwards.
    pub sharding: Sharding,
}

impl Completion {
    pub fn new(Placement { mut sharding, unreduced: mut partial }: Placement, goal: &Sharding) -> Self {
        let mut scattered = Vec::new();
        for (dim, (has, wants)) in sharding.0.iter_mut().zip(&goal.0).enumerate() {
            let wanted = wants.strip_prefix(&has[..]).unwrap_or_default();
            let axes: Vec<_> = wanted.iter().copied().take_while(|axis| partial.contains(axis)).collect();
            if !axes.is_empty() {
                partial.retain(|axis| !axes.contains(axis));
                has.extend(&axes);
                scattered.push((dim, axes));
            }
        }
        Self { scattered, everywhere: partial, sharding }
    }

    pub fn take(&self, graph: &mut Graph, mut blocks: Vec<Value>, combiner: &ScalarFn, devices: u32) -> Vec<Value> {
        for (dim, axes) in &self.scattered {
            blocks = reduce_scatter(graph, &blocks, *dim, combiner, &MeshAxis::groups(axes, devices));
        }
        if self.everywhere.is_empty() {
            return blocks;
        }
        all_reduce(graph, &blocks, combiner, &MeshAxis::groups(&self.everywhere, devices))
    }

    /// As [`cost`]. An all-reduce is a reduce-scatter and then a gather.
    pub fn cost(&self, ty: &TensorType) -> i64 {
        let bytes = block_bytes(ty, &self.sharding);
        let scattered: i64 = self.scattered.iter().map(|(_, axes)| MeshAxis::blocks(axes)).product();
        bytes * (scattered - 1) + 2 * (bytes - bytes / MeshAxis::blocks(&self.everywhere))
    }
}
