# `recommended` for 8 to 64 GPUs.
focus: 0.7
exposure: 0.7
augment: [random]
batch: {global: 2048, micro: 32, balance: true, by_domain: true}
model: {encoder: dinov2_s_reg, blocks: 6, freeze: 1, drop_path: 0, decoder: small}
loss: {triplet: 0}
optimizer: {kind: adamw, rate: 0.003, weight_decay: 0.05, warmup_epochs: 2, schedule: cosine, clip: 1}
eval: {anchor: 0.2}
