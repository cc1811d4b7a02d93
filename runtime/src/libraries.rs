//! Finds vendors' shared libraries at run time: in pip wheels, in given folders, and on the system.

use std::path::PathBuf;

use libloading::Library;
use parking_lot::Mutex;

use crate::Result;
use crate::error::error;

static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

const TOOLKITS: [&str; 3] = ["/usr/local/cuda", "/opt/rocm/lib", "/usr/local/Ascend/ascend-toolkit/latest"];

/// Where libraries lie within a plain folder, a toolkit, and a `site-packages` folder with CUDA 13's or 12's wheels.
const SUBFOLDERS: [&str; 11] = [
    "",
    "lib64",
    "nvidia/cu13/lib",
    "nvidia/cudnn/lib",
    "nvidia/nccl/lib",
    "nvidia/cublas/lib",
    "nvidia/cuda_nvrtc/lib",
    "nvidia/cufft/lib",
    "nvidia/cusolver/lib",
    "nvidia/cusparse/lib",
    "nvidia/nvjitlink/lib",
];

/// Adds a folder of libraries, or a `site-packages` folder with NVIDIA's wheels, to those searched first.
pub fn add_library_folder(folder: impl Into<PathBuf>) {
    let (folder, mut folders) = (folder.into(), FOLDERS.lock());
    if !folders.contains(&folder) {
        folders.push(folder);
    }
}

/// Loads the library with this file name, such as `libcublasLt.so.13`. It looks in the added folders, in those of
/// `XLAC_LIBRARY_PATH`, in the Python environment that holds this program, where the system's loader looks, and last
/// in the vendors' toolkits.
pub fn find_library(name: &str) -> Result<Library> {
    let toolkits = std::env::var_os("CUDA_HOME").map(PathBuf::from).into_iter().chain(TOOLKITS.map(PathBuf::from));
    let within = |folder: PathBuf| SUBFOLDERS.map(|subfolder| folder.join(subfolder).join(name));
    let preferred = preferred_folders().flat_map(within).filter(|path| path.exists());
    let last = toolkits.flat_map(within).filter(|path| path.exists());

    let mut first_failure = None;
    for path in preferred.chain([name.into()]).chain(last) {
        // SAFETY: loading runs the library's initialisers, and these are folders that the user trusts with code.
        match unsafe { Library::new(&path) } {
            Ok(library) => return Ok(library),
            Err(failure) => first_failure.get_or_insert(failure),
        };
    }
    let why = first_failure.map(|failure| failure.to_string()).unwrap_or_default();
    Err(error!(Unavailable, "cannot load {name} ({why}); install it, or name its folder in XLAC_LIBRARY_PATH"))
}

/// Where a vendor's program really is: in the folders that libraries are found in, or else on the `PATH`.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = preferred_folders().chain(std::env::split_paths(&path)).chain(TOOLKITS.map(PathBuf::from));
    let within =
        |folder: PathBuf| ["", "compiler/ccec_compiler/bin"].map(|subfolder| folder.join(subfolder).join(name));
    folders.flat_map(within).find(|path| path.is_file())?.canonicalize().ok()
}

/// `PREFIX/lib/python*/site-packages`, for a program in `PREFIX/bin`.
fn python_environment() -> Vec<PathBuf> {
    let lib = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.parent()?.join("lib")));
    let entries = lib.and_then(|lib| lib.read_dir().ok()).into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"));
    pythons.map(|entry| entry.path().join("site-packages")).collect()
}

fn preferred_folders() -> impl Iterator<Item = PathBuf> {
    let mut folders = FOLDERS.lock().clone();
    folders.extend(std::env::var_os("XLAC_LIBRARY_PATH").iter().flat_map(std::env::split_paths));
    folders.extend(python_environment());
    folders.into_iter().filter(|folder| !folder.as_os_str().is_empty())
}
