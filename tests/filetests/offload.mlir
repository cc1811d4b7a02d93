// The loop stacks its states in the host's memory, slice by slice, and only one of them comes back.
func.func @main(%x: tensor<64xf32>, %wanted: tensor<i32>) -> tensor<1x64xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %count = stablehlo.constant dense<4> : tensor<i32>
  %empty = stablehlo.constant dense<0.0> : tensor<4x64xf32>
  %0:3 = stablehlo.while(%i = %zero, %y = %x, %stack = %empty) : tensor<i32>, tensor<64xf32>, tensor<4x64xf32>
  cond {
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %sent = stablehlo.custom_call @MoveToHost(%y) : (tensor<64xf32>) -> tensor<64xf32>
    %row = stablehlo.reshape %sent : (tensor<64xf32>) -> tensor<1x64xf32>
    %stacked = stablehlo.dynamic_update_slice %stack, %row, %i, %zero
        : (tensor<4x64xf32>, tensor<1x64xf32>, tensor<i32>, tensor<i32>) -> tensor<4x64xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %z = stablehlo.tanh %y : tensor<64xf32>
    stablehlo.return %next, %z, %stacked : tensor<i32>, tensor<64xf32>, tensor<4x64xf32>
  }
  %1 = stablehlo.dynamic_slice %0#2, %wanted, %zero, sizes = [1, 64]
      : (tensor<4x64xf32>, tensor<i32>, tensor<i32>) -> tensor<1x64xf32>
  %2 = stablehlo.custom_call @MoveToDevice(%1) : (tensor<1x64xf32>) -> tensor<1x64xf32>
  return %2 : tensor<1x64xf32>
}
