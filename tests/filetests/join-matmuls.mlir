// after: attention
// The keys and the values are projections of one input, by weights that are converted anyway.
func.func @main(%x: tensor<1024x24xbf16>, %wk: tensor<24x8xf32>, %wv: tensor<24x8xf32>, %q: tensor<256x8xbf16>) -> tensor<256x8xbf16> {
  %half_k = stablehlo.convert %wk : (tensor<24x8xf32>) -> tensor<24x8xbf16>
  %half_v = stablehlo.convert %wv : (tensor<24x8xf32>) -> tensor<24x8xbf16>
  %k = stablehlo.dot %x, %half_k : (tensor<1024x24xbf16>, tensor<24x8xbf16>) -> tensor<1024x8xbf16>
  %v = stablehlo.dot %x, %half_v : (tensor<1024x24xbf16>, tensor<24x8xbf16>) -> tensor<1024x8xbf16>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %scores = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (tensor<256x8xbf16>, tensor<1024x8xbf16>) -> tensor<256x1024xf32>
  %max = stablehlo.reduce(%scores init: %lowest) applies stablehlo.maximum across dimensions = [1] : (tensor<256x1024xf32>, tensor<f32>) -> tensor<256xf32>
  %maxima = stablehlo.broadcast_in_dim %max, dims = [0] : (tensor<256xf32>) -> tensor<256x1024xf32>
  %shifted = stablehlo.subtract %scores, %maxima : tensor<256x1024xf32>
  %exp = stablehlo.exponential %shifted : tensor<256x1024xf32>
  %sum = stablehlo.reduce(%exp init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<256x1024xf32>, tensor<f32>) -> tensor<256xf32>
  %sums = stablehlo.broadcast_in_dim %sum, dims = [0] : (tensor<256xf32>) -> tensor<256x1024xf32>
  %p = stablehlo.divide %exp, %sums : tensor<256x1024xf32>
  %weights = stablehlo.convert %p : (tensor<256x1024xf32>) -> tensor<256x1024xbf16>
  %out = stablehlo.dot %weights, %v : (tensor<256x1024xbf16>, tensor<1024x8xbf16>) -> tensor<256x8xbf16>
  return %out : tensor<256x8xbf16>
}
