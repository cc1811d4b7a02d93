//! Turns a program of several devices into the one that each of them runs.

use xlac_ir::graph::Sharding;
use xlac_passes::call_sites::CallSites;
use xlac_passes::partition::{Partitioned, partition};
use xlac_passes::remarks::Remark;

use xlac_frontend::Program;
use xlac_frontend::import::{Donation, Signature};

/// The name of this pass. It changes the signature too, so it runs before those of the table.
pub const PARTITION: &str = "partition";

/// Afterwards the signature is that of one device, and every output has a tiling. Says what had to be gathered.
pub fn for_each_device(program: &mut Program, sites: &mut CallSites) -> Vec<Remark> {
    let Some(distribution) = &mut program.distribution else { return Vec::new() };
    let _span = tracing::debug_span!("pass", name = PARTITION).entered();
    let Partitioned { graph, results, remarks, reported } = partition(&program.graph, &distribution.mesh, sites);
    program.graph = graph;
    distribution.reported = reported.into_iter().map(|(key, sharding)| (key, distribution.tiling(&sharding))).collect();

    let Signature { parameters, outputs, .. } = &mut program.signature;
    distribution.outputs.resize(outputs.len(), None);
    for (number, (output, sharding)) in outputs.iter_mut().zip(results).enumerate() {
        // In the graph, a complex array and a token have an extra dimension, which the signature lacks.
        let sharding = Sharding(sharding.0[..output.shape.dims.len()].to_vec());
        output.shape.dims = sharding.block_dims(&output.shape.dims).to_vec();
        if distribution.outputs[number].is_none() {
            distribution.outputs[number] = Some(distribution.tiling(&sharding));
        }
    }
    for parameter in parameters {
        if matches!(parameter.donation, Donation::Output(output) if outputs[output].shape != parameter.shape) {
            parameter.donation = Donation::AnyOutput;
        }
    }
    remarks
}
