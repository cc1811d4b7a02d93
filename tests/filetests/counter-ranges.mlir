// The counter is never negative, so it is not wrapped around. Only some iterations are past the fourth.
func.func @main(%x: tensor<8xi32>) -> tensor<8xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %four = stablehlo.constant dense<4> : tensor<i32>
  %length = stablehlo.constant dense<8> : tensor<i32>
  %end:2 = stablehlo.while(%i = %zero, %array = %x) : tensor<i32>, tensor<8xi32>
  cond {
    %more = stablehlo.compare LT, %i, %length : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %negative = stablehlo.compare LT, %i, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %wrapped = stablehlo.add %i, %length : tensor<i32>
    %index = stablehlo.select %negative, %wrapped, %i : tensor<i1>, tensor<i32>
    %late = stablehlo.compare GE, %index, %four : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %flag = stablehlo.convert %late : (tensor<i1>) -> tensor<i32>
    %element = stablehlo.reshape %flag : (tensor<i32>) -> tensor<1xi32>
    %updated = stablehlo.dynamic_update_slice %array, %element, %index : (tensor<8xi32>, tensor<1xi32>, tensor<i32>) -> tensor<8xi32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %updated : tensor<i32>, tensor<8xi32>
  }
  return %end#1 : tensor<8xi32>
}
