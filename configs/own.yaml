# A start for your own files: python -m specformer.train own data.graph=edges.csv data.nodes=nodes.csv
data:
  split: auto
spectrum:
  k: auto
# The first candidate. The others override these settings.
model:
  propagate: hidden
  norm: layer
  layers: 1
  heads: 2
  width: 64
  polynomial: 3
  p_tran: 0.1
  p_feat: 0.4
  p_prop: 0.2
train:
  lr: 0.003
  weight_decay: 0.0005
  epochs: 1000
  patience: 100
search:
  candidates:
    specformer: {}
    # For informative features, and neighbours that tend to share a class.
    shallow: &shallow
      model.propagate: residual
      model.input_layer: true
      model.convolution: sage
      model.norm: batch
      model.p_tran: 0
      model.p_feat: 0.1
      model.p_prop: 0.5
      train.lr: 0.02
      train.warmup: 5
      train.epochs: 120
    # Only if the classes have other frequencies in validation than in training.
    shifted:
      <<: *shallow
      model.label_shift: true
    # For weak features, where the structure around a node matters.
    structural:
      model.propagate: residual
      model.input_layer: true
      model.degree_inputs: true
      model.layers: 4
      model.width: 32
      model.norm: batch
      model.p_tran: 0
      model.p_feat: 0
      model.p_prop: 0.3
      train.optimiser: adamw
      train.lr: 0.02
      train.weight_decay: 0.2
      train.warmup: 5
      train.epochs: 200
    # For labels that constrain those around them.
    labels:
      model.propagate: residual
      model.input_layer: true
      model.convolution: sage
      model.spectral_layers: 0
      model.label_inputs: 0.8
      model.layers: 8
      model.width: 32
      model.norm: batch
      model.p_feat: 0
      model.p_prop: 0.15
      train.optimiser: adamw
      train.lr: 0.03
      train.weight_decay: 0.2
      train.warmup: 5
      train.epochs: 250
    # For social graphs, where nodes of one class share neighbours.
    neighbours:
      model.propagate: residual
      model.neighbour_inputs: true
      model.spectral_layers: 0
      model.layers: 2
      model.width: 32
      model.norm: batch
      model.p_prop: 0.5
      train.lr: 0.01
      train.weight_decay: 0.001
      train.warmup: 5
      train.epochs: 100
    # For graphs without features.
    propagation:
      model.propagate: residual
      model.eigenvector_inputs: true
      model.degree_inputs: true
      model.input_layer: true
      model.spectral_layers: 0
      model.label_inputs: 0.6
      model.label_propagation: 0.8
      model.norm: batch
      model.p_feat: 0.1
      model.p_prop: 0.4
      train.optimiser: adamw
      train.lr: 0.02
      train.weight_decay: 0.1
      train.warmup: 2
      train.epochs: 50
    # For small graphs, on which the others overfit.
    regularised:
      model.propagate: residual
      model.degree_inputs: true
      model.spectral_layers: 0
      model.layers: 5
      model.norm: batch
      model.p_feat: 0.8
      model.p_prop: 0.4
      train.lr: 0.01
      train.warmup: 5
      train.epochs: 90
