// The interpreter rounds the sum to 1, and random moves of it may cancel. `--verify` must still raise no alarm.
func.func @main(%x: tensor<bf16> {test.range = [0, 0]}, %y: tensor<bf16> {test.range = [-12, -12]})
    -> (tensor<bf16> {test.approximate}) attributes {test.verified} {
  %one = stablehlo.exponential %x : tensor<bf16>
  %tiny = stablehlo.exponential %y : tensor<bf16>
  %sum = stablehlo.add %tiny, %one : tensor<bf16>
  %log = stablehlo.log %sum : tensor<bf16>
  return %log : tensor<bf16>
}
