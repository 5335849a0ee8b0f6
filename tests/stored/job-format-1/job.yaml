cluster:
  device: cpu
  workers: 1
out: out
trainings:
- config: demo
  overrides:
    model.width: 8
    spectrum.k: 20
    train.epochs: 3
  seeds: 2
