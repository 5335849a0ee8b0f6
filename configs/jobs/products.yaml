# ogbn-products on Slurm. For this machine: python -m jobs.run jobs/products cluster.kind=local cluster.workers=1
cluster:
  kind: slurm
  workers: 3
  cores: 8
  memory: 16GB
  # device: cuda
  # queue: gpu
  # account: my-project
  # setup: [module load cuda]
spectra:
  - graph: ogbn-products
    k: 500
trainings:
  - config: products
    seeds: 3
