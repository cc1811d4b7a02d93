// The barrier's user reads the buffer of its operand.
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<8xf32>
  %1 = stablehlo.optimization_barrier %0 : tensor<8xf32>
  %2 = stablehlo.subtract %1, %x : tensor<8xf32>
  return %2 : tensor<8xf32>
}
