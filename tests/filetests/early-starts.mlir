// The first launch waits for the program before. The second makes way for the matmul, whose weights are settled.
func.func @main(%x: tensor<8x1024xbf16>, %w: tensor<1024x512xbf16>) -> tensor<8x512xbf16> {
  %0 = stablehlo.negate %x : tensor<8x1024xbf16>
  %1 = stablehlo.optimization_barrier %0 : tensor<8x1024xbf16>
  %2 = stablehlo.abs %1 : tensor<8x1024xbf16>
  %3 = stablehlo.dot %2, %w : (tensor<8x1024xbf16>, tensor<1024x512xbf16>) -> tensor<8x512xbf16>
  return %3 : tensor<8x512xbf16>
}
