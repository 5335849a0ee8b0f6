# Every experiment of the paper's tables, on Slurm. Each training's spectrum follows from its config.
cluster:
  kind: slurm
  workers: 8
  cores: 4
trainings:
  - {config: filters/low-pass}
  - {config: filters/high-pass}
  - {config: filters/band-pass}
  - {config: filters/band-rejection}
  - {config: filters/comb}
  - {config: chameleon, seeds: 10}
  - {config: squirrel, seeds: 10}
  - {config: actor, seeds: 10}
  - {config: penn94, seeds: 10}
  - {config: cora, seeds: 10}
  - {config: citeseer, seeds: 10}
  - {config: photo, seeds: 10}
  - {config: arxiv, seeds: 10}
  - {config: zinc, seeds: 4}
  - {config: molhiv, seeds: 10}
  - {config: molpcba, seeds: 4}
