//! Binds the functions of cuBLASLt, cuBLAS, cuFFT and cuSOLVER.
//!
//! cudarc supplies their signatures, but its own loader is not used: it opens the unversioned `libcublasLt.so` first,
//! so any toolkit on the system would win over the wheels.

use std::sync::OnceLock;

use cudarc::cublas::sys::cublasStatus_t::{CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_NOT_SUPPORTED};
use libloading::Library;

use super::get;
use crate::driver::cuda::DriverVersion;
use crate::error::{ensure, error};
use crate::{Result, find_library};

/// Each library is preceded by those that it links, so that it gets ours and not the system's.
/// The two numbers end a library's file name in CUDA 13 and in CUDA 12.
const LIBRARIES: [&[(&str, [u32; 2])]; 4] = {
    let (blas_lt, blas, jit_link) = (("cublasLt", [13, 12]), ("cublas", [13, 12]), ("nvJitLink", [13, 12]));
    [
        &[blas_lt],
        &[blas_lt, blas],
        &[jit_link, ("cufft", [12, 11])],
        &[blas_lt, blas, jit_link, ("cusparse", [12, 12]), ("cusolver", [12, 11])],
    ]
};

/// The library whose name begins this one: CUDA 13's if the driver can run it, or else CUDA 12's.
pub fn library_of(function: &str) -> Result<&'static Library> {
    static LOADED: [OnceLock<Result<Library>>; 4] = [const { OnceLock::new() }; 4];
    let index = LIBRARIES.iter().position(|chain| function.starts_with(chain[chain.len() - 1].0));
    let index = index.expect("the function is one of these libraries'");
    let (main, linked) = LIBRARIES[index].split_last().expect("each list ends with its library");
    let load = |release: usize| {
        let find = |(name, versions): &(&str, [u32; 2])| find_library(&format!("lib{name}.so.{}", versions[release]));
        let linked: Vec<_> = linked.iter().map(find).collect();
        find(main).inspect(|_| std::mem::forget(linked))
    };
    get(&LOADED[index], || match DriverVersion::get()?.require(13, &format!("lib{}", main.0)) {
        Ok(()) => load(0).or_else(|missing| load(1).map_err(|_| missing)),
        Err(too_old) => load(1).map_err(|_| too_old),
    })
}

/// The type of one of cudarc's wrappers.
pub trait Wrapper {
    /// That of the C function.
    type Function: Copy;
}

macro_rules! wrappers {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<Status, $first, $($rest),*> Wrapper for unsafe fn($first, $($rest),*) -> Status {
            type Function = unsafe extern "C" fn($first, $($rest),*) -> u32;
        }
        wrappers!($($rest)*);
    };
}
wrappers!(A B C D E F G H I J K L M N O P Q R S T U V W X);

/// A function's name and address, looked up at its first call.
pub type Symbol = OnceLock<Result<(String, usize)>>;

/// # Safety
/// The named function has the wrapper's parameters, but for what its pointers point to.
pub unsafe fn bind<W: Wrapper>(_: W, symbol: &Symbol, name: impl FnOnce() -> String) -> Result<(&str, W::Function)> {
    let (name, address) = get(symbol, || {
        let name = name();
        // SAFETY: a symbol is an address, and the library is never unloaded.
        let address = unsafe { library_of(&name)?.get::<usize>(name.as_bytes()) };
        let address = *address.map_err(|why| error!(Unavailable, "the library is too old: {why}"))?;
        Ok((name, address))
    })?;
    // SAFETY: passed on from the caller.
    Ok((name, unsafe { std::mem::transmute_copy(address) }))
}

pub fn check(status: u32, function: &str) -> Result<()> {
    if function.starts_with("cublas") {
        ensure!(status != CUBLAS_STATUS_ALLOC_FAILED as u32, ResourceExhausted, "{function} ran out of memory");
        ensure!(status != CUBLAS_STATUS_NOT_SUPPORTED as u32, Unimplemented, "{function} does not support this call");
    }
    ensure!(status == 0, Internal, "{function} failed with status {status}");
    Ok(())
}

/// Calls a function that the `sys` module in scope declares, and turns its status into a `Result`.
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        static SYMBOL: $crate::driver::cuda::library::binding::Symbol = std::sync::OnceLock::new();
        status!(@ $function, &SYMBOL, stringify!($function).to_owned(), $($argument),*)
    }};
    (@ $function:ident, $symbol:expr, $name:expr, $($argument:expr),*) => {{
        use $crate::driver::cuda::library::binding::{bind, check};
        let wrapper: unsafe fn($(status!(@ inferred $argument)),*) -> _ = sys::$function;
        match bind(wrapper, $symbol, || $name) {
            Ok((name, function)) => check(function($($argument),*), name),
            Err(error) => Err(error),
        }
    }};
    (@ inferred $argument:expr) => { _ };
}
pub(super) use status;
