//! What goes wrong on a device comes back as an error, and the device goes on working.

use xlac_runtime::format::KernelCode;
use xlac_runtime::{Buffer, Executable, ExecuteOptions};

use crate::support::*;

const NEGATE: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.negate %x : tensor<4xf32>
  return %y : tensor<4xf32>
}";

#[test]
fn a_launch_that_the_driver_refuses_is_an_error_on_the_event() {
    let Some(gpu) = &*GPU else { return };
    let mut pjx = compile(NEGATE, &options_for(gpu)).pjx().clone();
    let Some(KernelCode::Gpu(kernel)) = &mut pjx.program.kernels[0].code else { panic!("not a GPU's kernel") };
    // The code requires the size of block that it was compiled for.
    kernel.block = 1024;
    let loaded = Executable::new(pjx).unwrap().load(gpu).unwrap();
    let x = Buffer::from_bytes(gpu, import(NEGATE).signature.parameters[0].shape.clone(), &[0; 16]).unwrap();
    let execution = loaded.execute(&[&x], &ExecuteOptions::default()).unwrap();
    assert!(execution.done.wait().unwrap_err().message.contains("cuLaunchKernelEx"));
    assert!(execution.outputs[0].to_vec().is_err());
    agrees(NEGATE);
}
