//! The process's compiler, and the programs that `xlac.explain` is asking it about.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use xlac_compiler::cache::Cache;
use xlac_compiler::explain::{Evidence, Measured};
use xlac_compiler::{Compiler, Dump, Options, log_from_env};
use xlac_runtime::format::Grid;
use xlac_runtime::{Executable, Profile, Result, Span};

use crate::abi::Serialized;
use crate::error::error;
use crate::extensions::profiler::Runs;
use crate::topology::Model;

const MODULE: &str = "module";

/// By the key that the framework gave as a compile option.
static SUBJECTS: Mutex<BTreeMap<Vec<u8>, Subject>> = Mutex::new(BTreeMap::new());

struct Subject {
    code: Bytes,
    options: Options,
    device: String,
    runs: Arc<Runs>,
}

fn compiler() -> Result<&'static Compiler> {
    static COMPILER: LazyLock<Result<Compiler, String>> = LazyLock::new(|| {
        log_from_env().and(Dump::from_env()).map(|dump| Compiler::new(Cache::from_env()).with_dump(dump))
    });
    COMPILER.as_ref().map_err(|why| error!(InvalidArgument, "{why}"))
}

/// With a key to explain it by, this also gives where the program's runs are to be recorded.
pub fn run_compiler(
    model: &Model,
    code: &[u8],
    grid: Grid,
    key: Option<&str>,
) -> Result<(Executable, Option<Arc<Runs>>)> {
    let (compiler, code) = (compiler()?, Bytes::copy_from_slice(code));
    let options = Options::for_device(&model.target, model.cores).map_err(|why| error!(Unimplemented, "{why}"))?;
    let mut options = options.with_env().map_err(|why| error!(InvalidArgument, "{why}"))?;
    options.devices = Some(grid);
    let compilation =
        compiler.compile(MODULE, code.clone(), &options).map_err(|why| error!(InvalidArgument, "{why}"))?;
    let runs = key.map(|key| {
        let runs = Arc::<Runs>::default();
        SUBJECTS.lock().insert(key.into(), Subject { code, options, device: model.name.clone(), runs: runs.clone() });
        runs
    });
    Ok((compilation.executable, runs))
}

/// The report as text, a zero byte, and the page. `call_ns` is the time of a call, if there was one. `lines` has the
/// file, the number and the text of each source line, all separated by zero bytes.
pub fn explain(key: &[u8], call_ns: usize, lines: &[u8]) -> Result<Serialized> {
    let subject = SUBJECTS.lock().remove(key);
    let Subject { code, options, device, runs } = subject
        .ok_or_else(|| error!(NotFound, "the call does not run on xlac: its arguments are on another platform"))?;
    let total = |spans: &Vec<Span>| spans.iter().map(|span| span.duration).sum::<Duration>();
    let fastest = runs.lock().iter().map(Profile::take).filter(|spans| !spans.is_empty()).min_by_key(total);
    let measured = fastest.map(|spans| Measured { device, call: Duration::from_nanos(call_ns as u64), spans });
    let lines = String::from_utf8_lossy(lines);
    let fields = Vec::from_iter(lines.split('\0'));
    let line = |&[file, number, text]: &[&str; 3]| Some(((file.into(), number.parse().ok()?), text.into()));
    let evidence = Evidence { measured, lines: fields.as_chunks().0.iter().filter_map(line).collect() };
    let reports =
        compiler()?.explain(MODULE, code, &options, &evidence).map_err(|why| error!(InvalidArgument, "{why}"))?;
    Ok(Serialized(format!("{}\0{}", reports[0], reports[0].html()).into()))
}

pub fn forget(key: &[u8]) {
    SUBJECTS.lock().remove(key);
}
