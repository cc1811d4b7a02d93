//! Calls a plain Rust function on a C argument struct.
//!
//! The function's parameters are the struct's fields after its header, in order, and its results are the fields that
//! follow. A caller of another version may have a shorter struct: missing inputs read as zero, and missing outputs are
//! not written.

use std::borrow::Cow;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use xlac_runtime::Result;

use super::{Ptr, Span};
use crate::error::error;

pub type Function<E = crate::error::Error> = unsafe extern "C" fn(*mut c_void) -> Option<Box<E>>;

/// The C function for an entry point. `bare` marks a struct without an `extension_start`.
macro_rules! entry {
    (@ $header_words:literal, $function:expr) => {{
        unsafe extern "C" fn call(arguments: *mut std::ffi::c_void) -> Option<Box<EntryError>> {
            // SAFETY: the caller passes this entry point's struct, whose fields the function's signature spells out.
            let result = unsafe { $crate::abi::invoke(arguments, $header_words, $function) };
            result.err().map(|error| Box::new(error.into()))
        }
        call
    }};
    (bare $function:expr) => { $crate::abi::entry!(@ 1, $function) };
    ($function:expr) => { $crate::abi::entry!(@ 2, $function) };
}
pub(crate) use entry;

/// # Safety
/// `arguments` is null, or points to a struct that begins with its size and has the fields that `function` names.
#[inline(always)]
pub unsafe fn invoke<A>(arguments: *mut c_void, header_words: usize, function: impl EntryPoint<A>) -> Result<()> {
    if arguments.is_null() {
        return Err(error!(InvalidArgument, "the argument struct is null"));
    }
    // SAFETY: the caller's promise.
    let size = unsafe { *arguments.cast::<usize>() };
    let mut fields = Fields { start: arguments.cast(), size, offset: header_words * size_of::<usize>() };
    // SAFETY: the caller's promise.
    catch_unwind(AssertUnwindSafe(|| unsafe { function.call(&mut fields) })).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(error!(Internal, "a bug in xlac: {}", message.unwrap_or("it panicked")))
    })
}

/// A position in an argument struct.
pub struct Fields {
    start: *mut u8,
    size: usize,
    offset: usize,
}

impl Fields {
    /// Steps over a field by C's rules. Gives its address, if the caller's struct has it.
    #[inline(always)]
    fn next<T>(&mut self) -> Option<*mut T> {
        let offset = self.offset.next_multiple_of(align_of::<T>());
        self.offset = offset + size_of::<T>();
        (self.offset <= self.size).then(|| self.start.wrapping_add(offset).cast())
    }

    /// # Safety
    /// The next field is a `T`, and all zeros is a valid `T`.
    #[inline(always)]
    pub unsafe fn take<T>(&mut self) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.next::<T>().map_or_else(|| std::mem::zeroed(), |field| field.read()) }
    }

    /// # Safety
    /// The next field is a `T`.
    #[inline(always)]
    pub unsafe fn put<T>(&mut self, value: T) {
        if let Some(field) = self.next::<T>() {
            // SAFETY: the caller's promise.
            unsafe { field.write(value) }
        }
    }
}

pub trait Input: Sized {
    /// # Safety
    /// The next fields are this type's form in C, and what they point to outlives the value.
    unsafe fn read(fields: &mut Fields) -> Result<Self>;
}

pub trait Output {
    /// # Safety
    /// The next fields are this type's form in C.
    unsafe fn write(self, fields: &mut Fields);
}

/// A result that comes before the last input.
pub struct Out<T>(Option<*mut T>);

impl<T> Out<T> {
    pub fn set(self, value: T) {
        if let Some(field) = self.0 {
            // SAFETY: `read` was promised that this field is a `T`, in a struct that outlives the call.
            unsafe { field.write(value) }
        }
    }
}

impl Out<usize> {
    /// What the caller put in a field that is an input too.
    pub fn given(&self) -> usize {
        // SAFETY: as for `set`.
        self.0.map_or(0, |field| unsafe { *field })
    }
}

/// `[generics] Type, |fields| how it is read;`
macro_rules! inputs {
    ($([$($generics:tt)*] $type:ty, |$fields:ident| $read:expr;)*) => {$(
        impl<$($generics)*> Input for $type {
            #[inline(always)]
            #[allow(unused_unsafe)]
            unsafe fn read($fields: &mut Fields) -> Result<Self> {
                // SAFETY: the caller's promise. Zero is a valid number, pointer or `None`.
                Ok(unsafe { $read })
            }
        }
    )*};
}

inputs! {
    [] i32, |fields| fields.take();
    [] u32, |fields| fields.take();
    [] i64, |fields| fields.take();
    [] usize, |fields| fields.take();
    [] bool, |fields| fields.take::<u8>() != 0;
    [T] Ptr<T>, |fields| fields.take();
    [T] Option<&T>, |fields| fields.take();
    [T] &T, |fields| fields.take::<Option<&T>>().ok_or_else(null)?;
    [T] &mut T, |fields| fields.take::<Option<&mut T>>().ok_or_else(null)?;
    [T] &[T], |fields| fields.take::<Span<T>>().get();
    [] Cow<'_, str>, |fields| String::from_utf8_lossy(fields.take::<Span<u8>>().get());
    [T] Option<Box<T>>, |fields| fields.take();
    [T] Option<Arc<T>>, |fields| Some(fields.take::<*const T>()).filter(|to| !to.is_null()).map(|to| Arc::from_raw(to));
    [R] extern "C" fn() -> R, |fields| fields.take::<Option<Self>>().ok_or_else(null)?;
    [A] extern "C" fn(A), |fields| fields.take::<Option<Self>>().ok_or_else(null)?;
    [A, B] extern "C" fn(A, B), |fields| fields.take::<Option<Self>>().ok_or_else(null)?;
    [A, B] Option<extern "C" fn(A, B)>, |fields| fields.take();
    [T] Out<T>, |fields| Out(fields.next());
}

#[cold]
fn null() -> xlac_runtime::Error {
    error!(InvalidArgument, "a required pointer in the argument struct is null or missing")
}

/// `[generics] Type, |value| its form in C;`
macro_rules! outputs {
    ($([$($generics:tt)*] $type:ty, |$value:ident| $form:expr;)*) => {$(
        impl<$($generics)*> Output for $type {
            #[inline(always)]
            unsafe fn write(self, fields: &mut Fields) {
                let $value = self;
                // SAFETY: the caller's promise.
                unsafe { fields.put($form) }
            }
        }
    )*};
}

outputs! {
    [] i32, |number| number;
    [] u32, |number| number;
    [] i64, |number| number;
    [] u64, |number| number;
    [] usize, |number| number;
    [] bool, |flag| flag;
    [T] Ptr<T>, |pointer| pointer;
    [T] Span<T>, |span| span;
    [T] &T, |borrowed| borrowed;
    [T] &[T], |items| Span::new(items);
    [] &str, |text| Span::new(text.as_bytes());
    [T] Box<T>, |owned| owned;
    [T] Arc<T>, |shared| Arc::into_raw(shared);
    [] super::layout::MemoryLayout, |layout| layout;
}

impl<T: Output, const N: usize> Output for [T; N] {
    unsafe fn write(self, fields: &mut Fields) {
        for item in self {
            // SAFETY: the caller's promise.
            unsafe { item.write(fields) }
        }
    }
}

/// What an entry point returns: outputs, or a `Result` of them.
pub trait Outcome {
    type Outputs: Output;
    fn into_result(self) -> Result<Self::Outputs>;
}

impl<T: Output> Outcome for T {
    type Outputs = T;
    fn into_result(self) -> Result<T> {
        Ok(self)
    }
}

impl<T: Output> Outcome for Result<T> {
    type Outputs = T;
    fn into_result(self) -> Self {
        self
    }
}

pub trait EntryPoint<Inputs> {
    /// # Safety
    /// The fields are the function's inputs, and then its outputs.
    unsafe fn call(self, fields: &mut Fields) -> Result<()>;
}

macro_rules! for_each_arity {
    () => { for_each_arity!(@); };
    ($first:ident $($rest:ident)*) => { for_each_arity!(@ $first $($rest)*); for_each_arity!($($rest)*); };
    (@ $($T:ident)*) => {
        impl<Function: FnOnce($($T),*) -> R, R: Outcome, $($T: Input),*> EntryPoint<($($T,)*)> for Function {
            #[inline(always)]
            unsafe fn call(self, fields: &mut Fields) -> Result<()> {
                // SAFETY: the caller's promise.
                unsafe { self($($T::read(fields)?),*).into_result()?.write(fields) };
                Ok(())
            }
        }

        #[allow(non_snake_case, unused)]
        impl<$($T: Input),*> Input for ($($T,)*) {
            #[inline(always)]
            unsafe fn read(fields: &mut Fields) -> Result<Self> {
                // SAFETY: the caller's promise.
                Ok(($(unsafe { $T::read(fields) }?,)*))
            }
        }

        #[allow(non_snake_case, unused)]
        impl<$($T: Output),*> Output for ($($T,)*) {
            #[inline(always)]
            unsafe fn write(self, fields: &mut Fields) {
                let ($($T,)*) = self;
                // SAFETY: the caller's promise.
                unsafe { $($T.write(fields);)* }
            }
        }
    };
}

for_each_arity!(A B C D E F G H);
