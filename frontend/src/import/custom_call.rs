//! Which custom calls mean what.

use xlac_ir::TensorType;
use xlac_ir::graph::{Transfer, Value};
use xlac_passes::partition::REPORT_SHARDING;

use super::Result;
use super::builder::{Builder, flatten};
use super::sharding::NOT_SHARDY;
use super::signature::is_host_memory;
use super::types::Parts;
use crate::module::{Attributes, Fields, Op};

/// They say how a value should be sharded or laid out, and give their operands back.
const ANNOTATIONS: &[&str] = &[
    "Sharding",
    "SPMDFullToShardShape",
    "SPMDShardToFullShape",
    "LayoutConstraint",
    "xla.sdy.FuncResultSharding",
    "xla.sdy.PropagationBarrier",
];

/// Prefixes of jaxlib's own targets, for which no handler will be registered at run time.
const LIBRARIES: &[&str] = &["lapack_", "blas_", "cusolver_", "cublas_", "cusparse_", "cu_", "hipsolver_", "hip_"];

/// The dictionary of a call's typed attributes.
pub fn config(op: Op<'_>) -> Result<Fields<'_>> {
    op.fields(if op.attr("mhlo.backend_config").is_some() { "mhlo.backend_config" } else { "backend_config" })
}

impl Builder<'_> {
    pub fn custom_call(&mut self, op: Op, x: &[Parts], types: &[TensorType]) -> Result<Vec<Value>> {
        let target = op.string("call_target_name")?;
        if target == REPORT_SHARDING {
            return self.report_sharding(op, &flatten(x));
        }
        if let Some(results) = self.native(op, target, x, types).or_else(|| self.library_call(op, target, x, types)) {
            return results;
        }
        let typed = config(op).is_ok()
            || op.attr("api_version").is_some_and(|version| {
                version.as_int() == Some(4) || version.as_str() == Some("API_VERSION_TYPED_FFI")
            });
        match target {
            "SPMDFullToShardShape" | "SPMDShardToFullShape" if self.is_partitioned() => Err(op.error(NOT_SHARDY)),
            "annotate_device_placement" | "MoveToHost" | "MoveToDevice" => {
                let kind = op.fields("mhlo.frontend_attributes").and_then(|all| all.string("_xla_buffer_placement"));
                let to_host = target == "MoveToHost" || kind.is_ok_and(is_host_memory);
                let transfer = if to_host { Transfer::ToHost } else { Transfer::ToDevice };
                Ok(self.each(&flatten(x), |graph, part| graph.transfer(transfer, part)))
            }
            _ if ANNOTATIONS.contains(&target) => Ok(flatten(x)),
            _ if target.starts_with("check.") => self.check_call(op, &target["check.".len()..], x),
            "xla.sdy.ShardingGroup" | "InspectSharding" | "AllocateBuffer" | "dce_sink" => Ok(self.zeros(types)),
            "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => self.approximate_top_k(op, config(op)?, x, types),
            "cu_threefry2x32_ffi" | "hip_threefry2x32_ffi" => self.threefry_call(op, &flatten(x)),
            _ if typed && !LIBRARIES.iter().any(|prefix| target.starts_with(prefix)) => self.ffi_call(op, target, x),
            _ => Err(op.error(format!("the target `{target}` is not supported"))),
        }
    }
}
