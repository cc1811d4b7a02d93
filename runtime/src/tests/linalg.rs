//! Factorisations are multiplied back, and transforms compared with their definition.

use rustfft::num_complex::Complex64 as Number;

use super::*;

const ELEMENTS: [ElementType; 4] = [ElementType::F32, ElementType::F64, ElementType::C64, ElementType::C128];

fn flatten(element: ElementType, values: &[Number]) -> Vec<f64> {
    values
        .iter()
        .flat_map(|value| [value.re, value.im].into_iter().take(1 + usize::from(element.is_complex())))
        .collect()
}

fn random(element: ElementType, count: usize, seed: usize) -> Vec<Number> {
    numbers(2 * count, seed)
        .chunks(2)
        .map(|pair| Number::new(pair[0], if element.is_complex() { pair[1] } else { 0.0 }))
        .collect()
}

/// Runs a command on constants, and returns its results.
fn run(
    device: &Device,
    operands: &[(Shape, Vec<Number>)],
    results: &[Shape],
    command: impl FnOnce(Vec<Tensor>, Vec<Tensor>) -> Command,
) -> Result<Vec<Vec<Number>>> {
    let mut plan = Builder::new(device);
    let constant = |(shape, values): &(Shape, Vec<Number>)| Tensor {
        slice: plan.constant(&encode(shape.element(), &flatten(shape.element(), values))),
        shape: shape.clone(),
    };
    let operands = operands.iter().map(constant).collect();
    let results =
        results.iter().map(|shape| Tensor { slice: plan.output(shape.clone()), shape: shape.clone() }).collect();
    let outputs = plan.try_load(vec![command(operands, results)])?.execute(&[], &ExecuteOptions::default())?.outputs;
    let values = |output: &Buffer| {
        let (element, parts) = (output.shape().element(), decode(output.shape().element(), &output.to_vec()?));
        Ok(parts
            .chunks(1 + usize::from(element.is_complex()))
            .map(|parts| Number::new(parts[0], *parts.get(1).unwrap_or(&0.0)))
            .collect())
    };
    outputs.iter().map(values).collect()
}

#[derive(Clone)]
struct Dense {
    rows: usize,
    columns: usize,
    values: Vec<Number>,
}

impl Dense {
    fn new(rows: usize, columns: usize, value: impl Fn(usize, usize) -> Number) -> Self {
        Self {
            rows,
            columns,
            values: (0..rows * columns).map(|index| value(index / columns, index % columns)).collect(),
        }
    }

    fn at(&self, row: usize, column: usize) -> Number {
        self.values[row * self.columns + column]
    }

    fn map(&self, change: impl Fn(usize, usize, Number) -> Number) -> Self {
        Self::new(self.rows, self.columns, |row, column| change(row, column, self.at(row, column)))
    }

    fn adjoint(&self) -> Self {
        Self::new(self.columns, self.rows, |row, column| self.at(column, row).conj())
    }

    /// Rows or columns that have no partner are left out.
    fn times(&self, other: &Self) -> Self {
        Self::new(self.rows, other.columns, |row, column| {
            (0..self.columns.min(other.rows)).map(|k| self.at(row, k) * other.at(k, column)).sum()
        })
    }

    fn triangle(&self, lower: bool, elsewhere: f64) -> Self {
        self.map(|row, column, value| if row == column || (row > column) == lower { value } else { elsewhere.into() })
    }

    fn with_unit_diagonal(&self) -> Self {
        self.map(|row, column, value| if row == column { Number::ONE } else { value })
    }

    fn scale_columns(&self, scales: &Self) -> Self {
        self.map(|_, column, value| value * scales.values.get(column).unwrap_or(&Number::ZERO))
    }
}

/// Checks routines on the last matrix of a batch whose others are multiples of it.
struct Checker {
    device: Device,
    element: ElementType,
    batch: usize,
    failures: Failures,
}

impl Checker {
    fn random(&self, rows: usize, columns: usize) -> Dense {
        Dense { rows, columns, values: random(self.element, rows * columns, rows) }
    }

    fn positive_definite(&self, n: usize) -> Dense {
        let root = self.random(n, n);
        root.times(&root.adjoint()).map(|row, column, value| value + f64::from(row == column) * 20.0 * n as f64)
    }

    fn shape(&self, element: ElementType, dims: &[usize]) -> Shape {
        Shape::new(element, [self.batch].iter().chain(dims).map(|&size| size as i64).collect::<Vec<_>>())
    }

    fn call(&self, flags: &LinAlg, operands: &[&Dense], results: &[(ElementType, &[usize])]) -> Result<Vec<Dense>> {
        let batched = |(position, matrix): (usize, &&Dense)| {
            let is_vector = position == 1 && flags.routine() == Routine::HouseholderProduct;
            let shape = self.shape(self.element, &[matrix.rows, matrix.columns][..2 - usize::from(is_vector)]);
            (
                shape,
                (1..=self.batch)
                    .rev()
                    .flat_map(|scale| matrix.values.iter().map(move |value| value * scale as f64))
                    .collect(),
            )
        };
        let operands: Vec<_> = operands.iter().enumerate().map(batched).collect();
        let shapes: Vec<_> = results.iter().map(|&(element, dims)| self.shape(element, dims)).collect();
        let values = run(&self.device, &operands, &shapes, |operands, results| {
            LinAlg { operands, results, ..flags.clone() }.into()
        })?;
        let last = |(values, shape): (Vec<Number>, &Shape)| {
            let [rows, columns] = shape.matrix_size(1);
            Dense { rows, columns, values: values[values.len() - rows * columns..].to_vec() }
        };
        Ok(values.into_iter().zip(&shapes).map(last).collect())
    }

    fn expect(&mut self, flags: &LinAlg, got: Result<Dense>, expected: &Dense) {
        let name = &self.device.description().name;
        let case =
            format!("{flags:?} on {name}, {} x{} {}x{}", self.element, self.batch, expected.rows, expected.columns);
        let tolerance = if self.element.real() == ElementType::F32 { 1e-3 } else { 1e-10 };
        let [real, complex] = [ElementType::F64, ElementType::C128];
        let parts = |matrix: &Dense| flatten(if self.element.is_complex() { complex } else { real }, &matrix.values);
        self.failures.compare(case, got.map(|got| parts(&got)), &parts(expected), tolerance);
    }
}

fn flags(routine: Routine, lower: bool) -> LinAlg {
    LinAlg { routine: routine.into(), lower, ..LinAlg::default() }
}

fn on_every_device(devices: impl Iterator<Item = Device>, check: impl Fn(&mut Checker)) {
    for device in devices {
        let mut checker = Checker { device, element: ElementType::F32, batch: 1, failures: Failures::default() };
        for (element, batch) in ELEMENTS.into_iter().zip([1, 3, 2, 1]) {
            (checker.element, checker.batch) = (element, batch);
            check(&mut checker);
        }
        checker.failures.assert_none();
    }
}

#[test]
fn cholesky_and_triangular_solves() {
    on_every_device(real_devices(), |checker| {
        for (n, lower) in [(1, true), (5, true), (5, false), (20, true), (20, false)] {
            let (a, flags, result) =
                (checker.positive_definite(n), flags(Routine::Cholesky, lower), [(checker.element, &[n, n][..])]);
            let factor =
                checker.call(&flags, &[&a.triangle(lower, f64::NAN)], &result).map(|mut results| results.remove(0));
            checker.expect(
                &flags,
                factor.map(|f| if lower { f.times(&f.adjoint()) } else { f.adjoint().times(&f) }),
                &a,
            );
            let failed =
                checker.call(&flags, &[&a.map(|_, _, value| -value)], &result).map(|mut results| results.remove(0));
            checker.expect(&flags, failed, &a.map(|_, _, _| Number::new(f64::NAN, f64::NAN)).triangle(lower, 0.0));

            for (variant, transpose) in (0..4)
                .flat_map(|variant| [Transpose::None, Transpose::Transpose, Transpose::Adjoint].map(|t| (variant, t)))
            {
                let (left_side, unit_diagonal) = (variant & 1 != 0, variant & 2 != 0);
                let flags = LinAlg {
                    left_side,
                    unit_diagonal,
                    transpose: transpose.into(),
                    ..self::flags(Routine::TriangularSolve, lower)
                };
                let (a, b) = (
                    a.map(|_, _, value| value / 1024.0),
                    if left_side { checker.random(n, 13) } else { checker.random(13, n) },
                );
                let used = if unit_diagonal { a.with_unit_diagonal() } else { a.clone() }.triangle(lower, 0.0);
                let used = match transpose {
                    Transpose::None => used,
                    Transpose::Transpose => used.adjoint().map(|_, _, value| value.conj()),
                    Transpose::Adjoint => used.adjoint(),
                };
                let x = checker.call(&flags, &[&a, &b], &[(checker.element, &[b.rows, b.columns])]);
                checker.expect(&flags, x.map(|x| if left_side { used.times(&x[0]) } else { x[0].times(&used) }), &b);
            }
        }
    });
}

#[test]
fn lu_qr_eigh_and_svd() {
    on_every_device(real_devices(), |checker| {
        let (element, real, index) = (checker.element, checker.element.real(), ElementType::I32);
        for (m, n) in [(6, 6), (7, 4), (3, 5)] {
            let (a, k, lu) = (checker.random(m, n), m.min(n), flags(Routine::Lu, false));
            let restored =
                checker.call(&lu, &[&a], &[(element, &[m, n]), (index, &[k]), (index, &[m])]).map(|results| {
                    let mut rows: Vec<_> = (0..m).collect();
                    results[1].values.iter().enumerate().for_each(|(step, pivot)| rows.swap(step, pivot.re as usize));
                    assert!(rows.iter().copied().eq(results[2].values.iter().map(|row| row.re as usize)));
                    let product =
                        results[0].triangle(true, 0.0).with_unit_diagonal().times(&results[0].triangle(false, 0.0));
                    product.map(|row, column, _| {
                        product.at(rows.iter().position(|&original| original == row).unwrap(), column)
                    })
                });
            checker.expect(&lu, restored, &a);

            let qr = flags(Routine::Qr, false);
            let restored = checker.call(&qr, &[&a], &[(element, &[m, n]), (element, &[k])]).and_then(|results| {
                let reflectors = Dense::new(m, k, |row, column| results[0].at(row, column));
                let q = checker.call(
                    &flags(Routine::HouseholderProduct, false),
                    &[&reflectors, &results[1]],
                    &[(element, &[m, k])],
                )?;
                Ok(q[0].times(&results[0].triangle(false, 0.0)))
            });
            checker.expect(&qr, restored, &a);

            let svd = flags(Routine::Svd, false);
            for (u, vh) in [([m, k], [k, n]), ([m, m], [n, n])] {
                let results = checker.call(&svd, &[&a], &[(real, &[k]), (element, &u), (element, &vh)]);
                let values = checker.call(&svd, &[&a], &[(real, &[k])]).map(|mut results| results.remove(0));
                results.iter().for_each(|results| checker.expect(&svd, values.clone(), &results[0]));
                checker.expect(
                    &svd,
                    results.map(|results| results[1].scale_columns(&results[0]).times(&results[2])),
                    &a,
                );
            }

            let (a, eigh) = (checker.positive_definite(n), flags(Routine::Eigh, m > n));
            let results = checker.call(&eigh, &[&a.triangle(m > n, 77.0)], &[(element, &[n, n]), (real, &[n])]);
            checker.expect(
                &eigh,
                results.map(|results| results[0].scale_columns(&results[1]).times(&results[0].adjoint())),
                &a,
            );
        }
        let (svd, nothing) = (flags(Routine::Svd, false), checker.random(2, 0));
        let results = checker.call(&svd, &[&nothing], &[(real, &[0]), (element, &[2, 2]), (element, &[0, 0])]);
        checker.expect(
            &svd,
            results.map(|mut results| results.remove(1)),
            &Dense::new(2, 2, |row, column| f64::from(row == column).into()),
        );
    });
}

#[test]
fn fourier_transforms_and_their_inverses() {
    on_every_device(real_devices(), |checker| {
        for lengths in [&[8][..], &[7], &[1], &[3, 20], &[2, 3, 5]] {
            let (element, batch, count) = (checker.element, checker.batch, lengths.iter().product::<usize>());
            let (signal, last) = (random(element, batch * count, 1), lengths[lengths.len() - 1]);
            let kept = if element.is_complex() { last } else { last / 2 + 1 };
            let phase = |mut a: usize, mut b: usize| {
                let turns = |&length: &usize| {
                    let turns = (a % length * (b % length)) as f64 / length as f64;
                    (a, b) = (a / length, b / length);
                    turns
                };
                Number::cis(-std::f64::consts::TAU * lengths.iter().rev().map(turns).sum::<f64>())
            };
            let sum = |place: usize| {
                (0..count).map(|index| signal[place / count * count + index] * phase(index, place % count)).sum()
            };
            let spectrum: Vec<Number> = (0..batch * count).filter(|place| place % last < kept).map(sum).collect();

            let complex = if element.real() == ElementType::F32 { ElementType::C64 } else { ElementType::C128 };
            let signal = (checker.shape(element, lengths), signal.clone());
            let spectrum = (checker.shape(complex, &[&lengths[..lengths.len() - 1], &[kept]].concat()), spectrum);
            let kinds =
                if element.is_complex() { [FftKind::Fft, FftKind::Ifft] } else { [FftKind::Rfft, FftKind::Irfft] };
            for (kind, (from, to)) in kinds.into_iter().zip([(&signal, &spectrum), (&spectrum, &signal)]) {
                let fft = Fft { kind: kind.into(), lengths: signal.0.dims[1..].into(), ..Fft::default() };
                let command = |mut operands: Vec<_>, mut results: Vec<_>| {
                    Fft { operand: operands.remove(0), result: results.remove(0), ..fft }.into()
                };
                let got = run(&checker.device, std::slice::from_ref(from), std::slice::from_ref(&to.0), command);
                let case = format!("{kind:?} of {} on {}", from.0, checker.device.description().name);
                checker.failures.compare(
                    case,
                    got.map(|got| flatten(complex, &got[0])),
                    &flatten(complex, &to.1),
                    1e-4,
                );
            }
        }
    });
}
