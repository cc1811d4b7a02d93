// Only the last position's logits are wanted.
func.func @main(%x: tensor<2x16x8xf32>, %w: tensor<8x32xf32>, %bias: tensor<32xf32>) -> tensor<2x1x32xf32> {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [2] x [0] : (tensor<2x16x8xf32>, tensor<8x32xf32>) -> tensor<2x16x32xf32>
  %biases = stablehlo.broadcast_in_dim %bias, dims = [2] : (tensor<32xf32>) -> tensor<2x16x32xf32>
  %logits = stablehlo.add %product, %biases : tensor<2x16x32xf32>
  %last = stablehlo.slice %logits [0:2, 15:16, 0:32] : (tensor<2x16x32xf32>) -> tensor<2x1x32xf32>
  return %last : tensor<2x1x32xf32>
}
