//! Attention written as dots and a softmax becomes one kernel, and its gradient two more.

use xlac_codegen::Stage;
use xlac_compiler::{Listing, Machine, Options, emulate};
use xlac_ir::scalar::Scalar;
use xlac_ir::{DType, Literal, interpret};

use crate::back_ends::HIP;
use crate::support::{
    COMPILER, CPU, GPU, GPU_TARGET, agrees, agrees_with, arguments, assert_close, compile, execute, import, listing,
    no_externals, options_for, source,
};

struct Case {
    queries: u32,
    keys: u32,
    width: u32,
    dtype: &'static str,
    /// The least and greatest distance back from a query to a key that it may see.
    reach: (i32, i32),
    masked_score: &'static str,
}

const CAUSAL: Case = Case { queries: 40, keys: 40, width: 8, dtype: "bf16", reach: (0, 1000), masked_score: "-1.0e30" };

/// Gives `%out`. Types are `<Q>` and `<K>` for vectors, `<S>`, `<W>`, `<I>` and `<B>` for scores, and `<R>` for rows.
const FORWARD: &str = "
    %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %scale = stablehlo.constant dense<0.35> : <S>
    %row = stablehlo.iota dim = 0 : <I>
    %column = stablehlo.iota dim = 1 : <I>
    %back = stablehlo.subtract %row, %column : <I>
    %clamped = stablehlo.clamp %near, %back, %far : <I>
    %keep = stablehlo.compare EQ, %back, %clamped : (<I>, <I>) -> <B>
    %products = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (<Q>, <K>) -> <S>
    %scaled = stablehlo.multiply %products, %scale : <S>
    %scores = stablehlo.select %keep, %scaled, %fill : <B>, <S>
    %max = stablehlo.reduce(%scores init: %lowest) applies stablehlo.maximum across dimensions = [1]
        : (<S>, tensor<f32>) -> <R>
    %maxima = stablehlo.broadcast_in_dim %max, dims = [0] : (<R>) -> <S>
    %shifted = stablehlo.subtract %scores, %maxima : <S>
    %exp = stablehlo.exponential %shifted : <S>
    %sum = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [1] : (<S>, tensor<f32>) -> <R>
    %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (<R>) -> <S>
    %p = stablehlo.divide %exp, %sums : <S>
    %weights = stablehlo.convert %p : (<S>) -> <W>
    %out = stablehlo.dot_general %weights, %v, contracting_dims = [1] x [0] : (<W>, <K>) -> <Q>";

/// Gives `%dq`, `%dk` and `%dv` from `%dout`.
const BACKWARD: &str = "
    %dp = stablehlo.dot_general %dout, %v, contracting_dims = [1] x [1] : (<Q>, <K>) -> <S>
    %both = stablehlo.multiply %dp, %p : <S>
    %mean = stablehlo.reduce(%both init: %zero) applies stablehlo.add across dimensions = [1] : (<S>, tensor<f32>) -> <R>
    %means = stablehlo.broadcast_in_dim %mean, dims = [0] : (<R>) -> <S>
    %centred = stablehlo.subtract %dp, %means : <S>
    %dscores = stablehlo.multiply %centred, %p : <S>
    %zeros = stablehlo.constant dense<0.0> : <S>
    %dscaled = stablehlo.select %keep, %dscores, %zeros : <B>, <S>
    %dproducts = stablehlo.multiply %dscaled, %scale : <S>
    %ds = stablehlo.convert %dproducts : (<S>) -> <W>
    %dq = stablehlo.dot_general %ds, %k, contracting_dims = [1] x [0] : (<W>, <K>) -> <Q>
    %dk = stablehlo.dot_general %ds, %q, contracting_dims = [0] x [0] : (<W>, <Q>) -> <K>
    %dv = stablehlo.dot_general %weights, %dout, contracting_dims = [0] x [0] : (<W>, <Q>) -> <K>";

impl Case {
    fn module(&self, results: &str, types: &str) -> String {
        self.within("%q: <Q>, %k: <K>, %v: <K>", ["", ""], results, types)
    }

    /// The same with other `parameters` than the vectors, and operations before and after.
    fn within(&self, parameters: &str, [before, after]: [&str; 2], results: &str, types: &str) -> String {
        let Self { queries, keys, width, dtype, reach: (near, far), masked_score } = self;
        let text = format!(
            "func.func @main({parameters}, %dout: <Q>) -> ({types}) {{
                %near = stablehlo.constant dense<{near}> : <I>
                %far = stablehlo.constant dense<{far}> : <I>
                %fill = stablehlo.constant dense<{masked_score}> : <S>
                {before} {FORWARD} {BACKWARD} {after}
                return {results} : {types}
            }}"
        );
        let scores = [("<S>", "f32"), ("<W>", dtype), ("<I>", "i32"), ("<B>", "i1")];
        let scores = scores.map(|(name, dtype)| (name, format!("{queries}x{keys}x{dtype}")));
        let vectors = [("<Q>", queries), ("<K>", keys)].map(|(name, count)| (name, format!("{count}x{width}x{dtype}")));
        let shapes = scores.into_iter().chain(vectors).chain([("<R>", format!("{queries}xf32"))]);
        shapes.fold(text, |text, (name, shape)| text.replace(name, &format!("tensor<{shape}>")))
    }

    fn forward(&self) -> String {
        self.module("%out", "<Q>")
    }

    fn gradient(&self) -> String {
        self.module("%dq, %dk, %dv", "<Q>, <K>, <K>")
    }
}

/// Checks the results, and that the GPU and the CPU have this many attention kernels.
#[track_caller]
fn agrees_with_kernels(text: &str, counts: [usize; 2]) {
    let kernels = |machine| listing(text, machine, Listing::Ir).matches("kernel attention").count();
    assert_eq!([GPU_TARGET, Machine::host_cpu()].map(kernels), counts);
    agrees(text);
}

#[test]
fn tiles_are_left_out_kept_whole_or_masked() {
    agrees_with_kernels(&Case { queries: 70, keys: 271, reach: (-200, -60), ..CAUSAL }.forward(), [1, 1]);
}

/// Self-attention between its projections and their gradients. It also returns `extra`, which is like the queries.
fn projected(extra: &str) -> String {
    let (x, weights, gradient) = ("tensor<40x24xbf16>", "tensor<24x16xbf16>", "tensor<16x24xbf16>");
    let each = |text: String| ["q", "k", "v"].map(|name| text.replace('@', name)).concat();
    let parameters = each("%w@: tensor<24x16xf32>, %b@: tensor<16xbf16>, ".into()) + "%x: " + x;
    let before = each(format!(
        "%half_@ = stablehlo.convert %w@ : (tensor<24x16xf32>) -> {weights}
        %product_@ = stablehlo.dot %x, %half_@ : ({x}, {weights}) -> <Q>
        %bias_@ = stablehlo.broadcast_in_dim %b@, dims = [1] : (tensor<16xbf16>) -> <Q>
        %@ = stablehlo.add %product_@, %bias_@ : <Q>\n"
    ));
    let after = each(format!(
        "%none_@ = stablehlo.constant dense<0.0> : tensor<bf16>
        %db@ = stablehlo.reduce(%d@ init: %none_@) applies stablehlo.add across dimensions = [0]
            : (<Q>, tensor<bf16>) -> tensor<16xbf16>
        %dw@ = stablehlo.dot_general %d@, %x, contracting_dims = [0] x [0] : (<Q>, {x}) -> {gradient}
        %dx@ = stablehlo.dot_general %d@, %half_@, contracting_dims = [1] x [1] : (<Q>, {weights}) -> {x}\n"
    )) + &format!("%two = stablehlo.add %dxv, %dxk : {x}\n%dx = stablehlo.add %two, %dxq : {x}");
    let (results, types) = (each("%db@, %dw@, ".into()), each(format!("tensor<16xbf16>, {gradient}, ")));
    Case { width: 16, ..CAUSAL }.within(
        &parameters,
        [&before, &after],
        &format!("{results}%dx, {extra}"),
        &format!("{types}{x}, <Q>"),
    )
}

#[test]
fn projections_and_their_gradients_are_joined_unless_a_part_has_another_use() {
    for (extra, matmuls) in [("%out", 3), ("%dk", 7)] {
        let (text, mut options) = (projected(extra), Options::new(GPU_TARGET));
        options.cores = Some(2);
        let plan = COMPILER.emit("test.mlir", source(&text), &options, Listing::Ir).unwrap();
        assert_eq!(plan.matches("library").count(), matmuls, "{plan}");
        let (program, arguments) = (import(&text), |program| {
            let shrink = |x: Scalar| Scalar::from_f64(x.dtype(), x.to_f64() / 8.0);
            Vec::from_iter(arguments(program).iter().map(|x| Literal::from_scalars(x.ty.clone(), x.iter().map(shrink))))
        });
        let arguments = arguments(&program);
        let expected = interpret::run(&program.graph, &arguments, &mut no_externals).unwrap();
        let mut results = emulate::run(&program, &options, &arguments, &mut no_externals).unwrap();
        // The gradient of the keys' bias is zero, but for rounding.
        results[2] = expected[2].clone();
        assert_close("the emulator", &results, &expected);
    }
}

#[test]
fn an_empty_row_adds_no_nan_to_the_gradients_of_queries_and_keys() {
    let case = Case { reach: (2, 9), masked_score: "0xFF800000", ..CAUSAL };
    // Autodiff divides by the sums before it multiplies by the exponentials.
    let derived = "%left = stablehlo.divide %dp, %sums : <S>
        %right = stablehlo.divide %means, %sums : <S>
        %minus = stablehlo.negate %right : <S>
        %dexp = stablehlo.add %left, %minus : <S>
        %dscores = stablehlo.multiply %dexp, %exp";
    let text = case.module("%dq, %dk", "<Q>, <K>");
    let text = text.replace("%dscores = stablehlo.multiply %centred, %p", &derived.replace("<S>", "tensor<40x40xf32>"));
    assert!(listing(&text, GPU_TARGET, Listing::Ir).contains("= log"));
    agrees_with_kernels(&text, [3, 3]);
}

#[test]
fn a_window_of_positions_needs_no_search() {
    let window = "%after = stablehlo.compare GE, %back, %near : (<I>, <I>) -> <B>
        %before = stablehlo.compare LT, %back, %far : (<I>, <I>) -> <B>
        %keep = stablehlo.and %after, %before : <B>";
    let window = window.replace("<I>", "tensor<70x150xi32>").replace("<B>", "tensor<70x150xi1>");
    for reach in [(-90, -20), (30, 40)] {
        let text = Case { queries: 70, keys: 150, reach, ..CAUSAL }.gradient();
        let text = text.replace(text.lines().find(|line| line.contains("%keep =")).unwrap(), &window);
        let plan = listing(&text, GPU_TARGET, Listing::Ir);
        assert!(plan.matches("masked within").count() == 3 && !plan.contains("reduce row {"), "{plan}");
        agrees(&text);
    }
}

#[test]
fn two_warpgroups_each_skip_their_own_steps() {
    let text = Case { queries: 130, keys: 130, width: 128, ..CAUSAL }.gradient();
    let schedules = listing(&text, GPU_TARGET, Listing::After(Stage::Schedule));
    assert_eq!(schedules.matches("tile=128x64").count(), 2, "{schedules}");
    agrees(&text);
}

#[test]
fn the_last_step_takes_only_the_columns_that_are_left() {
    for keys in [65, 80, 97, 128] {
        agrees_with_kernels(&Case { queries: keys + 64, keys, reach: (-1000, 1000), ..CAUSAL }.gradient(), [3, 3]);
    }
}

#[test]
fn wide_vectors_take_several_panels() {
    agrees_with_kernels(&Case { queries: 17, keys: 19, width: 72, dtype: "f16", ..CAUSAL }.gradient(), [3, 3]);
}

#[test]
fn a_wholly_masked_row_averages_all_values_in_both_passes() {
    agrees_with_kernels(&Case { queries: 20, keys: 140, reach: (3, 9), ..CAUSAL }.gradient(), [3, 3]);
    agrees_with_kernels(&Case { queries: 20, keys: 70, reach: (3, 9), ..CAUSAL }.forward(), [1, 1]);
}

#[test]
fn few_rows_split_their_columns_of_which_some_are_wholly_masked() {
    for masked_score in ["-1.0e30", "0xFF800000"] {
        let case = Case { queries: 3, keys: 260, reach: (-70, 0), masked_score, ..CAUSAL };
        assert!(listing(&case.forward(), GPU_TARGET, Listing::Ir).contains("(i0 < 4, i1 < 3) along (i2 < 65)"));
        agrees(&case.forward());
    }
    agrees(&Case { queries: 3, keys: 256, reach: (1, 9), masked_score: "0xFF800000", ..CAUSAL }.forward());
    agrees_with_kernels(&Case { queries: 16, keys: 256, reach: (-200, -1), ..CAUSAL }.gradient(), [3, 3]);
}

#[test]
fn gradients_are_written_in_their_concatenation() {
    for (dim, joined) in [(0, "120x8"), (1, "40x24")] {
        let ty = format!("tensor<{joined}xbf16>");
        let part = "tensor<40x8xbf16>";
        let join =
            format!("%all = stablehlo.concatenate %dq, %dk, %dv, dim = {dim} : ({part}, {part}, {part}) -> {ty}");
        let text = CAUSAL.module("%all", &ty).replace("return", &format!("{join}\nreturn"));
        let mut options = Options::new(GPU_TARGET);
        options.miniature = true;
        let ir = COMPILER.emit("test.mlir", source(&text), &options, Listing::Ir).unwrap();
        let (_, plan) = ir.split_once("main\n").unwrap();
        let writers =
            plan.lines().filter(|line| line.contains("out0")).map(|line| line.trim().split_once('(').unwrap().0);
        let kernels = writers.map(|name| ir.contains(&format!("{name} = kernel attention_gradient")));
        assert_eq!(Vec::from_iter(kernels), [true; 2], "{ir}");

        let program = import(&text);
        let arguments = arguments(&program);
        let expected = interpret::run(&program.graph, &arguments, &mut no_externals).unwrap();
        assert_close(
            "the emulator",
            &emulate::run(&program, &options, &arguments, &mut no_externals).unwrap(),
            &expected,
        );
    }
}

#[test]
fn amd_fuses_both_passes() {
    let (wide, long) =
        (Case { width: 24, dtype: "f32", ..CAUSAL }, Case { queries: 70, keys: 300, reach: (-200, -60), ..CAUSAL });
    let wholly_masked = Case { queries: 20, keys: 70, reach: (3, 9), dtype: "f16", ..CAUSAL };
    for (text, count) in [(wide.gradient(), 3), (long.forward(), 1), (wholly_masked.gradient(), 3)] {
        for amd in ["gfx942", "gfx90a"] {
            assert_eq!(listing(&text, amd.parse().unwrap(), Listing::Ir).matches("kernel attention").count(), count);
        }
        agrees_with(&text, &HIP, &options_for(&HIP));
    }
}

#[test]
fn every_nvidia_card_fuses_the_types_that_it_multiplies() {
    for (dtype, oldest) in [("f16", 75), ("bf16", 80)] {
        for (machine, ptx) in crate::nvidia::agrees_on_every_card(&Case { dtype, ..CAUSAL }.forward()) {
            assert_eq!(ptx.contains(".entry attention"), matches!(machine, Machine::Nvidia { sm } if sm >= oldest));
        }
    }
}

#[test]
fn nvrtc_compiles_the_statements_for_matrix_units() {
    crate::kernels::compiles_with_nvrtc(&CAUSAL.forward());
}

#[test]
fn a_row_of_minus_infinity_gives_nan() {
    agrees_with_kernels(&Case { reach: (2, 9), masked_score: "0xFF800000", ..CAUSAL }.forward(), [1, 1]);
}

/// Row `r` keeps the columns from `r + 20` to `r + 50`, so no row keeps any before 20 or after 89.
const BAND: Case = Case { queries: 40, keys: 250, reach: (-50, -20), ..CAUSAL };

/// With `poison` in one row of argument `number`, the rows of the output that are not finite: on the CPU, and on a GPU.
fn spoilt_rows(number: usize, position: usize, poison: f64) -> [Vec<usize>; 2] {
    let (text, width) = (BAND.forward(), BAND.width as usize);
    let program = import(&text);
    let mut arguments = arguments(&program);
    let element = |(at, old)| if at / width == position { Scalar::from_f64(DType::BF16, poison) } else { old };
    arguments[number] =
        Literal::from_scalars(arguments[number].ty.clone(), arguments[number].iter().enumerate().map(element));
    let rows = |results: Vec<Literal>| {
        let firsts = results[0].iter().step_by(width).enumerate();
        Vec::from_iter(firsts.filter(|(_, element)| !element.to_f64().is_finite()).map(|(row, _)| row))
    };
    let on = |device| rows(execute(&compile(&text, &options_for(device)), device, &program, &arguments));
    let emulated = rows(emulate::run(&program, &Options::new(GPU_TARGET), &arguments, &mut no_externals).unwrap());
    GPU.iter().for_each(|gpu| assert_eq!(on(gpu), emulated));
    [on(&CPU), emulated]
}

#[test]
fn a_masked_key_never_reaches_the_output() {
    for (position, poison) in [(5, f64::NAN), (95, f64::INFINITY), (240, f64::NAN)] {
        assert_eq!(spoilt_rows(1, position, poison), [[0; 0]; 2]);
    }
    let keeping = Vec::from_iter(5..=35);
    assert_eq!(spoilt_rows(1, 55, f64::NAN), [keeping.clone(), keeping]);
}

#[test]
fn a_masked_value_reaches_only_rows_that_visit_its_tile() {
    let all = Vec::from_iter(0..40);
    for poison in [f64::NAN, f64::INFINITY] {
        assert_eq!(spoilt_rows(2, 240, poison), [[0; 0]; 2]);
    }
    // A GPU rounds its block's range of columns out to whole tiles.
    for position in [5, 95] {
        assert_eq!(spoilt_rows(2, position, f64::NAN), [Vec::new(), all.clone()]);
    }
    // The first row masks this value, and its neighbours keep it.
    assert!(spoilt_rows(2, 51, f64::NAN).iter().all(|rows| rows.contains(&0)));
}

#[test]
fn f32_is_rounded_for_matrix_units_only_where_tf32_is_allowed() {
    let text = Case { keys: 75, width: 40, dtype: "f32", ..CAUSAL }.gradient();
    let mut options = Options::new(GPU_TARGET);
    let kernels = |options: &Options| {
        COMPILER.emit("test.mlir", source(&text), options, Listing::Ir).unwrap().matches("kernel attention").count()
    };
    assert_eq!(kernels(&options), 3);

    let (program, coarse) = (import(&text), |results: Vec<Literal>| Vec::from_iter(results.iter().map(as_bf16)));
    let arguments = arguments(&program);
    let expected = coarse(interpret::run(&program.graph, &arguments, &mut no_externals).unwrap());
    assert_close("TF32", &coarse(emulate::run(&program, &options, &arguments, &mut no_externals).unwrap()), &expected);
    options.tf32 = false;
    assert_eq!(kernels(&options), 0);
}

fn as_bf16(literal: &Literal) -> Literal {
    Literal::from_scalars(
        literal.ty.with_dtype(DType::BF16),
        literal.iter().map(|element| element.convert(DType::BF16)),
    )
}

#[test]
fn f32_keeps_its_digits_on_a_cpu() {
    let text = Case { dtype: "f32", ..CAUSAL }.gradient();
    assert_eq!(listing(&text, Machine::host_cpu(), Listing::Ir).matches("kernel attention").count(), 3);
    agrees(&text);
}

#[test]
fn scores_that_are_needed_anyway_are_computed_once() {
    agrees_with_kernels(&CAUSAL.module("%out, %p", "<Q>, <S>"), [0, 0]);
}
