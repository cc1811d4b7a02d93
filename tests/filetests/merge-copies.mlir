// Short copies share a kernel, and a long one stays.
func.func @main(%a: tensor<3xf32>, %b: tensor<i1>, %c: tensor<9000000xf32>) -> (tensor<3xf32>, tensor<i1>, tensor<9000000xf32>) {
  return %a, %b, %c : tensor<3xf32>, tensor<i1>, tensor<9000000xf32>
}
