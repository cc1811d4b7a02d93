//! Random programs with dynamic sizes. Each is compiled once for ranges, and compared at several sizes with what the
//! interpreter makes of its static specialisation.
//!
//! Every step takes a matrix `$x` of any size to another, `$y`. Integers wrap, so results are exact.

use xlac_frontend::Argument;

use super::random::Random;
use crate::dynamic::Ranged;

const PRELUDE: &str = r#"
!m = tensor<?x?xi32>
!v = tensor<?xi32>
!s = tensor<i32>
!p = tensor<2xi32>
func.func private @pair(%a: !s, %b: !s) -> !p {
  %0 = stablehlo.reshape %a : (!s) -> tensor<1xi32>
  %1 = stablehlo.reshape %b : (!s) -> tensor<1xi32>
  %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> !p
  return %2 : !p
}"#;

/// Before each step: the rows `$r` and columns `$c` of `$x`, its shape `$shape`, and small numbers.
const HEAD: &str = "
$r = stablehlo.get_dimension_size $x, dim = 0 : (!m) -> !s
$c = stablehlo.get_dimension_size $x, dim = 1 : (!m) -> !s
$shape = func.call @pair($r, $c) : (!s, !s) -> !p
$k = stablehlo.constant dense<K> : !s
$zero = stablehlo.constant dense<0> : !s
$one = stablehlo.constant dense<1> : !s
$ones = stablehlo.constant dense<1> : !p";

const ADD: &str = "({ ^bb0($u: !s, $w: !s): $t = stablehlo.add $u, $w : !s  stablehlo.return $t : !s })";

/// `A` is an axis and `B` the other, `K` is from 1 to 3, and `%data` is a scalar argument.
const STEPS: &[&str] = &[
    "$i = stablehlo.dynamic_iota $shape, dim = A : (!p) -> !m
     $y = stablehlo.add $x, $i : !m",
    "$y = stablehlo.transpose $x, dims = [1, 0] : (!m) -> !m",
    "$y = stablehlo.reverse $x, dims = [A] : !m",
    "$sum = stablehlo.reduce($x init: $k) applies stablehlo.add across dimensions = [A] : (!m, !s) -> !v
     $wide = stablehlo.dynamic_broadcast_in_dim $sum, $shape, dims = [B] : (!v, !p) -> !m
     $y = stablehlo.subtract $x, $wide : !m",
    "$most = stablehlo.reduce($x init: $k) applies stablehlo.maximum across dimensions = [0, 1] : (!m, !s) -> !s
     $wide = stablehlo.dynamic_broadcast_in_dim $most, $shape, dims = [] : (!s, !p) -> !m
     $y = stablehlo.xor $x, $wide : !m",
    "$y = stablehlo.dot_general $x, $x, contracting_dims = [A] x [A] : (!m, !m) -> !m",
    "$n = stablehlo.negate $x : !m
     $y = stablehlo.concatenate $x, $n, dim = A : (!m, !m) -> !m",
    "$y = stablehlo.pad $x, $k, low = [K, 0], high = [A, B], interior = [B, A] : (!m, !s) -> !m",
    "$low = func.call @pair($c, $zero) : (!s, !s) -> !p
     $high = func.call @pair($one, $r) : (!s, !s) -> !p
     $gaps = stablehlo.constant dense<[A, 0]> : !p
     $y = stablehlo.dynamic_pad $x, $k, $low, $high, $gaps : (!m, !s, !p, !p, !p) -> !m",
    "$other = func.call @pair($c, $r) : (!s, !s) -> !p
     $y = stablehlo.dynamic_reshape $x, $other : (!m, !p) -> !m",
    "$all = stablehlo.multiply $r, $c : !s
     $flat = func.call @pair($all, $one) : (!s, !s) -> !p
     $y = stablehlo.dynamic_reshape $x, $flat : (!m, !p) -> !m",
    "$two = stablehlo.constant dense<2> : !p
     $start = stablehlo.divide $shape, $two : !p
     $strides = stablehlo.constant dense<[1, K]> : !p
     $y = stablehlo.real_dynamic_slice $x, $start, $shape, $strides : (!m, !p, !p, !p) -> !m",
    "$two = stablehlo.constant dense<2> : !p
     $half = stablehlo.divide $shape, $two : !p
     $start = func.call @pair(%data, $k) : (!s, !s) -> !p
     $limit = stablehlo.add $start, $half : !p
     $part = stablehlo.real_dynamic_slice $x, $start, $limit, $ones : (!m, !p, !p, !p) -> !m
     $y = stablehlo.dynamic_update_slice $x, $part, $k, %data : (!m, !m, !s, !s) -> !m",
    r#"$y = "stablehlo.sort"($x) ({ ^bb0($u: !s, $w: !s):
       $t = stablehlo.compare GT, $u, $w : (!s, !s) -> tensor<i1>  stablehlo.return $t : tensor<i1>
     }) {dimension = A : i64} : (!m) -> !m"#,
    r#"$y = "stablehlo.reduce_window"($x, $zero) ADD {window_dimensions = array<i64: K, 2>,
       window_strides = array<i64: 1, K>, padding = dense<[[A, B], [1, A]]> : tensor<2x2xi64>} : (!m, !s) -> !m"#,
    r#"$table = stablehlo.pad $x, $k, low = [1, 1], high = [0, 0], interior = [0, 0] : (!m, !s) -> !m
     $y = "stablehlo.gather"($table, $x) {slice_sizes = array<i64: 1, 1>, dimension_numbers = #stablehlo.gather<
       collapsed_slice_dims = [0, 1], start_index_map = [A], index_vector_dim = 2>} : (!m, !m) -> !m"#,
    r#"$rows = stablehlo.reduce($x init: $zero) applies stablehlo.xor across dimensions = [1] : (!m, !s) -> !v
     $y = "stablehlo.scatter"($x, $rows, $x) ADD {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
       inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (!m, !v, !m) -> !m"#,
    r#"$room = stablehlo.pad $x, $k, low = [0, 0], high = [K, 2], interior = [0, 0] : (!m, !s) -> !m
     $start = func.call @pair(%data, $one) : (!s, !s) -> !p
     $y = "stablehlo.scatter"($room, $start, $x) ADD {scatter_dimension_numbers = #stablehlo.scatter<
       update_window_dims = [0, 1], scatter_dims_to_operand_dims = [0, 1], index_vector_dim = 0>} : (!m, !p, !m) -> !m"#,
    "$count, $y = stablehlo.while($i = $zero, $state = $x) : !s, !m cond {
       $few = stablehlo.minimum $r, $k : !s
       $more = stablehlo.compare LT, $i, $few : (!s, !s) -> tensor<i1>
       stablehlo.return $more : tensor<i1>
     } do {
       $back = stablehlo.reverse $state, dims = [A] : !m
       $next = stablehlo.subtract $back, $x : !m
       $j = stablehlo.add $i, $one : !s
       stablehlo.return $j, $next : !s, !m
     }",
    r#"$y = "stablehlo.case"(%data) ({ stablehlo.return $x : !m }, {
       $back = stablehlo.reverse $x, dims = [A] : !m
       stablehlo.return $back : !m
     }) : (!s) -> !m"#,
];

pub fn check(seed: u64) {
    let mut random = Random(seed);
    let mut text = format!("{PRELUDE}\nfunc.func @main(%y0: !m, %data: !s) -> !m {{");
    let steps = random.between(1, 4);
    for step in 1..=steps {
        let (axis, body) = (random.between(0, 1), random.choose(STEPS));
        let lines = format!("{HEAD}\n{body}").replace("ADD", ADD).replace("$x", &format!("%y{}", step - 1));
        let lines = lines.replace("$y", &format!("%y{step}")).replace('$', &format!("%s{step}_"));
        let numbers = [('A', axis), ('B', 1 - axis), ('K', random.between(1, 3))];
        text += &numbers.iter().fold(lines, |lines, (letter, number)| lines.replace(*letter, &number.to_string()));
    }
    text += &format!("\nreturn %y{steps} : !m\n}}");
    let bounds = [random.between(2, 6), random.between(2, 9)];
    println!("dynamic seed {seed}, up to {bounds:?}");
    let ranges = vec![Argument::Ranges(bounds.map(|bound| (0, bound)).into(), None), Argument::Declared];
    let ranged = Ranged::new(&text, ranges).unwrap_or_else(|errors| panic!("{text}\n{errors}"));
    let between = bounds.map(|bound| random.between(1, bound));
    for shape in [[0, between[1]], [between[0], 0], [1, 1], [1, bounds[1]], between, [bounds[0] - 1, 2], bounds] {
        let outcome = ranged.compare(&[Argument::Shape(shape.into(), None), Argument::Declared]);
        outcome.unwrap_or_else(|why| panic!("{text}\nat {shape:?}: {why}"));
    }
}
