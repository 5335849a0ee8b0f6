# The paper's Penn94 experiment on Slurm. For this machine: python -m jobs.run jobs/penn94 cluster.kind=local
cluster:
  kind: slurm
  workers: 4
  cores: 4
spectra:
  - graph: Penn94
    k: 3000
    k_top: 3000
trainings:
  - config: penn94
    seeds: 10
