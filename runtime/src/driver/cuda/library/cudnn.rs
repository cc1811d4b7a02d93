//! cuDNN's backend API, where everything is a descriptor with typed attributes.

use std::ffi::{CStr, c_void};
use std::sync::{Arc, OnceLock};

use cudarc::cudnn::sys::{
    self, cudnnBackendAttributeName_t as Name, cudnnBackendAttributeType_t as Type,
    cudnnBackendDescriptorType_t as Kind,
};

use crate::driver::cuda::context::Stream;
use crate::driver::cuda::{DriverVersion, Handle};
use crate::driver::functions::{call, functions};
use crate::{Error, Result, find_library};

// cudarc would open the system's `libcudnn.so` first, which fails with the parts of another version that JAX has loaded.
functions!(Api {
    cudnnGetLastErrorString(*mut u8, usize);
    cudnnGetCudartVersion();
    cudnnCreate(*mut *mut sys::cudnnContext);
    cudnnDestroy(*mut sys::cudnnContext);
    cudnnSetStream(*mut sys::cudnnContext, *mut c_void);
    cudnnBackendExecute(*mut sys::cudnnContext, *mut c_void, *mut c_void);
    cudnnBackendCreateDescriptor(Kind, *mut *mut c_void);
    cudnnBackendDestroyDescriptor(*mut c_void);
    cudnnBackendSetAttribute(*mut c_void, Name, Type, i64, *const c_void);
    cudnnBackendGetAttribute(*mut c_void, Name, Type, i64, *mut i64, *mut c_void);
    cudnnBackendFinalize(*mut c_void);
});

fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api>> = OnceLock::new();
    super::get(&API, || {
        let api = Api::bind(find_library("libcudnn.so.9")?)?;
        // SAFETY: the function has no preconditions. Its file's name is the same for CUDA 12 and 13.
        let built_for = unsafe { (api.cudnnGetCudartVersion)() } / 1000;
        DriverVersion::get()?.require(built_for, "libcudnn").map(|()| api)
    })
}

pub struct Cudnn(Handle<sys::cudnnContext>);

impl Cudnn {
    pub fn new() -> Result<Self> {
        let api = api()?;
        // SAFETY: the library is loaded; `Handle` passes a valid pointer, and later the handle that was made.
        unsafe {
            Handle::new(|raw| call!(api.cudnnCreate(raw)), |raw| _ = self::api().map(|api| (api.cudnnDestroy)(raw)))
                .map(Self)
                .map_err(explained)
        }
    }

    /// # Safety
    /// The addresses in `pack` suit `plan` until the stream has done the work.
    pub unsafe fn execute(&mut self, stream: &Stream, plan: &Descriptor, pack: &Descriptor) -> Result<()> {
        let api = api()?;
        // SAFETY: passed on from the caller.
        unsafe {
            call!(api.cudnnSetStream(self.0.0, stream.raw().cast()))?;
            call!(api.cudnnBackendExecute(self.0.0, plan.raw(), pack.raw())).map_err(explained)
        }
    }
}

fn explained(mut error: Error) -> Error {
    let mut text = [0u8; 512];
    // SAFETY: the buffer is longer than is said, so it stays terminated.
    _ = api().map(|api| unsafe { (api.cudnnGetLastErrorString)(text.as_mut_ptr(), text.len() - 1) });
    error.message += &format!(" {}", CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy());
    error
}

pub enum Value<'a> {
    Integer(i64),
    Integers(&'a [i64]),
    Float(f32),
    Double(f64),
    Boolean(bool),
    Addresses(&'a [usize]),
    /// A value of one of the library's enums.
    Choice(Type, u32),
    Library(&'a Cudnn),
    One(&'a Descriptor),
    Many(&'a [Descriptor]),
}

/// It keeps alive the descriptors that it refers to.
#[derive(Clone)]
pub struct Descriptor(Arc<(Handle<c_void>, Vec<Descriptor>)>);

impl Descriptor {
    fn create(kind: Kind) -> Result<Handle<c_void>> {
        let api = api()?;
        // SAFETY: `Handle` passes a valid pointer, and later the handle that was made.
        unsafe {
            Handle::new(
                |raw| call!(api.cudnnBackendCreateDescriptor(kind, raw)),
                |raw| _ = self::api().map(|api| (api.cudnnBackendDestroyDescriptor)(raw)),
            )
        }
    }

    pub fn new(kind: Kind, attributes: &[(Name, Value)]) -> Result<Self> {
        fn elements<T>(kind: Type, values: &[T]) -> (Type, usize, *const c_void) {
            (kind, values.len(), values.as_ptr().cast())
        }
        use std::slice::from_ref;
        let (api, handle, mut referred) = (api()?, Self::create(kind)?, Vec::new());
        for (name, value) in attributes {
            let descriptors = match value {
                Value::One(descriptor) => from_ref(*descriptor),
                Value::Many(descriptors) => descriptors,
                _ => &[],
            };
            referred.extend_from_slice(descriptors);
            let descriptors: Vec<_> = descriptors.iter().map(Self::raw).collect();
            let (kind, count, start) = match value {
                Value::Integer(value) => elements(Type::CUDNN_TYPE_INT64, from_ref(value)),
                Value::Integers(values) => elements(Type::CUDNN_TYPE_INT64, values),
                Value::Float(value) => elements(Type::CUDNN_TYPE_FLOAT, from_ref(value)),
                Value::Double(value) => elements(Type::CUDNN_TYPE_DOUBLE, from_ref(value)),
                Value::Boolean(value) => elements(Type::CUDNN_TYPE_BOOLEAN, from_ref(value)),
                Value::Addresses(addresses) => elements(Type::CUDNN_TYPE_VOID_PTR, addresses),
                Value::Choice(kind, value) => elements(*kind, from_ref(value)),
                Value::Library(library) => elements(Type::CUDNN_TYPE_HANDLE, from_ref(&library.0.0)),
                Value::One(_) | Value::Many(_) => elements(Type::CUDNN_TYPE_BACKEND_DESCRIPTOR, &descriptors),
            };
            // SAFETY: `start` points to `count` elements of the type that `kind` names.
            let set = unsafe { call!(api.cudnnBackendSetAttribute(handle.0, *name, kind, count as i64, start)) };
            set.map_err(|error| explained(error).context(format_args!("{name:?}")))?;
        }
        // SAFETY: the descriptor is alive.
        unsafe { call!(api.cudnnBackendFinalize(handle.0)) }
            .map_err(|error| explained(error).context(format_args!("{kind:?}")))?;
        Ok(Self(Arc::new((handle, referred))))
    }

    fn raw(&self) -> *mut c_void {
        self.0.0.0
    }

    /// Fills the start of `values`, and returns how many it filled.
    ///
    /// # Safety
    /// `T` is the type that `kind` names.
    unsafe fn get<T>(&self, name: Name, kind: Type, values: &mut [T]) -> Result<usize> {
        let (api, room, mut count) = (api()?, values.len() as i64, 0);
        // SAFETY: the library writes at most `room` elements.
        unsafe {
            call!(api.cudnnBackendGetAttribute(self.raw(), name, kind, room, &mut count, values.as_mut_ptr().cast()))
        }
        .map_err(explained)?;
        Ok(count.clamp(0, room) as usize)
    }

    pub fn integer(&self, name: Name) -> Result<i64> {
        let mut value = [0i64];
        // SAFETY: the types agree.
        unsafe { self.get(name, Type::CUDNN_TYPE_INT64, &mut value) }.map(|_| value[0])
    }

    /// An attribute whose elements belong to the enum that `kind` names.
    pub fn choices(&self, name: Name, kind: Type) -> Result<Vec<u32>> {
        let mut values = [0u32; 64];
        // SAFETY: C's enums have 32 bits.
        unsafe { self.get(name, kind, &mut values) }.map(|count| values[..count].to_vec())
    }

    /// At most `most` descriptors of this kind, which the library fills in.
    pub fn descriptors(&self, name: Name, kind: Kind, most: usize) -> Result<Vec<Self>> {
        let handles = (0..most).map(|_| Self::create(kind)).collect::<Result<Vec<_>>>()?;
        let mut raw: Vec<_> = handles.iter().map(|handle| handle.0).collect();
        // SAFETY: the types agree.
        let count = unsafe { self.get(name, Type::CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut raw) }?;
        Ok(handles.into_iter().take(count).map(|handle| Self(Arc::new((handle, vec![self.clone()])))).collect())
    }
}
