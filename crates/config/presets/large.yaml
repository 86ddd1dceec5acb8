# `finetune` for 8 to 64 GPUs. The rate is the paper's, scaled by the square root of the batch and then halved.
focus: 0.7
exposure: 0.7
augment: [random]
batch: {global: 2048, micro: 32, balance: true}
model: {decoder: small}
optimizer: {kind: adamw, rate: 0.0004, weight_decay: 0.05, warmup_epochs: 2, schedule: cosine, clip: 1}
eval: {anchor: 0.1}
