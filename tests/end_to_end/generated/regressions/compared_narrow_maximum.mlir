// NVIDIA's assembler took `max(x, 0) == 0` from the wrong half of a paired 16-bit instruction.
func.func @main(
    %v5: tensor<3x4x1x4xi8> {test.seed = 5, test.range = [-9, 9]}
) -> (tensor<3x4x1x4xi8>) attributes {} {
  %v6 = "stablehlo.constant"() {value = dense<0> : tensor<i8>} : () -> (tensor<i8>)
  %v7 = "stablehlo.broadcast_in_dim"(%v6) {broadcast_dimensions = array<i64>} : (tensor<i8>) -> (tensor<3x4x1x4xi8>)
  %v8 = "stablehlo.maximum"(%v5, %v7) : (tensor<3x4x1x4xi8>, tensor<3x4x1x4xi8>) -> (tensor<3x4x1x4xi8>)
  %v9 = "stablehlo.minimum"(%v8, %v8) : (tensor<3x4x1x4xi8>, tensor<3x4x1x4xi8>) -> (tensor<3x4x1x4xi8>)
  %v10 = "stablehlo.divide"(%v9, %v9) : (tensor<3x4x1x4xi8>, tensor<3x4x1x4xi8>) -> (tensor<3x4x1x4xi8>)
  return %v10 : tensor<3x4x1x4xi8>
}
