//! Sharding constraints at random places, which change where a program's values lie and not what they are.

use std::sync::LazyLock;

use xlac_compiler::Options;
use xlac_frontend::module::commas;
use xlac_ir::scalar::Scalar;
use xlac_ir::{Literal, TensorType, row_major_strides};
use xlac_runtime::format::{Platform, Tiling};
use xlac_runtime::{Buffer, Client, ClientOptions, ExecuteOptions};

use super::builder::Builder;
use super::program::Value;
use crate::support::compile;

const MESH: [(&str, i64); 3] = [("x", 2), ("y", 2), ("z", 3)];
const DEVICES: usize = 12;

const CONSTRAINT: &str = "sdy.sharding_constraint";

static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    Client::new(ClientOptions { platform: Some(Platform::Cpu), cpu_devices: DEVICES, ..Default::default() }).unwrap()
});

/// Runs the functions of `text` on the mesh. Gives the results as each device sees them: its own block of each, and
/// the rest from other devices.
pub fn run(text: &str, options: &Options, arguments: &[Literal], types: &[TensorType]) -> Vec<Vec<Literal>> {
    let executable = compile(&on_mesh(text), options);
    let (signature, usual) = (&executable.main().signature, ExecuteOptions::default());
    let upload = |device| {
        let pairs = signature.parameters.iter().cloned().zip(arguments);
        Vec::from_iter(pairs.map(|(shape, argument)| Buffer::from_bytes(device, shape, &argument.data).unwrap()))
    };
    let buffers: Vec<_> = CLIENT.devices().iter().map(upload).collect();
    let borrowed: Vec<_> = buffers.iter().map(Vec::from_iter).collect();
    let calls: Vec<_> = borrowed.iter().map(|buffers| (&buffers[..], &usual)).collect();
    let executions = CLIENT.load(&executable, &Vec::from_iter(0..DEVICES)).unwrap().execute(&calls).unwrap();
    let mut views = vec![Vec::new(); DEVICES];
    for (output, (ty, tiling)) in types.iter().zip(&signature.output_tilings).enumerate() {
        let blocks: Vec<_> = executions.iter().map(|execution| execution.outputs[output].to_vec().unwrap()).collect();
        for (place, &device) in tiling.partitions.iter().enumerate() {
            views[device as usize].push(assemble(ty, tiling, &blocks, place));
        }
    }
    views
}

/// The whole array, from the copy of each block that has the same rank among its equals as the one at `place`.
fn assemble(ty: &TensorType, tiling: &Tiling, blocks: &[Vec<u8>], place: usize) -> Literal {
    let (copies, size) = (DEVICES / tiling.blocks.iter().product::<i64>() as usize, ty.dtype.bytes() as usize);
    let strides = row_major_strides(&ty.dims);
    let element = |position: i64| {
        let (mut block, mut offset) = (0, 0);
        for ((extent, stride), count) in ty.dims.iter().zip(&strides).zip(&tiling.blocks) {
            let (coordinate, side) = (position / stride % extent, extent / count);
            (block, offset) = (block * count + coordinate / side, offset * side + coordinate % side);
        }
        let device = tiling.partitions[block as usize * copies + place % copies];
        Scalar::from_bytes(ty.dtype, &blocks[device as usize][offset as usize * size..][..size])
    };
    Literal::from_scalars(ty.clone(), (0..ty.elements()).map(element))
}

fn on_mesh(text: &str) -> String {
    let axes = commas(MESH.map(|(name, size)| format!("\"{name}\"={size}")));
    format!("module attributes {{mhlo.num_partitions = {DEVICES} : i32}} {{\nsdy.mesh @mesh = <[{axes}]>\n{text}}}")
}

pub fn has_constraints(text: &str) -> bool {
    text.contains(CONSTRAINT)
}

/// The same functions for one device.
pub fn without_constraints(text: &str) -> String {
    let line = |line: &str| match line.split_once(" {sharding = ").zip(line.rsplit_once("} : ")) {
        Some(((op, _), (_, types))) => format!("{} : {types}\n", op.replace(CONSTRAINT, "stablehlo.convert")),
        None => format!("{line}\n"),
    };
    text.lines().map(line).collect()
}

impl Builder {
    /// `value`, cut along some axes of the mesh. A few of them do not divide their dimension.
    pub fn spread(&mut self, value: &Value) -> Value {
        let (mut axes, mut left) = (vec![Vec::new(); value.rank()], value.shape.clone());
        for axis in self.random.permutation(MESH.len()) {
            let (name, size) = MESH[axis];
            let is_uneven = self.random.percent(10);
            let mut dimensions = self.random.permutation(value.rank()).into_iter();
            let found = dimensions.find(|&dimension| left[dimension] > 0 && (is_uneven || left[dimension] % size == 0));
            if let Some(dimension) = found.filter(|_| self.random.percent(70)) {
                left[dimension] /= size;
                axes[dimension].push(format!("\"{name}\""));
            }
        }
        let dimensions = commas(axes.iter().map(|names| format!("{{{}}}", commas(names))));
        let sharding = format!("sharding = #sdy.sharding<@mesh, [{dimensions}]>");
        self.op_with(CONSTRAINT, &[value], Vec::new(), &sharding, std::slice::from_ref(value)).remove(0)
    }
}
