# The paper's settings for learning the high-pass filter, with a model for each of 50 images.
data:
  graph: 2dgrid
  filter: high-pass
spectrum:
  k: all
model:
  propagate: logits
  layers: 1
  heads: 1
  width: 16
train:
  lr: 0.01
  epochs: 2000
  patience: 2000
  precision: float32
