# Trains the whole encoder with the paper's losses, and with random focus and exposure, small decoders and a schedule.
focus: 0.7
exposure: 0.7
augment: [random]
batch: {global: 16, balance: true}
model: {decoder: small}
optimizer: {kind: adamw, weight_decay: 0.05, warmup_epochs: 1, schedule: cosine, clip: 1}
eval: {anchor: 0.1}
