// A lone product joins its sum. A difference of two products is left, so that equal ones cancel.
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = stablehlo.multiply %a, %b : tensor<4xf32>
  %1 = stablehlo.add %0, %b : tensor<4xf32>
  %2 = stablehlo.multiply %a, %a : tensor<4xf32>
  %3 = stablehlo.multiply %b, %b : tensor<4xf32>
  %4 = stablehlo.subtract %2, %3 : tensor<4xf32>
  return %1, %4 : tensor<4xf32>, tensor<4xf32>
}
