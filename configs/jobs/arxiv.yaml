# The paper's ogbn-arxiv experiment on Slurm. For this machine: python -m jobs.run jobs/arxiv cluster.kind=local
cluster:
  kind: slurm
  workers: 4
  cores: 8
  # device: cuda
  # queue: gpu
  # account: my-project
  # setup: [module load cuda]
spectra:
  - graph: ogbn-arxiv
    k: 5000
trainings:
  - config: arxiv
    seeds: 10
