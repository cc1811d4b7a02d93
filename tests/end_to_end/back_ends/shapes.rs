//! Sizes that fill no vector, strip or tile, and rows that take several strips.

use xlac_compiler::{Language, Listing, Machine, Options, emulate};
use xlac_ir::interpret;

use super::{HIP, agrees_on_other_vendors};
use crate::support::{arguments, assert_close, import, listing, no_externals, options_for};

/// A module of `body`, which gives `%out`. A type `<3x5xf32>` is a tensor, and `%zero` is an f32.
fn module(parameters: &str, result: &str, body: &str) -> String {
    let zero = "%zero = stablehlo.constant dense<0.0> : <f32>";
    let text = format!("func.func @main({parameters}) -> {result} {{\n{zero}\n{body}\nreturn %out : {result}\n}}");
    text.replace(" <", " tensor<").replace("(<", "(tensor<")
}

#[test]
fn element_wise_with_broadcasts() {
    let body = "%wide = stablehlo.convert %x : (<3x4133xbf16>) -> <3x4133xf32>
        %rows = stablehlo.broadcast_in_dim %row, dims = [1] : (<4133xf32>) -> <3x4133xf32>
        %columns = stablehlo.broadcast_in_dim %column, dims = [0] : (<3xf32>) -> <3x4133xf32>
        %sum = stablehlo.add %wide, %rows : <3x4133xf32>
        %tanh = stablehlo.tanh %sum : <3x4133xf32>
        %sine = stablehlo.sine %y : <3x4133xf32>
        %logistic = stablehlo.logistic %sine : <3x4133xf32>
        %less = stablehlo.subtract %columns, %logistic : <3x4133xf32>
        %out = stablehlo.select %flag, %tanh, %less : <3x4133xi1>, <3x4133xf32>";
    let parameters = "%x: <3x4133xbf16>, %y: <3x4133xf32>, %row: <4133xf32>, %column: <3xf32>, %flag: <3x4133xi1>";
    agrees_on_other_vendors(&module(parameters, "<3x4133xf32>", body));
}

#[test]
fn transpose() {
    let body = "%out = stablehlo.transpose %x, dims = [2, 0, 1] : (<3x37x71xf16>) -> <71x3x37xf16>";
    agrees_on_other_vendors(&module("%x: <3x37x71xf16>", "<71x3x37xf16>", body));
}

#[test]
fn reductions() {
    for (shape, dims, result, op, call) in [
        ("3x4133", "1", "3x", "add", " ReduceSum("),
        ("45x301", "0", "301x", "maximum", " Max("),
        ("5x7x131", "0, 2", "7x", "add", " ReduceSum("),
        ("9001", "0", "", "minimum", " ReduceMin("),
    ] {
        let (shape, result) = (format!("<{shape}xf32>"), format!("<{result}f32>"));
        let body = format!(
            "%out = stablehlo.reduce(%x init: %zero) applies stablehlo.{op} across dimensions = [{dims}]
                : ({shape}, <f32>) -> {result}"
        );
        let text = module(&format!("%x: {shape}"), &result, &body);
        agrees_on_other_vendors(&text);
        assert!(listing(&text, Machine::Ascend, Listing::Code(Language::Ascend)).contains(call), "{shape}");
    }
}

/// `body` works on `%x`, a `<X>`, whose rows reduce to an `<R>`.
fn along_rows(body: &str) {
    for (rows, length) in [(43, 77), (3, 4201)] {
        let text = module("%x: <X>", "<X>", body).replace("<R>", &format!("<{rows}xf32>"));
        agrees_on_other_vendors(&text.replace("<X>", &format!("<{rows}x{length}xf32>")));
    }
}

#[test]
fn softmax() {
    along_rows(
        "%max = stablehlo.reduce(%x init: %zero) applies stablehlo.maximum across dimensions = [1] : (<X>, <f32>) -> <R>
        %maxima = stablehlo.broadcast_in_dim %max, dims = [0] : (<R>) -> <X>
        %shifted = stablehlo.subtract %x, %maxima : <X>
        %exp = stablehlo.exponential %shifted : <X>
        %sum = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [1] : (<X>, <f32>) -> <R>
        %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (<R>) -> <X>
        %out = stablehlo.divide %exp, %sums : <X>",
    );
}

#[test]
fn layer_norm() {
    along_rows(
        "%share = stablehlo.constant dense<0.001> : <R>
        %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (<X>, <f32>) -> <R>
        %mean = stablehlo.multiply %sum, %share : <R>
        %means = stablehlo.broadcast_in_dim %mean, dims = [0] : (<R>) -> <X>
        %centred = stablehlo.subtract %x, %means : <X>
        %square = stablehlo.multiply %centred, %centred : <X>
        %all = stablehlo.reduce(%square init: %zero) applies stablehlo.add across dimensions = [1] : (<X>, <f32>) -> <R>
        %variance = stablehlo.multiply %all, %share : <R>
        %scale = stablehlo.rsqrt %variance : <R>
        %scales = stablehlo.broadcast_in_dim %scale, dims = [0] : (<R>) -> <X>
        %out = stablehlo.multiply %centred, %scales : <X>",
    );
}

#[test]
fn gather_and_scatter() {
    let body = r#"%rows = "stablehlo.gather"(%table, %at) {slice_sizes = array<i64: 1, 67>, dimension_numbers =
            #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
            index_vector_dim = 1>} : (<11x67xf32>, <53x1xi32>) -> <53x67xf32>
        %out = "stablehlo.scatter"(%table, %to, %rows) ({
        ^bb0(%a: <f32>, %b: <f32>):
            %sum = stablehlo.add %a, %b : <f32>
            stablehlo.return %sum : <f32>
        }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0],
            scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
            : (<11x67xf32>, <53x1xi32>, <53x67xf32>) -> <11x67xf32>"#;
    agrees_on_other_vendors(&module("%table: <11x67xf32>, %at: <53x1xi32>, %to: <53x1xi32>", "<11x67xf32>", body));
}

#[test]
fn matrix_products() {
    for (left, right, dimensions, result) in [
        ("<131x19xf32>", "<19x67xf32>", "contracting_dims = [1] x [0]", "<131x67xf32>"),
        ("<35x21xbf16>", "<133x35xbf16>", "contracting_dims = [0] x [1]", "<21x133xbf16>"),
        ("<3x17x33xf16>", "<33x3x18xf16>", "batching_dims = [0] x [1], contracting_dims = [2] x [0]", "<3x17x18xf16>"),
        ("<5x23x7xf32>", "<7x5x19xf32>", "contracting_dims = [0, 2] x [1, 0]", "<23x19xf32>"),
    ] {
        let body = format!("%out = stablehlo.dot_general %a, %b, {dimensions} : ({left}, {right}) -> {result}");
        let text = module(&format!("%a: {left}, %b: {right}"), result, &body);
        agrees_on_other_vendors(&text);
        let amd = options_for(&HIP).machine;
        assert!(listing(&text, amd, Listing::Code(Language::Hip)).contains("__builtin_amdgcn_mfma"));
        assert!(listing(&text, Machine::Ascend, Listing::Code(Language::Ascend)).contains("IterateAll"));

        // Unlike the model of HIP, the emulator finds races and accesses that are out of bounds.
        let program = import(&text);
        let arguments = arguments(&program);
        let emulated = emulate::run(&program, &Options::new(amd), &arguments, &mut no_externals).unwrap();
        assert_close("emulated", &emulated, &interpret::run(&program.graph, &arguments, &mut no_externals).unwrap());
    }
}
