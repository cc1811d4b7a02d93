//! The `xlac` command, as a user runs it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use xlac_runtime::format::{ElementType, Shape};
use xlac_runtime::tensor_file::{self, NamedArray};
use xlac_runtime::toolchain::Toolchain;

/// The sort keeps the reduction in a kernel of its own.
const MODEL: &str = r#"func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<f32>) {
  %square = stablehlo.multiply %x, %x : tensor<4xf32>
  %sorted = "stablehlo.sort"(%square) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<4xf32>) -> tensor<4xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %total = stablehlo.reduce(%sorted init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  return %sorted, %total : tensor<4xf32>, tensor<f32>
}
"#;

const DYNAMIC: &str = "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = stablehlo.negate %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
";

const PRODUCT: &str = "func.func @main(%x: tensor<32x32xHALF>) -> tensor<32x32xHALF> {
  %y = stablehlo.dot %x, %x : (tensor<32x32xHALF>, tensor<32x32xHALF>) -> tensor<32x32xHALF>
  return %y : tensor<32x32xHALF>
}
";

/// A folder with `model.mlir` and `in.npz`, and a cache of its own.
struct Folder(tempfile::TempDir);

fn floats(values: &[f32]) -> NamedArray {
    let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    NamedArray::new("arr_0", Shape::new(ElementType::F32, [values.len() as i64]), bytes)
}

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("model.mlir", MODEL);
        tensor_file::write(&folder.path("in.npz"), &[floats(&[3.0, -1.0, 4.0, 2.0])]).unwrap();
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xlac"));
        command.args(line.split(' ')).current_dir(&self.0).env("XLAC_CACHE_DIR", self.path("cache"));
        command.env("XLAC_DEVICE", "cpu").env("CUDA_VISIBLE_DEVICES", "").env_remove("XLAC_CACHE_MIB");
        command
    }

    #[track_caller]
    fn succeeds(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The command and its message. It must leave the folder's files as they were.
    #[track_caller]
    fn fails(&self, line: &str) -> String {
        let files = || {
            let paths = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
            std::collections::BTreeMap::from_iter(paths.map(|path| (path.clone(), fs::read(path).unwrap())))
        };
        let before = files();
        let output = self.command(line).output().unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{line} gave {}", output.status);
        assert!(files() == before, "{line} changed a file");
        format!("$ xlac {line}\n{}\n", String::from_utf8_lossy(&output.stderr).trim_end())
    }

    /// The counts of kernels, and of those that had to be compiled.
    fn build(&self, flags: &str) -> (u64, u64) {
        self.succeeds(format!("model.mlir --stats stats.json {flags}").trim_end());
        let stats: Value = serde_json::from_slice(&self.read("stats.json")).unwrap();
        assert!(stats["seconds"].as_object().unwrap().values().all(Value::is_number));
        (stats["kernels"].as_u64().unwrap(), stats["kernels_compiled"].as_u64().unwrap())
    }

    fn run(&self, model: &str) -> Vec<Vec<f32>> {
        self.succeeds(&format!("run {model} --inputs in.npz -o out.npz"));
        let values =
            |array: &NamedArray| array.data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        tensor_file::read(&self.path("out.npz")).unwrap().iter().map(values).collect()
    }
}

fn snapshot(name: &str, messages: &[String]) {
    insta::with_settings!({ snapshot_path => "../../snapshots/command", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, messages.join("\n"));
    });
}

#[test]
fn compiles_inspects_and_runs() {
    let folder = Folder::new();
    folder.succeeds("model.mlir -o built.pjx --target cpu");
    for model in ["built.pjx", "model.mlir"] {
        assert_eq!(folder.run(model), [vec![1.0, 4.0, 9.0, 16.0], vec![30.0]]);
    }
    let report: Value = serde_json::from_str(&folder.succeeds("inspect built.pjx --json")).unwrap();
    assert_eq!((&report["memory"]["argument_bytes"], &report["memory"]["output_bytes"]), (&16.into(), &20.into()));
    assert!(folder.succeeds("inspect built.pjx").contains(report["fingerprint"].as_str().unwrap()));
}

#[test]
fn hiprtc_compiles_each_kind_of_kernel() {
    if Toolchain::Hiprtc.version().is_none() {
        return eprintln!("skipped: hiprtc is not installed");
    }
    let folder = Folder::new();
    let programs = fs::read_dir("../tests/programs/kernels").unwrap();
    let mut texts: Vec<_> = programs.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    texts.extend(["f16", "bf16"].map(|half| PRODUCT.replace("HALF", half)));
    for (text, target) in texts.iter().flat_map(|text| [(text, "gfx90a"), (text, "gfx942")]) {
        folder.write("model.mlir", text);
        folder.succeeds(&format!("model.mlir --target {target}"));
        let (compiled, triple) = (folder.read("model.pjx"), format!("amdgcn-amd-amdhsa--{target}"));
        assert!(compiled.windows(triple.len()).any(|window| window == triple.as_bytes()), "{text}");
    }
}

#[test]
fn without_its_compiler_an_executable_for_ascend_carries_source() {
    let folder = Folder::new();
    folder.succeeds("model.mlir --target ascend910b");
    assert!(String::from_utf8_lossy(&folder.read("model.pjx")).contains("__aicore__"));
}

#[test]
fn emits_listings_for_a_gpu_that_is_not_here() {
    let folder = Folder::new();
    for (kind, expected) in [("ir", "kernel"), ("llvm", "define"), ("ptx", ".target sm_90a"), ("cuda", "__global__")] {
        let listing = folder.succeeds(&format!("model.mlir --target sm_90 --emit {kind}"));
        assert!(listing.contains(expected), "{listing}");
        folder.succeeds(&format!("model.mlir --target sm_90 --emit {kind} -o listing"));
        assert_eq!(folder.read("listing"), listing.as_bytes());
    }
}

#[test]
fn explains_kernels_loops_and_refusals() {
    let folder = Folder::new();
    folder.write("loop.mlir", include_str!("../../tests/programs/passes/joined_recurrence.mlir"));
    folder.write("rows.mlir", include_str!("../../tests/programs/passes/cross_entropy.mlir"));
    let cases = ["loop.mlir", "loop.mlir --disable-pass parallel-regions,stationary-weights", "rows.mlir"];
    snapshot("explain", &cases.map(|case| folder.succeeds(&format!("explain {case} --target sm_90"))));
}

#[test]
fn the_explaining_page_keeps_names_as_text() {
    let folder = Folder::new();
    folder.write("model.mlir", format!("module @\"<script>\" {{ {MODEL} }}"));
    let page = folder.succeeds("explain model.mlir --html");
    assert!(page.contains("&lt;script&gt;") && page.contains("<svg") && !page.contains("<script>"), "{page}");
}

#[test]
fn a_dynamic_module_takes_its_shapes_from_flags_or_inputs() {
    let folder = Folder::new();
    folder.write("model.mlir", DYNAMIC);
    folder.succeeds("model.mlir --shapes 9xf32 --shapes 4xf32");
    for model in ["model.pjx", "model.mlir"] {
        assert_eq!(folder.run(model), [[-3.0, 1.0, -4.0, -2.0]]);
    }
}

#[test]
fn specialisations_that_the_runtime_cannot_tell_apart_are_refused() {
    let folder = Folder::new();
    folder.write("n.mlir", "func.func @main(%n: tensor<i32>) -> tensor<i32> { return %n : tensor<i32> }");
    assert!(folder.fails("n.mlir --shapes 4 --shapes 8").contains("could never be chosen"));
}

#[test]
fn another_process_compiles_only_what_changed() {
    let folder = Folder::new();
    let (kernels, compiled) = folder.build("");
    assert!(kernels > 1 && compiled == kernels);
    assert_eq!(folder.build(""), (kernels, 0));
    folder.write("model.mlir", MODEL.replace("%square", "%renamed"));
    assert_eq!(folder.build(""), (kernels, 0));
    folder.write("model.mlir", MODEL.replace("applies stablehlo.add", "applies stablehlo.maximum"));
    assert_eq!(folder.build(""), (kernels, 1));

    let incremental = folder.read("model.pjx");
    assert_eq!(folder.build("--no-cache"), (kernels, kernels));
    assert!(folder.read("model.pjx") == incremental);
    assert_ne!(folder.build("--cpu aarch64").1, 0);
}

#[test]
fn a_damaged_or_cleared_cache_means_a_recompile() {
    let folder = Folder::new();
    let cold = folder.build("");
    let sound = folder.read("model.pjx");
    for entry in fs::read_dir(folder.path("cache/entries")).unwrap() {
        let path = entry.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(folder.build(""), cold);
    assert!(folder.read("model.pjx") == sound);

    assert!(!folder.succeeds("cache info").contains("entries  0"));
    folder.succeeds("cache clear");
    assert!(folder.succeeds("cache info").contains("entries  0"));
    assert_eq!(folder.build(""), cold);
}

#[test]
fn watch_rebuilds_on_each_save_and_outlives_errors() {
    struct Watcher(std::process::Child);
    impl Drop for Watcher {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
    let folder = Folder::new();
    let mut watcher =
        Watcher(folder.command("watch model.mlir -o built.pjx --no-cache").stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(watcher.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut next = |start: &str| lines.find(|line| line.starts_with(start)).unwrap();
    let save = |text: String| {
        folder.write("saving", text);
        fs::rename(folder.path("saving"), folder.path("model.mlir")).unwrap();
    };

    next("built");
    save(MODEL.replace("multiply", "multiply %"));
    next("error");
    assert_eq!(folder.run("built.pjx")[1], [30.0]);
    save(MODEL.replace("applies stablehlo.add", "applies stablehlo.maximum"));
    assert!(next("built").contains(": 1 of "));
    assert_eq!(folder.run("built.pjx")[1], [16.0]);
}

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let folder = Folder::new();
    folder.succeeds("model.mlir");
    folder.write("module.pjx", MODEL);
    for (victim, link) in [("model.mlir", "soft"), ("in.npz", "soft.npz"), ("new.npz", "dangling")] {
        std::os::unix::fs::symlink(victim, folder.path(link)).unwrap();
    }
    fs::hard_link(folder.path("in.npz"), folder.path("hard.npz")).unwrap();
    let run = ["-o in.npz", "-o soft.npz", "-o hard.npz", "--trace soft", "--trace ./in.npz", "--stats model.mlir"];
    let others = ["module.pjx", "model.mlir -o soft", "model.mlir --emit ir -o soft", "explain soft -o model.mlir"];
    let more = ["watch model.mlir -o soft", "run model.pjx --inputs in.npz --trace model.pjx"];
    let run = run.map(|flag| format!("run model.mlir --inputs in.npz {flag}"));
    for line in run.iter().map(String::as_str).chain(others).chain(more) {
        let message = folder.fails(line);
        assert!(message.contains("would overwrite the input") || message.contains("would hold JSON"), "{message}");
    }
    for line in ["model.mlir -o both --stats both", "run model.mlir --inputs in.npz -o new.npz --trace dangling"] {
        assert!(folder.fails(line).contains("are the same file"));
    }
    let append = || fs::File::options().append(true).open(folder.path("model.mlir")).unwrap();
    assert!(!folder.command("model.mlir --emit ir").stdout(append()).output().unwrap().status.success());
    let module = fs::File::open(folder.path("model.mlir")).unwrap();
    assert!(!folder.command("- -o soft").stdin(module).output().unwrap().status.success());
    assert_eq!(folder.read("model.mlir"), MODEL.as_bytes());
}

#[test]
fn an_output_whose_name_promises_another_format_is_refused() {
    let folder = Folder::new();
    assert!(folder.fails("run model.mlir --inputs in.npz -o out.csv").contains("not as .csv"));
    for line in [
        "model.mlir -o in.npz",
        "model.mlir -o out.ptx",
        "model.mlir --emit ir -o a.pjx",
        "explain model.mlir -o a.html",
    ] {
        assert!(folder.fails(line).contains("end its name with"));
    }
}

#[test]
fn a_log_keeps_what_it_had() {
    let folder = Folder::new();
    let listing = folder.succeeds("model.mlir --emit ir");
    std::os::unix::fs::symlink("/dev/stdout", folder.path("link")).unwrap();
    for name in ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link", "-"] {
        folder.write("log", "earlier\n");
        let log = fs::File::options().append(true).open(folder.path("log")).unwrap();
        assert!(folder.command(&format!("model.mlir --emit ir -o {name}")).stdout(log).status().unwrap().success());
        assert_eq!(folder.read("log"), format!("earlier\n{listing}").as_bytes());
    }
}

#[test]
fn modules_executables_and_arrays_go_down_pipes() {
    let folder = Folder::new();
    let piped = |line: &str, input: &[u8]| {
        let mut child = folder.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{line}");
        output.stdout
    };
    let executable = piped("- -o -", MODEL.as_bytes());
    assert!(piped("inspect -", &executable).starts_with(b"name"));
    folder.write("dynamic.mlir", DYNAMIC);
    let squares = piped("run - --inputs in.npz -o - --profile", &executable);
    assert_eq!(tensor_file::parse(squares.into()).unwrap()[0], floats(&[1.0, 4.0, 9.0, 16.0]));
    let negated = piped("run dynamic.mlir --inputs - -o - --verify", &folder.read("in.npz"));
    assert_eq!(tensor_file::parse(negated.into()).unwrap(), [floats(&[-3.0, 1.0, -4.0, -2.0])]);
    assert!(!folder.path("-").exists());
}

#[test]
fn bad_modules() {
    let folder = Folder::new();
    folder.write("model.pjx", "the output of an earlier build");
    folder.write("syntax.mlir", MODEL.replace("%x, %x", "%x %x"));
    folder.write("types.mlir", MODEL.replace("%x: tensor<4xf32>", "%x: tensor<4xi32>"));
    folder.write("op.mlir", MODEL.replace("stablehlo.multiply %x, %x :", r#""acme.blend"(%x) : (tensor<4xf32>) ->"#));
    folder.write("dynamic.mlir", DYNAMIC);
    folder.write("empty.mlir", "");
    let modules = ["syntax.mlir", "types.mlir", "op.mlir", "dynamic.mlir", "empty.mlir", "missing.mlir", "in.npz"];
    snapshot("bad_modules", &modules.map(|module| folder.fails(&format!("{module} -o model.pjx"))));
}

#[test]
fn bad_inputs() {
    let folder = Folder::new();
    folder.succeeds("model.mlir");
    folder.write("out.npz", "the output of an earlier run");
    let integers = NamedArray::new("arr_0", Shape::new(ElementType::I32, [4]), vec![0; 16]);
    tensor_file::write(&folder.path("integers.npz"), &[integers]).unwrap();
    tensor_file::write(&folder.path("short.npz"), &[floats(&[1.0])]).unwrap();
    let inputs = ["in.npz in.npz", "short.npz", "integers.npz", "model.mlir", "missing.npz"];
    snapshot("bad_inputs", &inputs.map(|inputs| folder.fails(&format!("run model.pjx --inputs {inputs} -o out.npz"))));
}

#[test]
fn bad_executables() {
    let folder = Folder::new();
    folder.succeeds("model.mlir");
    let mut bytes = folder.read("model.pjx");
    folder.write("cut.pjx", &bytes[..bytes.len() - 1]);
    *bytes.last_mut().unwrap() ^= 1;
    folder.write("flipped.pjx", &bytes);
    bytes[4] = 99;
    folder.write("future.pjx", &bytes);
    let lines =
        ["run cut.pjx", "run flipped.pjx", "inspect future.pjx", "inspect model.mlir", "model.pjx -o again.pjx"];
    snapshot("bad_executables", &lines.map(|line| folder.fails(line)));
}

#[test]
fn an_executable_for_another_device() {
    let folder = Folder::new();
    folder.succeeds("model.mlir -o gpu.pjx --target sm_90");
    let message = folder.fails("run gpu.pjx --inputs in.npz -o out.npz");
    // What follows says why there is no GPU, which depends on the machine.
    let mut messages = vec![message[..message.find("): ").unwrap() + 1].to_owned() + "\n"];
    if cfg!(target_arch = "x86_64") {
        folder.succeeds("model.mlir -o arm.pjx --cpu aarch64");
        messages.push(folder.fails("run arm.pjx --inputs in.npz -o out.npz"));
        snapshot("another_device", &messages);
    }
}

#[test]
fn bad_flags() {
    let flags = [
        "-o model.mlir",
        "-o no/folder.pjx",
        "--emit ptx",
        "--emit hip",
        "--emit ascend",
        "--target sm_90 --via nvrtc --emit ptx",
        "--target sm_90 --cpu aarch64",
        "--shapes 4xq7",
    ];
    let folder = Folder::new();
    snapshot("bad_flags", &flags.map(|flags| folder.fails(&format!("model.mlir {flags}"))));
    assert!(folder.fails("model.mlir --target tpu").contains("sm_90"));
}

#[test]
fn a_module_can_be_verified_and_a_pjx_cannot() {
    let folder = Folder::new();
    assert!(folder.succeeds("run model.mlir --inputs in.npz --verify").starts_with("verified: "));
    folder.succeeds("model.mlir");
    assert!(folder.fails("run model.pjx --inputs in.npz --verify").contains("needs the module"));
}

#[test]
fn dumps_appear_even_when_the_executable_is_cached() {
    let folder = Folder::new();
    folder.succeeds("model.mlir");
    let plain = folder.read("model.pjx");
    for line in ["model.mlir", "model.mlir --emit ir", "explain model.mlir", "run model.mlir --inputs in.npz"] {
        let output = folder.command(&format!("{line} --dump-after fuse,lower")).output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        let headings = Vec::from_iter(text.lines().filter(|line| line.starts_with("// ----")));
        assert_eq!(headings, ["// ---- main after fuse", "// ---- main after lower"]);
    }
    assert!(folder.read("model.pjx") == plain);
}

#[test]
fn a_dump_folder_gets_each_module_and_keeps_earlier_dumps() {
    let folder = Folder::new();
    let named = format!("module @\"../up\" {{ {MODEL} }}");
    folder.write("named.mlir", &named);
    folder.write("bad.mlir", "func.func");
    folder.succeeds("named.mlir --dump-dir dumps --dump-after all");
    folder.fails("bad.mlir --dump-dir dumps");
    assert_eq!(
        (folder.read("dumps/0000/module.mlir"), folder.read("dumps/0001/module.mlir")),
        (named.into(), "func.func".into())
    );
    let files =
        fs::read_dir(folder.path("dumps/0000")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let files = Vec::from_iter(files);
    for point in ["import", "simplify", "assign-buffers", "schedule", "emit"] {
        assert!(
            files.iter().any(|file| file.starts_with("___up.") && file.ends_with(&format!("-{point}.txt"))),
            "{files:?}"
        );
    }
}

#[test]
fn a_disabled_pass_changes_that_compilation_alone() {
    let folder = Folder::new();
    folder.write("model.mlir", include_str!("../../tests/programs/loops/small_state.mlir"));
    let whole = folder.build("").0;
    assert!(folder.build("--disable-pass register-loops,persistent-loops").0 > whole);
    assert_eq!(folder.build(""), (whole, 0));
    assert!(
        folder.fails("model.mlir --disable-pass fuse").contains("is required; those that can be disabled are inline")
    );
    assert!(folder.fails("model.mlir --dump-after fusion").contains("the names are import, partition, inline"));
}

#[test]
fn determinism_is_asked_for_by_a_flag_or_the_environment() {
    let folder = Folder::new();
    let build = |flags: &str, setting| {
        let status =
            folder.command(&format!("model.mlir{flags}")).env("XLAC_DETERMINISTIC", setting).output().unwrap().status;
        status.success().then(|| folder.read("model.pjx"))
    };
    let asked = build(" --deterministic", "0");
    assert!(asked.is_some() && build("", "1") == asked && build("", "0") != asked);
    assert!(build("", "yes").is_none());
}
