# Trains only the heads, on the first half of a frozen DINOv2. docs/recommended.md has its results.
focus: 0.7
exposure: 0.7
augment: [random]
batch: {global: 16, balance: true, by_domain: true}
model: {encoder: dinov2_s_reg, blocks: 6, freeze: 1, drop_path: 0, decoder: small}
loss: {triplet: 0}
optimizer: {kind: adamw, rate: 0.001, weight_decay: 0.05, warmup_epochs: 0.3, schedule: cosine, clip: 1}
eval: {anchor: 0.2}
