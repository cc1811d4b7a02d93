//! `.pjx` files and tensor files, sound and damaged, and the commands that use them.

use super::kernels::adder;
use super::*;
use crate::files::write_atomically;
use crate::tensor_file::NamedArray;

/// Written by `numpy.savez_compressed`, last array first.
const NUMPY: &[u8] = include_bytes!("../../fixtures/numpy.npz");

fn sample() -> Pjx {
    let (plan, commands) = adder(&cpu(), 2, true);
    plan.finish(commands)
}

#[test]
fn any_damage_to_a_pjx_is_noticed() {
    let bytes = sample().to_bytes();
    assert_eq!(Pjx::from_bytes(bytes.clone().into()), Ok(sample()));
    for position in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[position] ^= 0x10;
        assert!(
            Pjx::from_bytes(changed.into()).is_err() && Pjx::from_bytes(bytes[..position].to_vec().into()).is_err()
        );
    }
    assert!(Pjx::from_bytes([&bytes[..], &[0]].concat().into()).is_err());
}

#[test]
fn plans_that_reach_outside_their_memory_are_refused() {
    let slice = Slice::new;
    let (out, fill) = (slice(Allocation::Output(0), 0, 8), |to| Command::from(Fill { to, pattern: vec![0] }));
    let (half, askew) = (slice(Allocation::Parameter(0), 0, 4), slice(Allocation::Temp, 4, 4));
    let swapping = |next| Repeat { count: 1, body: vec![fill(out)], swaps: vec![Swap { current: half, next }] }.into();
    let matrix = Matrix {
        slice: out,
        element: ElementType::F32.into(),
        batch_stride: 0,
        row_stride: u64::MAX,
        column_stride: 1,
    };
    let tensor = Tensor { slice: out, shape: ints(3) };
    let cases = [
        (fill(slice(Allocation::Output(0), 4, 8)), "bytes 4..12 are outside Parameter(0)"),
        (fill(slice(Allocation::Temp, u64::MAX, 2)), "are outside Temp"),
        (fill(slice(Allocation::Constant(9), 0, 0)), "are outside Constant(9)"),
        (fill(slice(Allocation::Parameter(1), 0, 8)), "Parameter(1) is read-only"),
        (Launch { kernel: 1, arguments: Vec::new() }.into(), "no kernel 1"),
        (CopySlice { from: Slice::default(), to: out }.into(), "a copy's slices do not match"),
        (Call { subplan: 1, ..Call::default() }.into(), "no subplan 1 comes before this call"),
        (Call { temp: askew, ..Call::default() }.into(), "a slice for subplan 0 is not aligned"),
        (Case { index: half, branches: Vec::new() }.into(), "a case has no branch"),
        (swapping(slice(Allocation::Temp, 0, 4)), "a slice crosses the edge of a loop's swapped state"),
        (swapping(askew), "a swapped slice is not aligned"),
        (Matmul { batch: 1, m: 2, n: 1, k: 1, lhs: matrix, ..Matmul::default() }.into(), "does not fit its slice"),
        (Host { results: vec![tensor], ..Host::default() }.into(), "i32[3] does not fit its slice"),
        (LinAlg::default().into(), "the shapes do not suit Cholesky"),
        (Convolution::default().into(), "a convolution's window is malformed"),
        (Command::default(), "an unknown kind of command"),
    ];
    for (command, expected) in cases {
        let mut pjx = sample();
        let plan = &mut pjx.program.specialisations[0];
        (plan.memory.temp, plan.subplans) = (8, vec![Subplan::default()]);
        plan.commands.push(command);
        let message = Pjx::from_bytes(pjx.to_bytes().into()).unwrap_err().message;
        assert!(message.starts_with("invalid .pjx: command 1: ") && message.ends_with(expected), "{message}");
    }
}

#[test]
fn nesting_is_allowed_up_to_its_limit() {
    for (depth, allowed) in [(128, true), (129, false), (200, false)] {
        let mut pjx = sample();
        let (index, commands) =
            (Slice::new(Allocation::Parameter(1), 0, 4), &mut pjx.program.specialisations[0].commands);
        (0..depth).for_each(|_| {
            *commands = vec![Case { index, branches: vec![Branch { commands: std::mem::take(commands) }] }.into()]
        });
        assert_eq!(Pjx::from_bytes(pjx.to_bytes().into()).is_ok(), allowed);
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pjx");
    sample().save(&path).unwrap();
    let interrupted = write_atomically(&path, |writer| {
        std::io::Write::write_all(writer, &[0; 100_000])?;
        Err(std::io::Error::from(std::io::ErrorKind::StorageFull).into())
    });
    assert_eq!(interrupted.unwrap_err().code, ErrorCode::ResourceExhausted);
    assert_eq!((Pjx::open(&path), folder.path().read_dir().unwrap().count()), (Ok(sample()), 1));
}

#[test]
fn arrays_are_read_as_numpy_writes_them() {
    let arrays = tensor_file::parse(NUMPY.into()).unwrap();
    let shapes: Vec<_> = arrays.iter().map(|array| array.shape.to_string()).collect();
    assert_eq!(
        shapes,
        ["f32[2,3,4]", "f64[2,3,4]", "f32[]", "bf16[2,3,4]", "complex<f32>[2,3,4]", "f16[0,3]", "ui8[2]"]
    );
    let (values, counting) =
        (|index: usize| decode(arrays[index].shape.element(), &arrays[index].data), (0..24).map(f64::from));
    assert!([0, 1, 3].into_iter().all(|index| values(index).into_iter().eq(counting.clone())));
    assert!(values(2) == [7.0] && values(4).into_iter().eq(counting.flat_map(|real| [real, 0.0])));
    let eight_bits = Shape::new(ElementType::F8E4M3FN, [2]);
    assert_eq!(arrays[6].shape_for(&eight_bits), eight_bits);
}

#[test]
fn tensor_files_round_trip_and_damage_never_panics() {
    let (folder, arrays) = (tempfile::tempdir().unwrap(), tensor_file::parse(NUMPY.into()).unwrap());
    for (name, count) in [("a.npz", 7), ("a.safetensors", 6), ("a.npy", 1)] {
        let path = folder.path().join(name);
        tensor_file::write(&path, &arrays[..count]).unwrap();
        assert_eq!(tensor_file::read(&path).unwrap(), arrays[..count]);
        let bytes = std::fs::read(&path).unwrap();
        for position in (0..bytes.len()).step_by(3) {
            let mut changed = bytes.clone();
            changed[position] = b'9';
            let sound = |array: &NamedArray| array.shape.bytes() == array.data.len() as u64;
            assert!(tensor_file::parse(changed.into()).iter().flatten().all(sound));
            assert!(tensor_file::parse(bytes[..position].to_vec().into()).is_err());
        }
    }
}

#[test]
fn run_reads_and_writes_files_and_explains_wrong_ones() {
    let (folder, executable) = (tempfile::tempdir().unwrap(), Executable::new(sample()).unwrap());
    let [input, output, trace] = ["in.npy", "out.npz", "trace.json"].map(|name| folder.path().join(name));
    let array =
        |values: &[i32]| NamedArray::new("arr_0", ints(values.len() as i64), bytemuck::cast_slice(values).to_vec());
    let run = |values: &[i32], count| {
        tensor_file::write(&input, &[array(values)])?;
        let (output, trace) = (Some(output.clone()), Some(trace.clone()));
        let args = cli::RunArgs { inputs: vec![input.clone(); count], output, trace, ..cli::RunArgs::default() };
        cli::run(&executable, &args.read_inputs()?, &args, &mut std::io::sink())
    };
    assert_eq!(run(&[1, 2], 1).unwrap_err().message, "the program takes 2 arrays, but --inputs has 1");
    assert_eq!(run(&[1], 2).unwrap_err().message, "argument 0 must be i32[2], but arr_0 is i32[1]");
    assert!(!output.exists());
    run(&[1, 2], 2).unwrap();
    assert_eq!(tensor_file::read(&output).unwrap(), [array(&[2, 4])]);
    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(trace).unwrap()).unwrap();
    assert_eq!(trace["traceEvents"][0]["name"], "add");
}

#[test]
fn inspect_shows_the_signature_and_the_statistics() {
    let text = cli::inspect_text(&sample());
    assert!(
        text.contains("output 0       i32[2], in parameter 0\nmemory         argument 16 B, output 8 B, alias 8 B"),
        "{text}"
    );
    let json: serde_json::Value = serde_json::from_str(&cli::inspect_json(&sample())).unwrap();
    assert!(json["memory"]["peak_bytes"] == 16 && json["kernels"][0]["name"] == "add");
}
