// Each iteration adds a row from the host's memory, and so can fetch the next meanwhile.
func.func @main(%rows: tensor<4x64xf32> {mhlo.memory_kind = "pinned_host"}, %x: tensor<1x64xf32>) -> tensor<1x64xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %count = stablehlo.constant dense<4> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %sum = %x) : tensor<i32>, tensor<1x64xf32>
  cond {
    %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %row = stablehlo.dynamic_slice %rows, %i, %zero, sizes = [1, 64]
        : (tensor<4x64xf32>, tensor<i32>, tensor<i32>) -> tensor<1x64xf32>
    %fetched = stablehlo.custom_call @MoveToDevice(%row) : (tensor<1x64xf32>) -> tensor<1x64xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %more = stablehlo.add %sum, %fetched : tensor<1x64xf32>
    stablehlo.return %next, %more : tensor<i32>, tensor<1x64xf32>
  }
  return %0#1 : tensor<1x64xf32>
}
