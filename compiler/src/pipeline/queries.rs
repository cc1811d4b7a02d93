//! The salsa queries, each a thin wrapper over plain functions.
//!
//! A framework hands over a whole new module each time, so identity comes from content: modules and kernels are
//! interned, and there are no inputs to set. Nothing is ever cancelled, and any number of threads may ask at once.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;
use xlac_codegen::Machine;
use xlac_ir::Target;
use xlac_ir::kernel::Kernel;
use xlac_passes::plan::Plan;

use super::code::tool_version;
use super::{KernelCode, Options};
use crate::cache::{Cache, Key};
use xlac_frontend::Program;
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};
use xlac_frontend::import::{Donation, Parameter, Signature};

/// A module and its options, which the fingerprint stands for.
#[derive(Clone, Debug)]
pub struct Input {
    pub fingerprint: Key,
    name: String,
    source: Bytes,
    options: Options,
}

/// One specialisation, up to but without its machine code.
#[derive(Clone, Debug)]
pub struct Planned {
    pub program: Program,
    pub plan: Plan,
    /// Pairs of an output and the parameter whose memory it takes.
    pub donated: Vec<(usize, usize)>,
}

/// What the queries have computed so far.
pub struct Session {
    storage: salsa::StorageHandle<Database>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    cache: Option<Cache>,
    remembered_bytes: AtomicUsize,
    /// From salsa's event log.
    executions: Mutex<FxHashMap<salsa::IngredientIndex, usize>>,
}

/// One thread's way into a session.
#[salsa::db]
#[derive(Clone)]
pub struct Database {
    storage: salsa::Storage<Self>,
    shared: Arc<Shared>,
    kernels_compiled: Cell<usize>,
}

#[salsa::db]
impl salsa::Database for Database {}

#[salsa::db]
trait Db: salsa::Database {
    fn database(&self) -> &Database;
}

#[salsa::db]
impl Db for Database {
    fn database(&self) -> &Database {
        self
    }
}

#[salsa::interned]
struct Module<'db> {
    input: Input,
}

#[salsa::interned]
struct TargetedKernel<'db> {
    kernel: Arc<Kernel>,
    machine: Machine,
    target: Target,
}

#[salsa::tracked(no_eq, returns(clone))]
fn import<'db>(db: &'db dyn Db, module: Module<'db>) -> Result<Arc<[Program]>, Diagnostics> {
    let Input { name, source, options, .. } = module.input(db);
    db.database().remember(8 * source.len());
    let mut module = xlac_frontend::read(name, source.clone())?;
    options.devices.inspect(|grid| module.set_devices(grid.replicas, grid.partitions));
    // With an entry for every argument, `--shapes` gives the platform index too.
    let count = module.entry()?.body().arguments().len();
    if options.shapes.first().is_none_or(|shapes| shapes.len() != count) {
        module = xlac_frontend::select_platform(module, options.platform_names())?;
    }
    if options.shapes.is_empty() {
        return Ok([xlac_frontend::import(&module)?].into());
    }
    options
        .shapes
        .iter()
        .map(|arguments| xlac_frontend::import(&xlac_frontend::specialize(&module, arguments)?))
        .collect()
}

#[salsa::tracked(no_eq, returns(clone))]
fn plan<'db>(db: &'db dyn Db, module: Module<'db>) -> Result<Arc<[Planned]>, Diagnostics> {
    let options = &module.input(db).options;
    Ok(import(db, module)?.iter().map(|program| Planned::new(program.clone(), options)).collect())
}

#[salsa::tracked(no_eq, returns(clone))]
fn generate_code<'db>(db: &'db dyn Db, targeted: TargetedKernel<'db>) -> Result<Arc<KernelCode>, Diagnostic> {
    let (database, kernel) = (db.database(), targeted.kernel(db));
    let (machine, target) = (targeted.machine(db), targeted.target(db));
    let entry = database
        .shared
        .cache
        .as_ref()
        .map(|cache| (cache, Key::new("kernel", &(kernel, machine, target, tool_version(machine)))));
    let code = match entry.and_then(|(cache, key)| KernelCode::decode(cache.get(&key)?).ok()) {
        Some(cached) => cached,
        None => {
            let failed = |error| Diagnostic::new(format!("cannot compile the kernel {}: {error}", kernel.label()));
            let code = KernelCode::generate(kernel, target, machine).map_err(failed)?;
            database.kernels_compiled.update(|count| count + code.programs.len());
            entry.inspect(|(cache, key)| cache.put(key, &code.encode_to_vec()));
            code
        }
    };
    database.remember(4 * code.encoded_len());
    Ok(Arc::new(code))
}

pub fn programs(db: &Database, input: &Input) -> Result<Arc<[Program]>, Diagnostics> {
    import(db, Module::new(db, input.clone()))
}

pub fn plans(db: &Database, input: &Input) -> Result<Arc<[Planned]>, Diagnostics> {
    plan(db, Module::new(db, input.clone()))
}

pub fn code(db: &Database, kernel: &Arc<Kernel>, options: &Options) -> Result<Arc<KernelCode>, Diagnostic> {
    generate_code(db, TargetedKernel::new(db, kernel.clone(), options.machine, options.target()))
}

impl Input {
    pub fn new(name: &str, source: Bytes, options: &Options) -> Self {
        Self {
            fingerprint: Key::new("executable", &(&source, options, tool_version(&options.machine))),
            name: name.into(),
            source,
            options: options.clone(),
        }
    }
}

impl PartialEq for Input {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint && self.name == other.name
    }
}

impl Eq for Input {}

impl Hash for Input {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

impl Planned {
    pub fn new(mut program: Program, options: &Options) -> Self {
        let gathered = super::partition::for_each_device(&mut program);
        let donated = donations(&program);
        let mut plan = xlac_passes::plan(&program.graph, &donated, &options.passes());
        plan.notes.extend(gathered);
        Self { plan, program, donated }
    }
}

/// Gives each donated parameter the output that it names, or else the first free one of its shape.
fn donations(program: &Program) -> Vec<(usize, usize)> {
    let Signature { parameters, outputs, .. } = &program.signature;
    let named = |(number, parameter): (usize, &Parameter)| match parameter.donation {
        Donation::Output(output) => Some((output, number)),
        _ => None,
    };
    let mut donated: Vec<_> = parameters.iter().enumerate().filter_map(named).collect();
    let mut free = FxHashMap::<_, Vec<usize>>::default();
    let taken: rustc_hash::FxHashSet<_> = donated.iter().map(|pair| pair.0).collect();
    for output in (0..outputs.len()).rev().filter(|output| !taken.contains(output) && !outputs[*output].on_host) {
        free.entry(&outputs[output].shape).or_default().push(output);
    }
    for (number, parameter) in
        parameters.iter().enumerate().filter(|(_, parameter)| parameter.donation == Donation::AnyOutput)
    {
        donated.extend(free.get_mut(&parameter.shape).and_then(Vec::pop).map(|output| (output, number)));
    }
    donated
}

impl Session {
    pub fn new(cache: Option<Cache>) -> Self {
        let shared = Arc::new(Shared { cache, ..Shared::default() });
        let log = shared.clone();
        let on_event = move |event: salsa::Event| {
            if let salsa::EventKind::WillExecute { database_key } = event.kind {
                *log.executions
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .entry(database_key.ingredient_index())
                    .or_default() += 1;
            }
        };
        Self { storage: salsa::StorageHandle::new(Some(Box::new(on_event))), shared }
    }

    pub fn open(&self) -> Database {
        Database {
            storage: self.storage.clone().into_storage(),
            shared: self.shared.clone(),
            kernels_compiled: Cell::new(0),
        }
    }

    pub fn cache(&self) -> Option<&Cache> {
        self.shared.cache.as_ref()
    }

    pub fn remembered_bytes(&self) -> usize {
        self.shared.remembered_bytes.load(Ordering::Relaxed)
    }

    pub fn times_run(&self, query: &str) -> usize {
        let (database, executions) =
            (self.open(), self.shared.executions.lock().unwrap_or_else(PoisonError::into_inner));
        let is_query = |ingredient| salsa::Database::ingredient_debug_name(&database, ingredient) == query;
        executions.iter().filter(|(ingredient, _)| is_query(**ingredient)).map(|(_, count)| count).sum()
    }
}

impl Database {
    /// How many kernels this thread has had to generate.
    pub fn kernels_compiled(&self) -> usize {
        self.kernels_compiled.get()
    }

    fn remember(&self, bytes: usize) {
        self.shared.remembered_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}
