//! The Shardings extension. Without it, JAX would convert each program to HLO to learn its shardings.

use std::sync::OnceLock;

use prost::Message;
use xlac_runtime::format::{Program, REPORTED_SHARDING, Tiling};

use crate::abi::{Ptr, Span, Strings};

/// The kinds of an `OpSharding`, and of the dimensions that follow the array's own in its grid of devices.
const REPLICATED: i32 = 0;
const TILED: i32 = 3;
const UNREDUCED: i32 = 6;

/// XLA's message, in which every default means that the whole array is on each device.
#[derive(Message)]
struct OpSharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(int64, repeated, tag = "3")]
    grid: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    devices: Vec<i64>,
    #[prost(bool, tag = "6")]
    last_dim_is_replicated: bool,
    #[prost(int32, repeated, tag = "8")]
    last_dims: Vec<i32>,
}

pub fn serialize(tiling: Option<&Tiling>) -> Vec<u8> {
    let Some(Tiling { blocks, partitions, terms }) = tiling else { return Vec::new() };
    let mut grid: Vec<_> = blocks.iter().copied().chain(terms.map(i64::from)).collect();
    let copies = partitions.len() as i64 / grid.iter().product::<i64>();
    grid.extend((copies > 1).then_some(copies));
    let devices = partitions.iter().map(|&partition| partition.into()).collect();
    let tiled = OpSharding { kind: TILED, grid, devices, ..OpSharding::default() };
    let sharding = match terms {
        None if copies == partitions.len() as i64 => OpSharding::default(),
        None => OpSharding { last_dim_is_replicated: copies > 1, ..tiled },
        Some(terms) if *terms as usize == partitions.len() => OpSharding { kind: UNREDUCED, ..OpSharding::default() },
        Some(_) => OpSharding {
            last_dims: [UNREDUCED].into_iter().chain((copies > 1).then_some(REPLICATED)).collect(),
            ..tiled
        },
    };
    sharding.encode_to_vec()
}

/// XLA's client takes a null list for no shardings, and refuses an empty one.
pub fn fields(shardings: &Strings) -> (usize, Ptr<Ptr<u8>>, Ptr<usize>) {
    match shardings.fields() {
        (0, ..) => (0, Ptr::NULL, Ptr::NULL),
        fields => fields,
    }
}

/// Takes a key that a module gave to `xlac.report_sharding`, and an `OpSharding`.
type Watcher = extern "C" fn(Ptr<Span<u8>>, Ptr<Span<u8>>);

static WATCHER: OnceLock<Watcher> = OnceLock::new();

pub fn watch(watcher: Watcher) {
    _ = WATCHER.set(watcher);
}

/// Tells the framework of the shardings that it asked about in a program that was just compiled.
pub fn report(program: &Program) {
    for (name, tiling) in &program.metadata {
        if let (Some(key), Some(watcher)) = (name.strip_prefix(REPORTED_SHARDING), WATCHER.get()) {
            let sharding = serialize(Tiling::decode(&tiling[..]).ok().as_ref());
            watcher(Ptr(&Span::new(key.as_bytes())), Ptr(&Span::new(&sharding)));
        }
    }
}
