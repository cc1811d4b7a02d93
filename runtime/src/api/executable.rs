//! Compiled programs, before and after they are loaded on a device.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::{Device, MemoryKind};
use crate::Result;
use crate::allocator::{Contents, Memory, Writer};
use crate::driver::Runner;
use crate::error::ensure;
use crate::format::{ALIGNMENT, Allocation, Pjx, Program, Shape, Specialisation};

/// A checked `.pjx`, tied to no device.
#[derive(Clone)]
pub struct Executable {
    pjx: Arc<Pjx>,
    loaded: Arc<Mutex<Vec<Weak<Loaded>>>>,
}

impl Executable {
    pub fn new(pjx: Pjx) -> Result<Self> {
        pjx.validate()?;
        Ok(Self { pjx: pjx.into(), loaded: Arc::default() })
    }

    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { pjx: Pjx::open(path)?.into(), loaded: Arc::default() })
    }

    pub fn pjx(&self) -> &Pjx {
        &self.pjx
    }

    pub fn program(&self) -> &Program {
        &self.pjx.program
    }

    /// The first specialisation that was asked for, which is usually the only one. With dynamic sizes, its signature
    /// and statistics are those of the bounds.
    pub fn main(&self) -> &Specialisation {
        self.program().declared_specialisations().next().expect("a valid .pjx has one")
    }

    pub fn optimized_program(&self) -> Option<&[u8]> {
        self.main().optimized_program.map(|blob| &self.pjx.blobs[blob as usize][..])
    }

    /// The bytes of a `.pjx` file.
    pub fn serialize(&self) -> Vec<u8> {
        self.pjx.to_bytes()
    }

    /// A `.pjx` holds native code: load only what you would trust as a program. Loads on one device share their
    /// code and constants.
    pub fn load(&self, device: &Device) -> Result<LoadedExecutable> {
        let (target, description) = (&self.program().target, device.description());
        let same_platform = target.platform == description.target.platform;
        ensure!(
            same_platform,
            FailedPrecondition,
            "the .pjx is for {target}, but the device is {}",
            description.target
        );
        let earlier = Vec::from_iter(self.loaded.lock().iter().filter_map(Weak::upgrade));
        if let Some(loaded) = earlier.into_iter().find(|loaded| loaded.device == *device) {
            return Ok(LoadedExecutable(loaded));
        }
        if device.0.is_host || !device.is_working() {
            return self.load_here(device);
        }
        // A vendor's driver may wait for the device before it loads code, and Ctrl-C could not end that wait.
        let (executable, target, loaded) = (self.clone(), device.clone(), Arc::new(OnceLock::new()));
        let result = loaded.clone();
        let load = move || executable.load_here(&target).map(|loaded| _ = result.set(loaded));
        device.0.uploads.push_watched(load).wait_interruptibly()?;
        Ok(loaded.get().expect("the job has succeeded").clone())
    }

    fn load_here(&self, device: &Device) -> Result<LoadedExecutable> {
        let (addresses, constants) = self.place_constants(device)?;
        let runners = device.0.driver.load(&self.pjx, &addresses, device.allocator(MemoryKind::Device))?;
        let variants = self.program().specialisations.iter().zip(runners).map(Variant::new).collect();
        let loaded = Arc::new(Loaded { executable: self.clone(), device: device.clone(), variants, constants });
        let mut all = self.loaded.lock();
        all.retain(|earlier| earlier.strong_count() > 0);
        all.push(Arc::downgrade(&loaded));
        Ok(LoadedExecutable(loaded))
    }

    /// The device address of each blob that a plan reads. The CPU reads aligned blobs where they lie.
    fn place_constants(&self, device: &Device) -> Result<(Vec<usize>, Memory)> {
        let blobs = &self.pjx.blobs;
        let mut addresses: Vec<_> = blobs.iter().map(|blob| blob.as_ptr() as usize).collect();
        let mut copied = self.constant_blobs();
        copied.retain(|&blob| !(device.0.is_host && addresses[blob].is_multiple_of(64)));
        let padded = |blob: usize| blobs[blob].len().next_multiple_of(ALIGNMENT as usize);
        let size = copied.iter().map(|&blob| padded(blob) as u64).sum();
        let memory =
            device.allocator(MemoryKind::Device).allocate(size, Writer::Other, Contents::Other("constants"))?;

        // Small constants travel together, as each transfer has a fixed cost.
        const BATCH_BYTES: usize = 1 << 20;
        let (mut batch, mut end) = (Vec::new(), memory.address);
        // SAFETY: the bytes go to their own part of the new memory.
        let upload = |to: usize, bytes: &[u8]| unsafe {
            device.0.driver.upload(to, bytes.as_ptr() as usize, bytes.len() as u64)
        };
        for blob in copied {
            if batch.len() + padded(blob) > BATCH_BYTES {
                upload(end - batch.len(), &batch)?;
                batch.clear();
            }
            if padded(blob) > BATCH_BYTES {
                upload(end, &blobs[blob])?;
            } else {
                batch.extend_from_slice(&blobs[blob]);
                batch.resize(batch.len().next_multiple_of(ALIGNMENT as usize), 0);
            }
            addresses[blob] = end;
            end += padded(blob);
        }
        upload(end - batch.len(), &batch)?;
        Ok((addresses, memory))
    }

    fn constant_blobs(&self) -> BTreeSet<usize> {
        let operations = self.program().specialisations.iter().flat_map(Specialisation::operations);
        let blobs = operations.flat_map(|operation| operation.accesses()).filter_map(|access| {
            match access.slice.allocation() {
                Allocation::Constant(blob) => Some(blob as usize),
                _ => None,
            }
        });
        blobs.collect()
    }
}

#[derive(Clone)]
pub struct LoadedExecutable(pub(super) Arc<Loaded>);

pub(super) struct Loaded {
    pub executable: Executable,
    pub device: Device,
    /// One for each specialisation.
    pub variants: Vec<Variant>,
    constants: Memory,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let constants = std::mem::replace(&mut self.constants, Memory::empty());
        self.device.drop_without_waiting((std::mem::take(&mut self.variants), constants));
    }
}

pub(super) struct Variant {
    pub runner: Box<dyn Runner>,
    pub outputs: Vec<Output>,
}

pub(super) struct Output {
    pub shape: Arc<Shape>,
    pub size: u64,
    pub kind: MemoryKind,
    pub aliased_parameter: Option<usize>,
}

impl Variant {
    fn new((specialisation, runner): (&Specialisation, Box<dyn Runner>)) -> Self {
        let signature = &specialisation.signature;
        let output = |shape: &Shape| Output {
            shape: shape.clone().into(),
            size: shape.bytes(),
            kind: MemoryKind::Device,
            aliased_parameter: None,
        };
        let mut outputs: Vec<_> = specialisation.plan_shapes()[1].iter().map(output).collect();
        signature.host_outputs.iter().for_each(|&index| outputs[index as usize].kind = MemoryKind::PinnedHost);
        for alias in &signature.aliases {
            outputs[alias.output as usize].aliased_parameter = Some(alias.parameter as usize);
        }
        Self { runner, outputs }
    }
}

impl LoadedExecutable {
    pub fn executable(&self) -> &Executable {
        &self.0.executable
    }

    pub fn device(&self) -> &Device {
        &self.0.device
    }
}
