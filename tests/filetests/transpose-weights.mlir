// A loop's TF32 weights are stored once with K fastest.
func.func @main(%x: tensor<16x32xf32>, %w: tensor<32x32xf32>) -> tensor<16x32xf32> {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %start, %state = %x) : tensor<i32>, tensor<16x32xf32>
  cond {
    %trips = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.dot %state, %w : (tensor<16x32xf32>, tensor<32x32xf32>) -> tensor<16x32xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %next : tensor<i32>, tensor<16x32xf32>
  }
  return %0#1 : tensor<16x32xf32>
}
