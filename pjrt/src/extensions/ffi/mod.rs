//! The FFI extension: custom calls into handlers written against XLA's `ffi.h`.

pub mod borrowed;
mod frame;
mod services;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use xlac_runtime::{self as runtime, CustomCallHandler, Result};

use crate::abi::{Out, Ptr};
use crate::error::ensure;
use frame::Handler;

/// Handlers and types belong to the process, as they may be registered before there is a client.
static HANDLERS: Mutex<BTreeMap<String, Arc<dyn CustomCallHandler>>> = Mutex::new(BTreeMap::new());
static TYPES: Mutex<BTreeMap<String, i64>> = Mutex::new(BTreeMap::new());

pub fn register_handler(name: Cow<str>, function: Ptr, _platform: &[u8], _traits: u32) -> Result<()> {
    ensure!(!function.0.is_null(), InvalidArgument, "the handler of `{name}` is null");
    HANDLERS.lock().insert(name.into_owned(), Arc::new(Handler(function)));
    Ok(())
}

pub fn register_handlers_with(client: &runtime::Client) {
    for (name, handler) in HANDLERS.lock().iter() {
        client.register_custom_call(name, handler.clone());
    }
}

/// Gives the name the id that the caller proposes, or for zero a new one.
pub fn register_type(name: Cow<str>, id: Out<usize>) {
    let assigned = type_id(&name, id.given() as i64);
    id.set(assigned as usize);
}

fn type_id(name: &str, proposed: i64) -> i64 {
    let mut types = TYPES.lock();
    let fresh = if proposed != 0 { proposed } else { types.values().max().unwrap_or(&0) + 1 };
    *types.entry(name.to_owned()).or_insert(fresh)
}

/// The caller's objects, by type id.
type UserData = BTreeMap<i64, Ptr>;

/// `PJRT_ExecuteContext`.
#[derive(Default)]
pub struct Context(Mutex<UserData>);

impl Context {
    pub fn add_user_data(&self, type_id: i64, data: Ptr) {
        self.0.lock().insert(type_id, data);
    }

    pub fn user_data(&self) -> UserData {
        self.0.lock().clone()
    }
}
