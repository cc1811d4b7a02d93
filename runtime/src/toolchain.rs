//! Vendors' compilers of C++ and PTX, which are found at run time. The compiler calls them where they are installed, and a
//! driver calls them for a kernel that came only as source.

use std::ffi::{CStr, CString, c_char, c_void};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use libloading::{Library, Symbol};

use crate::error::{ensure, error};
use crate::libraries::find_program;
use crate::{Result, find_library};

/// Ascend C that starts with this runs on the cube cores, and any other on the vector cores.
pub(crate) const CUBE_ONLY: &[u8] = b"#define ASCENDC_CUBE_ONLY";

/// What asc-devkit's own build gives bisheng. The folders are within the toolkit.
const ASCEND_HEADERS: [&str; 5] =
    ["tikcpp/tikcfw", "tikcpp/tikcfw/impl", "tikcpp/tikcfw/interface", "asc", "asc/include"];
const BISHENG_LLVM_OPTIONS: [&str; 3] =
    ["-cce-aicore-stack-size=0x8000", "-cce-aicore-function-stack-size=0x8000", "-cce-aicore-addr-transform"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toolchain {
    /// PTX to a cubin. Unlike the compiler in the CUDA driver, it runs on many threads at once.
    NvJitLink,
    Nvrtc,
    Hiprtc,
    Bisheng,
}

pub struct Compiled {
    pub binary: Vec<u8>,
    /// PTX, from which later cards can make their own binary.
    pub portable: Option<Vec<u8>>,
}

impl Toolchain {
    /// Nothing if it is not installed.
    pub fn version(self) -> Option<String> {
        static BISHENG: OnceLock<Option<String>> = OnceLock::new();
        let ask_bisheng = || {
            let output = Command::new(find_program("bisheng")?).arg("--version").output().ok()?;
            Some(String::from_utf8_lossy(&output.stdout).into())
        };
        match self {
            Self::NvJitLink => NVJITLINK.version(),
            Self::Nvrtc => NVRTC.version(),
            Self::Hiprtc => HIPRTC.version(),
            Self::Bisheng => BISHENG.get_or_init(ask_bisheng).clone(),
        }
    }

    /// Tells the tool's releases apart, for cache keys. A library reports no patch level, so the size of its file is added.
    pub fn release(self) -> Option<String> {
        let library = match self {
            Self::NvJitLink => &NVJITLINK,
            Self::Nvrtc => &NVRTC,
            Self::Hiprtc => &HIPRTC,
            Self::Bisheng => return self.version(),
        };
        Some(format!("{} {}", self.version()?, library.file_size().unwrap_or_default()))
    }

    /// An error holds the compiler's log.
    pub fn compile(self, source: &[u8], architecture: &str) -> Result<Compiled> {
        match self {
            Self::NvJitLink => assemble(source, architecture).map(|binary| Compiled { binary, portable: None }),
            Self::Nvrtc => {
                // NVRTC opens this by its name alone, which finds it in a wheel only if it is loaded already.
                static BUILTINS: OnceLock<Option<Library>> = OnceLock::new();
                BUILTINS.get_or_init(|| find_library(&format!("libnvrtc-builtins.so.{}", self.version()?)).ok());
                let options =
                    [&format!("--gpu-architecture={architecture}"), "--fmad=false", "--minimal", "--no-cache"];
                let [binary, mut ptx] = NVRTC.compile(source, &options, ["CUBIN", "PTX"])?;
                ptx.pop_if(|last| *last == 0);
                Ok(Compiled { binary, portable: Some(ptx) })
            }
            Self::Hiprtc => {
                let options = [&format!("--offload-arch={architecture}"), "-O3", "-fno-strict-aliasing"];
                HIPRTC.compile(source, &options, ["Code"]).map(|[binary]| Compiled { binary, portable: None })
            }
            Self::Bisheng => bisheng(source).map(|binary| Compiled { binary, portable: None }),
        }
    }
}

fn bisheng(source: &[u8]) -> Result<Vec<u8>> {
    let missing = || error!(Unavailable, "the kernel is source, and CANN's compiler, bisheng, is not installed");
    let (compiler, folder) = (find_program("bisheng").ok_or_else(missing)?, tempfile::tempdir()?);
    let run = |name: &str, command: &mut Command| {
        let output =
            command.current_dir(&folder).output().map_err(|why| error!(Unavailable, "cannot run {name}: {why}"))?;
        ensure!(output.status.success(), Internal, "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    };
    std::fs::write(folder.path().join("kernel.cce"), source)?;
    let headers = ASCEND_HEADERS.map(|part| compiler.with_file_name("../..").join(part));
    let cores = if source.starts_with(CUBE_ONLY) { "cube" } else { "vec" };
    let mut compile = Command::new(&compiler);
    compile.args("-c -x cce -O3 -std=c++17 kernel.cce -o kernel.o --cce-aicore-only --cce-auto-sync".split(' '));
    compile.arg(format!("--cce-aicore-arch=dav-c220-{cores}"));
    BISHENG_LLVM_OPTIONS.iter().for_each(|option| _ = compile.args(["-mllvm", option]));
    headers.iter().for_each(|folder| _ = compile.arg("-I").arg(folder));
    run("bisheng", &mut compile)?;
    let mut link = Command::new(compiler.with_file_name("ld.lld"));
    run("CANN's ld.lld", link.args("-m aicorelinux -Ttext=0 -static kernel.o -o kernel.bin".split(' ')))?;
    Ok(std::fs::read(folder.path().join("kernel.bin"))?)
}

fn assemble(ptx: &[u8], architecture: &str) -> Result<Vec<u8>> {
    const INPUT_PTX: i32 = 2;
    type Add = unsafe extern "C" fn(Program, i32, *const c_char, usize, *const c_char) -> i32;
    let (ptx, architecture) = (terminated(ptx)?, terminated(format!("-arch={architecture}").as_bytes())?);
    // Its cache would live in the driver, which it would start.
    let (options, mut linker) = ([architecture.as_ptr(), c"-no-cache".as_ptr()], null_mut());
    // SAFETY: the types are those of `nvJitLink.h`, the strings outlive the calls, and the handle is destroyed last.
    unsafe {
        let create = NVJITLINK.function::<unsafe extern "C" fn(&mut Program, u32, Texts) -> i32>("Create")?;
        let add = NVJITLINK.function::<Add>("AddData")?;
        let complete = NVJITLINK.function::<unsafe extern "C" fn(Program) -> i32>("Complete")?;
        let destroy = NVJITLINK.function::<unsafe extern "C" fn(&mut Program) -> i32>("Destroy")?;
        let status = create(&mut linker, options.len() as u32, options.as_ptr());
        ensure!(status == 0, Internal, "nvJitLink did not start: error {status}");
        let status = add(linker, INPUT_PTX, ptx.as_ptr(), ptx.count_bytes() + 1, c"kernel".as_ptr());
        let cubin = match if status == 0 { complete(linker) } else { status } {
            0 => NVJITLINK.output(linker, "LinkedCubin"),
            status => Err(NVJITLINK.failure(status, &NVJITLINK.output(linker, "ErrorLog").unwrap_or_default())),
        };
        destroy(&mut linker);
        cubin
    }
}

fn terminated(text: &[u8]) -> Result<CString> {
    CString::new(text).map_err(|_| error!(InvalidArgument, "a kernel has a null character"))
}

/// NVRTC and hiprtc have one interface under two prefixes. nvJitLink names its version and outputs in the same way.
struct Rtc {
    prefix: &'static str,
    /// The newest first.
    major_versions: &'static [u32],
    library: OnceLock<Result<Library>>,
}

static NVJITLINK: Rtc = Rtc { prefix: "nvJitLink", major_versions: &[13, 12], library: OnceLock::new() };
static NVRTC: Rtc = Rtc { prefix: "nvrtc", major_versions: &[13, 12], library: OnceLock::new() };
static HIPRTC: Rtc = Rtc { prefix: "hiprtc", major_versions: &[7, 6], library: OnceLock::new() };

type Program = *mut c_void;
type Texts = *const *const c_char;
type Create = unsafe extern "C" fn(&mut Program, *const c_char, *const c_char, i32, Texts, Texts) -> i32;

impl Rtc {
    fn file_size(&self) -> Option<u64> {
        // SAFETY: the function is not called, and `Dl_info` is only pointers. On success its file name is a string that
        // lives as long as the library.
        let path = unsafe {
            let (address, mut info) = (*self.function::<*const c_void>("Version").ok()?, std::mem::zeroed());
            (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
        };
        Some(std::fs::metadata(path.to_str().ok()?).ok()?.len())
    }

    /// # Safety
    /// `F` must be the type of the function.
    unsafe fn function<F>(&self, name: &str) -> Result<Symbol<'_, F>> {
        let find = |version: u32| find_library(&format!("lib{}.so.{version}", self.prefix));
        let older = |found: Result<Library>, &version| found.or_else(|_| find(version));
        let library =
            self.library.get_or_init(|| self.major_versions[1..].iter().fold(find(self.major_versions[0]), older));
        // SAFETY: the caller vouches for the type.
        let symbol =
            unsafe { library.as_ref().map_err(Clone::clone)?.get(format!("{}{name}", self.prefix).as_bytes()) };
        symbol.map_err(|why| error!(Unavailable, "{} is too old: {why}", self.prefix))
    }

    fn version(&self) -> Option<String> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the function writes two integers.
        unsafe {
            self.function::<unsafe extern "C" fn(&mut i32, &mut i32) -> i32>("Version").ok()?(&mut major, &mut minor)
        };
        Some(format!("{major}.{minor}"))
    }

    /// # Safety
    /// `program` must be live.
    unsafe fn output(&self, program: Program, kind: &str) -> Result<Vec<u8>> {
        // SAFETY: the first function gives the number of bytes that the second writes, but for a final null.
        unsafe {
            let measure =
                self.function::<unsafe extern "C" fn(Program, &mut usize) -> i32>(&format!("Get{kind}Size"))?;
            let read = self.function::<unsafe extern "C" fn(Program, *mut u8) -> i32>(&format!("Get{kind}"))?;
            let mut size = 0;
            measure(program, &mut size);
            let mut bytes = vec![0; size + 1];
            ensure!(read(program, bytes.as_mut_ptr()) == 0, Internal, "{} gave no {kind}", self.prefix);
            bytes.truncate(size);
            Ok(bytes)
        }
    }

    fn failure(&self, status: i32, log: &[u8]) -> crate::Error {
        let log = String::from_utf8_lossy(log);
        error!(Internal, "{} failed with error {status}:\n{}", self.prefix, log.trim_end_matches(['\0', '\n']))
    }

    fn compile<const N: usize>(&self, source: &[u8], options: &[&str], outputs: [&str; N]) -> Result<[Vec<u8>; N]> {
        let source = terminated(source)?;
        let options = options.iter().map(|option| terminated(option.as_bytes())).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (mut program, mut results) = (null_mut(), [const { Vec::new() }; N]);
        // SAFETY: the types are those of the vendors' headers, the strings outlive the calls, and the program is
        // destroyed last.
        unsafe {
            let create = self.function::<Create>("CreateProgram")?;
            let compile = self.function::<unsafe extern "C" fn(Program, i32, Texts) -> i32>("CompileProgram")?;
            let destroy = self.function::<unsafe extern "C" fn(&mut Program) -> i32>("DestroyProgram")?;
            let status = create(&mut program, source.as_ptr(), c"kernel".as_ptr(), 0, null(), null());
            ensure!(status == 0, Internal, "{} did not start: error {status}", self.prefix);
            let outcome = match compile(program, options.len() as i32, options.as_ptr()) {
                0 => (0..N).try_for_each(|at| self.output(program, outputs[at]).map(|bytes| results[at] = bytes)),
                status => Err(self.failure(status, &self.output(program, "ProgramLog").unwrap_or_default())),
            };
            destroy(&mut program);
            outcome.map(|()| results)
        }
    }
}
