// Each launch does two steps of a large stencil.
func.func @main(%x: tensor<33554432xf32>) -> tensor<33554432xf32> {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %start, %state = %x) : tensor<i32>, tensor<33554432xf32>
  cond {
    %trips = stablehlo.constant dense<4> : tensor<i32>
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %left = stablehlo.pad %state, %zero, low = [1], high = [-1], interior = [0] : (tensor<33554432xf32>, tensor<f32>) -> tensor<33554432xf32>
    %next = stablehlo.add %state, %left : tensor<33554432xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %next : tensor<i32>, tensor<33554432xf32>
  }
  return %0#1 : tensor<33554432xf32>
}
