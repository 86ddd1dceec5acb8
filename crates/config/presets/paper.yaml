# The published method. Every other preset and every job starts from these settings.
preset: paper
data: []
protocol: null
out: null
seed: 0
epochs: 30
max_steps: null
precision: auto
device: auto
init_from: null
spares: 0
focus: 0
exposure: 0
colour: 0
quality: 0
simulated_attacks: 0
augment: [base, erase, crop, random, dfdc]
batch: {global: 32, micro: 8, pass: null, balance: false, by_domain: false}
domain: {by: null, holdout: null, triplets: false}
distill: {from: null}
model:
  encoder: swin_t
  weights: hub
  size: null
  blocks: null
  freeze: 0
  lora: 0
  decoder: paper
  routing: both
  drop_path: 0.1
  dropout: 0.2
loss: {ce: 1, focal: 0, triplet: 1, pixel: 1, margin: 0.5, triplet_on: auto, focal_alpha: 0.75, focal_gamma: 2}
optimizer:
  kind: adam
  rate: 0.0001
  layer_decay: null
  weight_decay: 0.0005
  warmup_epochs: 0
  schedule: constant
  clip: null
  average: null
  exchange: fp32
eval: {bpcer: null, apcer: null, anchor: null, patience: null}
checkpoint: {seconds: 600, steps: null, keep: 2}
cache: {dir: null, gib: 50}
cluster:
  trainers: 1
  shrink: true
  heartbeat_seconds: 10
  lease_seconds: 120
  collective_seconds: 300
  storage_seconds: 600
metrics: {address: null}
