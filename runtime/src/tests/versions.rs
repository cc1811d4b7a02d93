//! A `.pjx` of each format version, as the release that brought the version compiled it, still runs.

use super::*;

const WEIGHTS: [i32; 8] = [9, -7, 5, -3, 2, -4, 6, -8];
const SIDE: usize = 64;
const ROUNDS: i32 = 3;

fn fixture(version: u32, target: &str) -> Executable {
    let path = format!("{}/fixtures/version_{version}/{target}.pjx", env!("CARGO_MANIFEST_DIR"));
    Executable::open(path.as_ref()).unwrap()
}

/// Each of these compares with what its version's `model.mlir` says.
const CHECKS: [fn(&Executable, &Device); FORMAT_VERSION as usize] = [check_version_1, check_version_2];

fn check_version_1(executable: &Executable, device: &Device) {
    let mut x = [3, 1, -4, 1, 5, -9, 2, 6];
    let m: Vec<f32> = (0..SIDE * SIDE).map(|place| (place % 7) as f32 - 3.0).collect();
    let contents = [bytemuck::cast_slice(&x), bytemuck::bytes_of(&ROUNDS), bytemuck::cast_slice(&m)];
    let upload = |(shape, bytes): (&Shape, _)| Buffer::from_bytes(device, shape.clone(), bytes).unwrap();
    let arguments: Vec<_> = executable.main().signature.parameters.iter().zip(contents).map(upload).collect();
    let loaded = executable.load(device).unwrap();
    let outputs = loaded.execute(&Vec::from_iter(&arguments), &ExecuteOptions::default()).unwrap().outputs;

    for _ in 0..ROUNDS {
        x.iter_mut().zip(WEIGHTS).for_each(|(element, weight)| *element *= weight);
        x.sort_unstable();
    }
    let product = |place: usize| (0..SIDE).map(|k| m[place / SIDE * SIDE + k] * m[k * SIDE + place % SIDE]).sum();
    assert_eq!(download::<i32>(&outputs[0]), x);
    assert_eq!(download::<f32>(&outputs[1]), (0..SIDE * SIDE).map(product).collect::<Vec<f32>>());
    assert!(arguments[0].is_deleted());
}

fn check_version_2(executable: &Executable, device: &Device) {
    let loaded = executable.load(device).unwrap();
    let call = |rows: i32, columns: i32| {
        let x = Vec::from_iter(0..rows * columns);
        let arrays = [(vec![rows.into(), columns.into()], &x[..]), (Vec::new(), &[2])].map(|(dims, elements)| {
            Buffer::from_bytes(device, Shape::new(ElementType::I32, dims), bytemuck::cast_slice(elements)).unwrap()
        });
        loaded.execute(&Vec::from_iter(&arrays), &ExecuteOptions::default()).map(|execution| execution.outputs)
    };
    for (rows, columns) in [(1, 2), (2, 5), (3, 9000)] {
        let outputs = call(rows, columns).unwrap();
        let cropped = Vec::from_iter((0..rows * columns).filter(|place| place % columns < columns - 2));
        assert_eq!(outputs[0].shape().dims, [rows.into(), i64::from(columns) - 2]);
        assert_eq!(download::<i32>(&outputs[0]), cropped);
        assert_eq!(download::<i32>(&outputs[1]), [0, 1].map(|at| (0..rows).map(|row| row * columns + at).sum::<i32>()));
    }
    assert_eq!(call(1, 1).err().unwrap().message, "`stablehlo.pad`: a dimension would have the size -1");
}

#[test]
fn a_file_of_every_version_runs() {
    for (version, check) in (1..).zip(CHECKS) {
        let [x86, arm, nvidia] = ["x86-64-v2", "aarch64", "sm_80"].map(|target| fixture(version, target));
        assert_eq!(x86.pjx().format_version(), version);
        check(if cfg!(target_arch = "x86_64") { &x86 } else { &arm }, &cpu());
        gpu().inspect(|gpu| check(&nvidia, gpu));
    }
}
