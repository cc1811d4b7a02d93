// In a loop, a cheap branch becomes selects.
func.func @main(%x: tensor<200xf32>, %trips: tensor<i32>) -> tensor<200xf32> {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %start, %state = %x) : tensor<i32>, tensor<200xf32>
  cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = "stablehlo.case"(%i) ({
      stablehlo.return %state : tensor<200xf32>
    }, {
      %negated = stablehlo.negate %state : tensor<200xf32>
      stablehlo.return %negated : tensor<200xf32>
    }, {
      %reversed = stablehlo.reverse %state, dims = [0] : tensor<200xf32>
      stablehlo.return %reversed : tensor<200xf32>
    }) : (tensor<i32>) -> tensor<200xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %next : tensor<i32>, tensor<200xf32>
  }
  return %0#1 : tensor<200xf32>
}
