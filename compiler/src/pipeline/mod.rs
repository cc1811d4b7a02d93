//! The one pipeline behind ahead-of-time and just-in-time compilation.

mod code;
mod emit;
mod options;
mod partition;
mod queries;
mod tune;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
pub(crate) use code::{KernelCode, LaunchCode};
pub use emit::Listing;
pub use options::Options;
pub(crate) use queries::Planned;
use queries::{Input, Session};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use xlac_ir::kernel::Kernel;
use xlac_runtime::Executable;
use xlac_runtime::format::Pjx;

use crate::cache::{Cache, Key};
use crate::package;
use xlac_frontend::Program;
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};

/// Lowering recurses over a kernel's nodes. The memory is only reserved, not touched.
const STACK_BYTES: usize = 256 << 20;

/// Once the queries remember about this much, they start afresh, and the disk cache serves what they knew.
const REMEMBERED_BYTES: usize = 32 << 20;

/// Compiles modules, and remembers their kernels for the next one. It may be shared between threads.
pub struct Compiler {
    cache: Option<Cache>,
    session: Mutex<Arc<Session>>,
}

pub struct Compilation {
    pub executable: Executable,
    pub stats: Stats,
}

#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// How many distinct kernels the executable has.
    pub kernels: usize,
    /// How many of them were neither remembered nor cached.
    pub kernels_compiled: usize,
    pub stages: Vec<(&'static str, Duration)>,
}

/// Is told how many kernels are done, out of how many.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

impl Stats {
    fn time<T>(&mut self, stage: &'static str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        self.stages.push((stage, start.elapsed()));
        result
    }
}

impl Compiler {
    pub fn new(cache: Option<Cache>) -> Self {
        xlac_codegen::find_tools_with(|name| xlac_runtime::find_library(name).map_err(|error| error.to_string()));
        Self { session: Mutex::new(Arc::new(Session::new(cache.clone()))), cache }
    }

    /// Compiles StableHLO text or bytecode. `name` is for diagnostics.
    pub fn compile(&self, name: &str, source: Bytes, options: &Options) -> Result<Compilation, Diagnostics> {
        self.compile_with_progress(name, source, options, &|_, _| {})
    }

    pub fn compile_with_progress(
        &self,
        name: &str,
        source: Bytes,
        options: &Options,
        progress: Progress,
    ) -> Result<Compilation, Diagnostics> {
        let mut stats = Stats::default();
        let input = stats.time("fingerprint", || Input::new(name, source, options));
        let cached = stats.time("cache", || {
            Executable::new(Pjx::from_bytes(self.cache.as_ref()?.get(&input.fingerprint)?).ok()?).ok()
        });
        if let Some(executable) = cached {
            stats.kernels = executable.program().kernels.len();
            return Ok(Compilation { executable, stats });
        }
        let (session, fingerprint) = (self.session(), input.fingerprint);
        let executable = on_workers(|| {
            let database = session.open();
            stats.time("read", || queries::programs(&database, &input))?;
            let planned = stats.time("passes", || queries::plans(&database, &input))?;
            finish(&session, &planned, options, &fingerprint, &mut stats, progress)
        })?;
        if let Some(cache) = &self.cache {
            stats.time("store", || cache.put(&fingerprint, &executable.serialize()));
        }
        Ok(Compilation { executable, stats })
    }

    /// Compiles a program that did not come straight from a file, and so has no fingerprint of its own.
    pub(crate) fn compile_program(&self, program: &Program, options: &Options) -> Result<Executable, Diagnostics> {
        self.compile_plan(&on_workers(|| Ok(Planned::new(program.clone(), options)))?, options)
    }

    pub(crate) fn compile_plan(&self, planned: &Planned, options: &Options) -> Result<Executable, Diagnostics> {
        let (session, Program { graph, signature, .. }) = (self.session(), &planned.program);
        let key = Key::new("program", &(graph, signature, options));
        on_workers(|| finish(&session, std::slice::from_ref(planned), options, &key, &mut Stats::default(), &|_, _| {}))
    }

    /// The plan for each specialisation, without any code.
    pub(crate) fn plan(&self, name: &str, source: Bytes, options: &Options) -> Result<Arc<[Planned]>, Diagnostics> {
        let session = self.session();
        on_workers(|| queries::plans(&session.open(), &Input::new(name, source, options)))
    }

    /// How often salsa's event log shows a query running: `import`, `plan` or `generate_code`.
    #[doc(hidden)]
    pub fn times_run(&self, query: &str) -> usize {
        self.session().times_run(query)
    }

    fn session(&self) -> Arc<Session> {
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        if session.remembered_bytes() > REMEMBERED_BYTES {
            *session = Arc::new(Session::new(self.cache.clone()));
        }
        session.clone()
    }
}

/// Runs `work` where the stack is large, whatever the host program's is.
pub(crate) fn on_workers<T: Send>(work: impl FnOnce() -> Result<T, Diagnostics> + Send) -> Result<T, Diagnostics> {
    static POOL: OnceLock<Result<rayon::ThreadPool, String>> = OnceLock::new();
    let builder = || {
        rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|number| format!("xlac-compile-{number}"))
    };
    match POOL.get_or_init(|| builder().build().map_err(|error| error.to_string())) {
        Ok(pool) => pool.install(work),
        Err(error) => Err(Diagnostic::new(format!("cannot start the compiler's threads: {error}")).into()),
    }
}

/// Compiles the distinct kernels in parallel, and packages them with their plans.
fn finish(
    session: &Session,
    planned: &[Planned],
    options: &Options,
    fingerprint: &Key,
    stats: &mut Stats,
    progress: Progress,
) -> Result<Executable, Diagnostics> {
    let mut kernels = distinct_kernels(planned);
    // The largest go first, so that the last to finish is a small one.
    kernels.sort_by_cached_key(|kernel| {
        std::cmp::Reverse(kernel.nests().iter().map(|nest| nest.nodes.len()).sum::<usize>())
    });
    let (done, compiled) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let compile = |kernel: &&Arc<Kernel>| {
        let database = session.open();
        let code = queries::code(&database, kernel, options)?;
        compiled.fetch_add(database.kernels_compiled(), Ordering::Relaxed);
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, kernels.len());
        Ok((Arc::clone(kernel), code))
    };
    let code: Result<FxHashMap<_, _>, Diagnostic> =
        stats.time("kernels", || kernels.iter().par_bridge().map(compile).collect());
    let mut code = code?;
    if options.tune {
        stats.time("tune", || tune::tune(&kernels, &mut code, options, session.cache()))?;
    }
    let pjx = stats.time("package", || package::package(planned, &code, options, fingerprint));
    (stats.kernels, stats.kernels_compiled) = (pjx.program.kernels.len(), compiled.into_inner());
    Executable::new(pjx)
        .map_err(|error| Diagnostic::new(format!("the runtime would refuse the program: {error}")).into())
}

fn distinct_kernels(planned: &[Planned]) -> Vec<&Arc<Kernel>> {
    let mut seen = FxHashSet::default();
    planned.iter().flat_map(|planned| planned.plan.kernels()).filter(|kernel| seen.insert(*kernel)).collect()
}
