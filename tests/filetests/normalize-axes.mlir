// Axes that run on in every access become one.
func.func @main(%x: tensor<5x6x7xf32>) -> tensor<5x6x7xf32> {
  %0 = stablehlo.negate %x : tensor<5x6x7xf32>
  return %0 : tensor<5x6x7xf32>
}
