# A small convolutional model for phones, taught by the run or export that `distill.from` names.
focus: 0.7
exposure: 0.7
augment: [random]
batch: {global: 16, balance: true}
model: {encoder: mobilenetv4_s, blocks: 10, decoder: small}
loss: {triplet: 0, pixel: 0, distill: 1}
optimizer: {kind: adamw, rate: 0.001, weight_decay: 0.05, warmup_epochs: 0.3, schedule: cosine, clip: 1}
eval: {anchor: 0.2}
