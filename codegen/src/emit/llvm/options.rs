//! Options that LLVM has only for the whole process. It is linked in, so nobody else sees them.

use std::ffi::CStr;
use std::sync::{PoisonError, RwLock};

use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;

use crate::machine::Machine;

type Options = [&'static CStr; 4];

/// Instruction scheduling and strength reduction would take two fifths of the time. They gain nothing on loops that a
/// schedule has interleaved and whose invariants are hoisted. A select stays a conditional move, since it depends on data,
/// which a branch would mispredict.
const FOR_CPUS: Options = [c"xlac", c"-enable-misched=false", c"-disable-lsr=true", c"-x86-cmov-converter=false"];
const FOR_GPUS: Options = [c"xlac", c"-enable-misched=false", c"-disable-lsr=false", c"-x86-cmov-converter=false"];

/// Runs `work` with the options for `machine`. Several threads may do so at once for one kind of machine.
pub fn with_options<T>(machine: &Machine, work: impl FnOnce() -> T) -> T {
    static CURRENT: RwLock<Option<Options>> = RwLock::new(None);
    let wanted = if matches!(machine, Machine::Cpu(_)) { FOR_CPUS } else { FOR_GPUS };
    loop {
        let current = CURRENT.read().unwrap_or_else(PoisonError::into_inner);
        if *current == Some(wanted) {
            return work();
        }
        drop(current);
        let mut current = CURRENT.write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the strings are static, and the lock keeps out every code generator that might read the options.
        unsafe { LLVMParseCommandLineOptions(wanted.len() as i32, wanted.map(CStr::as_ptr).as_ptr(), c"".as_ptr()) };
        *current = Some(wanted);
    }
}
