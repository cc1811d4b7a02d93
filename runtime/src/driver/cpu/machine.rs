//! What this computer's processor and memory offer.

use std::io::{BufRead, BufReader};

use crate::error::ensure;
use crate::format::{Platform, Target};
use crate::{DeviceDescription, Result};

/// The instruction sets that generated code may use, by LLVM's names, and whether this processor has each.
fn instruction_sets() -> Vec<(&'static str, bool)> {
    #[cfg(target_arch = "x86_64")]
    macro_rules! detect {
        ($($llvm:tt $(= $rust:tt)?),*) => { vec![$(($llvm, detect!(@one $llvm $($rust)?))),*] };
        (@one $llvm:tt $rust:tt) => { std::arch::is_x86_feature_detected!($rust) };
        (@one $name:tt) => { std::arch::is_x86_feature_detected!($name) };
    }
    #[cfg(target_arch = "x86_64")]
    #[rustfmt::skip]
    let vectors = detect![
        "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "sse4a", "popcnt", "lzcnt", "movbe", "bmi" = "bmi1", "bmi2", "adx",
        "f16c", "fma", "gfni", "avx", "avx2", "avxvnni", "avxifma", "avxneconvert", "avxvnniint8", "avxvnniint16",
        "avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl", "avx512ifma", "avx512vbmi", "avx512vbmi2",
        "avx512vnni", "avx512bitalg", "avx512vpopcntdq", "avx512bf16", "avx512fp16"
    ];
    #[cfg(target_arch = "x86_64")]
    return [vectors, ["amx-tile", "amx-bf16", "amx-int8"].map(|name| (name, enable_amx())).into()].concat();
    #[cfg(target_arch = "aarch64")]
    {
        use std::arch::is_aarch64_feature_detected as has;
        let scalable = [("sve", has!("sve")), ("sve2", has!("sve2"))];
        let fixed = [("neon", has!("neon")), ("fullfp16", has!("fp16")), ("bf16", has!("bf16"))];
        [&fixed[..], &[("dotprod", has!("dotprod")), ("i8mm", has!("i8mm"))], &scalable].concat()
    }
}

/// Linux lets a process use the tile registers only once it has asked. That fails if there are none.
#[cfg(target_arch = "x86_64")]
fn enable_amx() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

pub fn threads() -> usize {
    // This respects the affinity mask and the cgroup's quota.
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn describe() -> DeviceDescription {
    let mut target = Target::new(Platform::Cpu, std::env::consts::ARCH);
    target.features = instruction_sets().into_iter().filter(|set| set.1).map(|set| set.0.to_owned()).collect();
    let name = model_name().unwrap_or_else(|| "CPU".into());
    DeviceDescription { name, target, cores: threads() as u32, memory_bytes: host_memory_bytes(), ordinal: 0 }
}

fn model_name() -> Option<String> {
    let lines = BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    lines.take(16).find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim().to_owned()))
}

/// Physical memory, or the cgroup's limit if that is less.
pub fn host_memory_bytes() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let [pages, page_size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) } as u64);
    let limit = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    pages.saturating_mul(page_size).min(limit.unwrap_or(1 << 60))
}

pub fn check_target(target: &Target) -> Result<()> {
    let here = std::env::consts::ARCH;
    ensure!(target.architecture == here, FailedPrecondition, "the .pjx is for {target}, but this processor is {here}");
    let absent = instruction_sets().into_iter().filter(|set| !set.1).map(|set| set.0);
    let missing: Vec<_> = absent.filter(|name| target.features.iter().any(|needed| needed == name)).collect();
    ensure!(
        missing.is_empty(),
        FailedPrecondition,
        "the .pjx needs {}, which this processor lacks; compile it here, or for an older processor with --cpu",
        missing.join(", ")
    );
    Ok(())
}
