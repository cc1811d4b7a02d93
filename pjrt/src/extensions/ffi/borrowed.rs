//! Handlers whose work the Python package finds elsewhere: Mosaic GPU kernels, and `buffer_callback`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use xlac_runtime::format::AttributeValue;
use xlac_runtime::{CustomCallFrame, CustomCallHandler, Result};

use super::HANDLERS;
use crate::abi::{Ptr, Span};
use crate::error::{ensure, error};

fn text<'a>(frame: &'a CustomCallFrame, name: &str) -> Result<&'a [u8]> {
    match frame.call.attributes.iter().find(|attribute| attribute.name == name).and_then(|it| it.value.as_ref()) {
        Some(AttributeValue::String(text)) => Ok(text),
        _ => Err(error!(InvalidArgument, "the call has no string `{name}`")),
    }
}

/// `MosaicGpuCompile` of JAX's CUDA plugin. It compiles a module for the current context's card.
type Compile = extern "C" fn(Ptr<u8>, i32) -> Option<&'static MosaicKernel>;

#[repr(C)]
struct MosaicKernel {
    function: usize,
    /// Takes the function, a stream, and the addresses of the operands and the results.
    launch: extern "C" fn(usize, usize, Ptr<usize>),
}

struct Mosaic {
    compile: Compile,
    /// By a module's hash and a card's stream.
    kernels: Mutex<BTreeMap<(Vec<u8>, usize), &'static MosaicKernel>>,
}

pub fn register_mosaic(compile: Ptr) {
    // SAFETY: the package passes that function.
    let compile = unsafe { std::mem::transmute::<Ptr, Compile>(compile) };
    HANDLERS.lock().insert("mosaic_gpu_v2".into(), Arc::new(Mosaic { compile, kernels: Mutex::default() }));
}

impl CustomCallHandler for Mosaic {
    fn call(&self, frame: &CustomCallFrame) -> Result<()> {
        let stream = frame.stream.ok_or_else(|| error!(Unimplemented, "a Mosaic GPU kernel needs an NVIDIA GPU"))?;
        let communicates = frame.call.attributes.iter().any(|attribute| match &attribute.value {
            Some(AttributeValue::Numbers(flag)) => attribute.name == "uses_xla_collective_metadata" && flag.data != [0],
            _ => attribute.name == "xla_replica_ids",
        });
        ensure!(!communicates, Unimplemented, "xlac does not run Mosaic GPU kernels that communicate between cards");
        let kernel = match self.kernels.lock().entry((text(frame, "kernel_hash")?.into(), stream)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(vacant) => {
                let module = text(frame, "module")?;
                let compiled = (self.compile)(Ptr(module.as_ptr()), module.len() as i32);
                *vacant
                    .insert(compiled.ok_or_else(|| error!(Internal, "JAX's CUDA plugin could not compile the kernel"))?)
            }
        };
        (kernel.launch)(kernel.function, stream, Ptr([frame.operands, frame.results].concat().as_ptr()));
        Ok(())
    }
}

/// Takes a call's key, the addresses of its operands and results, and the stream or 0. If it fails, it stores a message
/// that lives until its next call on this thread.
type Callback = extern "C" fn(&Span<u8>, Ptr<usize>, usize, &mut Span<u8>);

struct BufferCallback(Callback);

pub fn register_buffer_callback(callback: Ptr) {
    // SAFETY: the package passes such a function.
    let callback = unsafe { std::mem::transmute::<Ptr, Callback>(callback) };
    HANDLERS.lock().insert("xlac.buffer_callback".into(), Arc::new(BufferCallback(callback)));
}

impl CustomCallHandler for BufferCallback {
    fn call(&self, frame: &CustomCallFrame) -> Result<()> {
        let (addresses, mut failure) = ([frame.operands, frame.results].concat(), Span::new(&[]));
        self.0(&Span::new(text(frame, "key")?), Ptr(addresses.as_ptr()), frame.stream.unwrap_or(0), &mut failure);
        // SAFETY: the callback has kept the message.
        let failure = String::from_utf8_lossy(unsafe { failure.get() });
        ensure!(failure.is_empty(), Internal, "{failure}");
        Ok(())
    }
}
