# The tuned settings of the band-pass filter, unchanged, for the narrow band.
data:
  graph: 2dgrid
  filter: narrow-band
spectrum:
  k: all
model:
  propagate: logits
  layers: 1
  heads: 1
  width: 16
train:
  lr: 0.02
  beta2: 0.9
  warmup: 100
  epochs: 2000
  patience: 2000
  precision: float32
