//! The one pipeline behind ahead-of-time and just-in-time compilation: the stages, with the caches around them.

mod dump;
mod emit;
mod queries;
mod skeleton;
mod tune;

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
pub use dump::Dump;
pub use emit::Listing;
use queries::{Session, Source};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use xlac_frontend::Program;
use xlac_frontend::diagnostics::{Diagnostic, Diagnostics};
use xlac_ir::kernel::Kernel;
use xlac_runtime::Executable;
use xlac_runtime::format::Pjx;

use crate::cache::{Cache, Key};
use crate::explain::{Evidence, Report};
use crate::stages::{KernelCode, Planned, code, distinct_kernels};
use crate::workers::on_workers;
use crate::{Options, package};

/// How many sessions are kept when no compilation uses them.
const IDLE_SESSIONS: usize = 4;

/// Compiles modules, and remembers their plans and kernels for the next one. It may be shared between threads.
pub struct Compiler {
    cache: Option<Cache>,
    dump: Dump,
    /// A compilation takes the one that was used last. Compilations that overlap share only the disk cache.
    idle: Mutex<Vec<Session>>,
}

pub struct Compilation {
    pub executable: Executable,
    pub stats: Stats,
}

#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// How many distinct kernels the executable has.
    pub kernels: usize,
    /// How many of them were in neither the memory nor the disk cache.
    pub kernels_compiled: usize,
    pub stages: Vec<(&'static str, Duration)>,
}

/// Is told how many kernels are done, out of how many.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

impl Stats {
    fn time<T>(&mut self, stage: &'static str, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = tracing::info_span!("stage", name = %stage).in_scope(work);
        self.stages.push((stage, start.elapsed()));
        result
    }
}

impl Compiler {
    pub fn new(cache: Option<Cache>) -> Self {
        Self { cache, dump: Dump::default(), idle: Mutex::default() }
    }

    pub fn with_dump(self, dump: Dump) -> Self {
        Self { dump, ..self }
    }

    /// Compiles StableHLO text or bytecode. `name` is for diagnostics.
    pub fn compile(&self, name: &str, source: Bytes, options: &Options) -> Result<Compilation, Diagnostics> {
        self.compile_with_progress(name, source, options, &|_, _| {})
    }

    pub fn compile_with_progress(
        &self,
        name: &str,
        bytes: Bytes,
        options: &Options,
        progress: Progress,
    ) -> Result<Compilation, Diagnostics> {
        let _span = tracing::info_span!("compile", module = %name).entered();
        let (source, mut stats) = (Source::File { name: name.into(), bytes: bytes.clone() }, Stats::default());
        self.dump.write(&source, options)?;
        let fingerprint = stats
            .time("fingerprint", || Key::new("executable", &(&bytes, options, code::tool_version(&options.machine))));
        let cached = stats
            .time("cache", || Executable::new(Pjx::from_bytes(self.cache.as_ref()?.get(&fingerprint)?).ok()?).ok());
        if let Some(executable) = cached {
            stats.kernels = executable.program().kernels.len();
            return Ok(Compilation { executable, stats });
        }
        let executable = self.in_session(source, options, |session| {
            stats.time("read", || session.import())?;
            let planned = stats.time("passes", || session.plans())?;
            self.finish(session, &planned, options, &fingerprint, &mut stats, progress)
        })?;
        if let Some(cache) = &self.cache {
            stats.time("store", || cache.put(&fingerprint, &executable.serialize()));
        }
        Ok(Compilation { executable, stats })
    }

    /// Compiles a program that did not come straight from a file.
    pub(crate) fn compile_program(&self, program: &Program, options: &Options) -> Result<Executable, Diagnostics> {
        let key = Key::new("program", &(&program.graph, &program.signature, options));
        let source = Source::Program(Arc::new(program.clone()));
        self.dump.write(&source, options)?;
        self.in_session(source, options, |session| {
            self.finish(session, &session.plans()?, options, &key, &mut Stats::default(), &|_, _| {})
        })
    }

    /// Compiles a plan that the caller has made or changed.
    pub(crate) fn compile_plan(&self, planned: &Planned, options: &Options) -> Result<Executable, Diagnostics> {
        let key = Key::new("program", &(&planned.program.graph, &planned.program.signature, options));
        self.in_session(Source::None, options, |session| {
            self.finish(session, std::slice::from_ref(planned), options, &key, &mut Stats::default(), &|_, _| {})
        })
    }

    /// A report for each specialisation that was asked for. Nothing is compiled to machine code.
    pub fn explain(
        &self,
        name: &str,
        bytes: Bytes,
        options: &Options,
        evidence: &Evidence,
    ) -> Result<Vec<Report>, Diagnostics> {
        let planned = self.plan(name, bytes.clone(), options)?;
        let declared = planned.iter().filter(|planned| !planned.program.signature.is_bucket);
        on_workers(|| Ok(declared.map(|planned| Report::new(planned, name, &bytes, options, evidence)).collect()))
    }

    /// The plan for each specialisation, without any code.
    pub(crate) fn plan(&self, name: &str, bytes: Bytes, options: &Options) -> Result<Vec<Planned>, Diagnostics> {
        let source = Source::File { name: name.into(), bytes };
        self.dump.write(&source, options)?;
        self.in_session(source, options, Session::plans)
    }

    /// How often salsa's event log shows a query running, such as `import`, `run_passes` or `generate_code`.
    #[doc(hidden)]
    pub fn times_run(&self, query: &str) -> usize {
        self.idle().iter().map(|session| session.times_run(query)).sum()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Session>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on the workers, with a session of its own whose input is `source`.
    fn in_session<T: Send>(
        &self,
        source: Source,
        options: &Options,
        work: impl FnOnce(&Session) -> Result<T, Diagnostics> + Send,
    ) -> Result<T, Diagnostics> {
        on_workers(|| {
            let last_used = self.idle().pop();
            let mut session = last_used.unwrap_or_else(|| Session::new(self.cache.clone(), options));
            session.set(source, options);
            let result = work(&session);
            session.release_large_module();
            let mut idle = self.idle();
            if idle.len() == IDLE_SESSIONS {
                idle.remove(0);
            }
            idle.push(session);
            result
        })
    }

    /// Compiles the distinct kernels in parallel, and packages them with their plans.
    fn finish(
        &self,
        session: &Session,
        planned: &[Planned],
        options: &Options,
        fingerprint: &Key,
        stats: &mut Stats,
        progress: Progress,
    ) -> Result<Executable, Diagnostics> {
        let mut kernels = distinct_kernels(planned);
        // The largest go first, so that the last to finish is a small one.
        kernels.sort_by_cached_key(|kernel| Reverse(kernel.nests().iter().map(|nest| nest.nodes.len()).sum::<usize>()));
        let (generate, done) = (session.code_generator(options), AtomicUsize::new(0));
        let code: Result<FxHashMap<Arc<Kernel>, Arc<KernelCode>>, Diagnostic> = stats.time("kernels", || {
            let stage = tracing::Span::current();
            let compile = |&kernel: &&Arc<Kernel>| {
                let span = tracing::debug_span!(parent: &stage, "kernel", name = %kernel.label());
                let code = span.in_scope(|| generate(kernel))?;
                progress(done.fetch_add(1, Ordering::Relaxed) + 1, kernels.len());
                Ok((kernel.clone(), code))
            };
            kernels.iter().par_bridge().map(compile).collect()
        });
        stats.kernels_compiled = session.take_kernels_compiled();
        let mut code = code?;
        if options.tune {
            stats.time("tune", || tune::tune(&kernels, &mut code, options, self.cache.as_ref()))?;
        }
        let pjx = stats.time("package", || package::package(planned, &code, options, fingerprint));
        stats.kernels = pjx.program.kernels.len();
        Executable::new(pjx)
            .map_err(|error| Diagnostic::new(format!("the runtime would refuse the program: {error}")).into())
    }
}
