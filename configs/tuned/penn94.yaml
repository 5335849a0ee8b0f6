# The settings of cornell5. They have not been tuned or scored on the real Penn94.
data:
  graph: Penn94
  split: given
spectrum:
  k: 500
model:
  propagate: residual
  norm: batch
  p_feat: 0.4
  p_prop: 0.5
  neighbour_inputs: true
  layers: 2
  width: 32
train:
  lr: 0.01
  weight_decay: 0.001
  epochs: 100
  patience: 100
  warmup: 5
