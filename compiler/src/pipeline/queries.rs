//! The salsa database: one input, and a query for each stage.
//!
//! ```text
//! Module (input) → import → skeletons → plans → run_passes, for each skeleton
//!                                               generate_code, for each kernel
//! ```
//!
//! Each new module is a new revision, and is imported again. If it differs from the last one only in names, locations
//! or weights, `skeletons` gives the same result and salsa stops there. Skeletons and kernels are interned, so they are
//! also found when other modules came between. Salsa reuses the memory of those that no recent revision has needed.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;
use salsa::{Database as _, Setter};
use xlac_codegen::Machine;
use xlac_frontend::Program;
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};
use xlac_ir::Target;
use xlac_ir::kernel::Kernel;

use super::skeleton::{PackedWeights, Skeleton, Split};
use crate::Options;
use crate::cache::{Cache, Key};
use crate::stages::code::tool_version;
use crate::stages::{self, KernelCode, Planned, distinct_kernels};

/// A larger module is mostly weights, and is let go once it is compiled. Its plan and its kernels stay.
const MAX_KEPT_MODULE: usize = 4 << 20;

#[derive(Clone)]
pub enum Source {
    None,
    /// `name` is for diagnostics.
    File {
        name: String,
        bytes: Bytes,
    },
    Program(Arc<Program>),
}

#[salsa::input]
struct Module {
    #[returns(ref)]
    source: Source,
    #[returns(ref)]
    options: Options,
}

#[salsa::interned(revisions = 32)]
struct PassInput<'db> {
    #[returns(ref)]
    skeleton: Arc<Skeleton>,
    #[returns(ref)]
    options: Options,
}

#[salsa::interned(revisions = 64)]
struct CodegenInput<'db> {
    #[returns(ref)]
    kernel: Arc<Kernel>,
    #[returns(ref)]
    machine: Machine,
    #[returns(ref)]
    target: Target,
}

#[salsa::tracked(no_eq, returns(clone))]
fn import(db: &dyn Db, module: Module) -> Result<Arc<[Split]>, Diagnostics> {
    let programs = match module.source(db) {
        Source::None => Vec::new(),
        Source::File { name, bytes } => stages::import(name, bytes.clone(), module.options(db))?,
        Source::Program(program) => vec![Program::clone(program)],
    };
    Ok(programs.into_iter().map(Split::new).collect())
}

#[salsa::tracked(returns(clone))]
fn skeletons(db: &dyn Db, module: Module) -> Vec<Arc<Skeleton>> {
    import(db, module).iter().flat_map(|splits| splits.iter()).map(|split| split.skeleton.clone()).collect()
}

#[salsa::tracked(no_eq, returns(clone))]
fn plans(db: &dyn Db, module: Module) -> Vec<Arc<Planned>> {
    let options = Options { weights: None, shapes: Vec::new(), ..module.options(db).clone() };
    let plan = |skeleton| run_passes(db, PassInput::new(db, skeleton, options.clone()));
    skeletons(db, module).into_iter().map(plan).collect()
}

#[salsa::tracked(no_eq, returns(clone))]
fn run_passes<'db>(db: &'db dyn Db, input: PassInput<'db>) -> Arc<Planned> {
    let options = input.options(db);
    let planned = Planned::new(input.skeleton(db).program.clone(), options);
    // Salsa collects only values that were first interned within a query.
    for kernel in distinct_kernels(std::slice::from_ref(&planned)) {
        CodegenInput::new(db, kernel.clone(), options.machine, options.target());
    }
    Arc::new(planned)
}

#[salsa::tracked(no_eq, returns(clone))]
fn generate_code<'db>(db: &'db dyn Db, input: CodegenInput<'db>) -> Result<Arc<KernelCode>, Diagnostic> {
    let (shared, kernel, machine, target) = (db.shared(), input.kernel(db), input.machine(db), input.target(db));
    let key = || Key::new("kernel", &(kernel, machine, target, tool_version(machine)));
    let entry = shared.cache.as_ref().map(|cache| (cache, key()));
    if let Some(cached) = entry.and_then(|(cache, key)| KernelCode::decode(cache.get(&key)?).ok()) {
        return Ok(Arc::new(cached));
    }
    let failed = |error| Diagnostic::new(format!("cannot compile the kernel {}: {error}", kernel.label()));
    let code = KernelCode::generate(kernel, target, machine).map_err(failed)?;
    shared.kernels_compiled.fetch_add(code.programs.len(), Ordering::Relaxed);
    entry.inspect(|(cache, key)| cache.put(key, &code.encode_to_vec()));
    Ok(Arc::new(code))
}

#[salsa::db]
trait Db: salsa::Database {
    fn shared(&self) -> &Shared;
}

#[salsa::db]
#[derive(Clone)]
struct Database {
    storage: salsa::Storage<Self>,
    shared: Arc<Shared>,
}

/// What all the handles of one database share.
#[derive(Default)]
struct Shared {
    cache: Option<Cache>,
    kernels_compiled: AtomicUsize,
    /// From salsa's event log.
    executions: Mutex<FxHashMap<salsa::IngredientIndex, usize>>,
}

#[salsa::db]
impl salsa::Database for Database {}

#[salsa::db]
impl Db for Database {
    fn shared(&self) -> &Shared {
        &self.shared
    }
}

/// A database with its input. It serves one compilation at a time, since setting the input cancels all readers.
pub struct Session {
    database: Database,
    module: Module,
}

impl Session {
    pub fn new(cache: Option<Cache>, options: &Options) -> Self {
        let shared = Arc::new(Shared { cache, ..Shared::default() });
        let log = shared.clone();
        let on_event = move |event: salsa::Event| {
            if let salsa::EventKind::WillExecute { database_key } = event.kind {
                let mut executions = log.executions.lock().unwrap_or_else(PoisonError::into_inner);
                *executions.entry(database_key.ingredient_index()).or_default() += 1;
            }
        };
        let database = Database { storage: salsa::Storage::new(Some(Box::new(on_event))), shared };
        Self { module: Module::new(&database, Source::None, options.clone()), database }
    }

    /// Sets the input, where it has changed.
    pub fn set(&mut self, source: Source, options: &Options) {
        let is_same = match (self.module.source(&self.database), &source) {
            (Source::File { name, bytes }, Source::File { name: new_name, bytes: new_bytes }) => {
                (name, bytes) == (new_name, new_bytes)
            }
            _ => false,
        };
        if !is_same {
            self.module.set_source(&mut self.database).to(source);
        }
        if self.module.options(&self.database) != options {
            self.module.set_options(&mut self.database).to(options.clone());
        }
    }

    pub fn import(&self) -> Result<Arc<[Split]>, Diagnostics> {
        import(&self.database, self.module)
    }

    /// The plan for each specialisation.
    pub fn plans(&self) -> Result<Vec<Planned>, Diagnostics> {
        let (splits, mut packed) = (self.import()?, PackedWeights::default());
        let planned = splits.iter().zip(plans(&self.database, self.module));
        Ok(planned.map(|(split, plan)| split.restore(&plan, &mut packed)).collect())
    }

    /// Gives a kernel's code, on any thread.
    pub fn code_generator(
        &self,
        options: &Options,
    ) -> impl Fn(&Arc<Kernel>) -> Result<Arc<KernelCode>, Diagnostic> + Sync + use<> {
        let (handle, shared) = (self.database.storage.clone().into_zalsa_handle(), self.database.shared.clone());
        let (machine, target) = (options.machine, options.target());
        move |kernel| {
            let database = Database { storage: handle.clone().into_storage(), shared: shared.clone() };
            generate_code(&database, CodegenInput::new(&database, kernel.clone(), machine, target.clone()))
        }
    }

    /// How many launches' code has been generated since the last call.
    pub fn take_kernels_compiled(&self) -> usize {
        self.database.shared.kernels_compiled.swap(0, Ordering::Relaxed)
    }

    pub fn release_large_module(&mut self) {
        if matches!(self.module.source(&self.database), Source::File { bytes, .. } if bytes.len() > MAX_KEPT_MODULE) {
            self.module.set_source(&mut self.database).to(Source::None);
            // Replaces the memo that holds the weights, and then frees it.
            drop(self.import());
            self.database.trigger_lru_eviction();
        }
    }

    pub fn times_run(&self, query: &str) -> usize {
        let executions = self.database.shared.executions.lock().unwrap_or_else(PoisonError::into_inner);
        let is_query = |ingredient| self.database.ingredient_debug_name(ingredient) == query;
        executions.iter().filter(|(ingredient, _)| is_query(**ingredient)).map(|(_, count)| count).sum()
    }
}
