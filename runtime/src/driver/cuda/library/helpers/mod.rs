//! The kernels of `helpers.cu` and `jacobi.cu`. `ptx.zip` holds their PTX for each element type, which is loaded when
//! first needed.

use std::io::{Cursor, Read};
use std::sync::{Arc, OnceLock};

use super::{get, type_index};
use crate::Result;
use crate::driver::cuda::kernel::{Kernel, Module};
use crate::format::{ElementType, GpuKernel};

#[derive(Default)]
pub struct Helpers([OnceLock<Result<Arc<Module>>>; 4]);

/// The size of a launch.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
}

impl Grid {
    /// At least `count` threads. Where they are few, small blocks spread them over more multiprocessors.
    pub fn of_threads(count: usize) -> Self {
        let threads = if count < 1 << 15 { 32 } else { 256 };
        Self { blocks: count.div_ceil(threads).max(1), threads, shared_bytes: 0 }
    }
}

impl Helpers {
    pub fn kernel(&self, name: &str, element: ElementType, grid: Grid) -> Result<Kernel> {
        let module = get(&self.0[type_index(element)], || {
            let (mut archive, mut ptx) = (zip::ZipArchive::new(Cursor::new(include_bytes!("ptx.zip"))), Vec::new());
            let file = archive.as_mut().ok().and_then(|archive| archive.by_index(type_index(element)).ok());
            file.expect("the archive has a file for each type").read_to_end(&mut ptx)?;
            Module::load(&ptx)
        })?;
        let [grid, block, shared_bytes] = [grid.blocks, grid.threads, grid.shared_bytes].map(|size| size as u32);
        Kernel::new(
            module.clone(),
            &GpuKernel { entry: name.into(), grid, block, shared_bytes, ..GpuKernel::default() },
        )
    }
}
