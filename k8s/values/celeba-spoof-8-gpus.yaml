# Full CelebA-Spoof on one node of 8 GPUs. Replace the words in capitals.
image:
  repository: REGISTRY/cluemap
imagePullSecrets: [{name: registry-login}]
storage:
  secret: storage-keys

prepare:
  source: /raw/CelebA_Spoof
  raw: {persistentVolumeClaim: {claimName: downloads, readOnly: true}}
  parts: 8
  args: [--detector, s3://BUCKET/weights/face_detection_yunet_2023mar.onnx]

job:
  preset: large
  data: s3://BUCKET/data/celeba-spoof
  out: s3://BUCKET/runs/celeba-spoof-8
  model: {weights: s3://BUCKET/weights/model.safetensors}

trainers:
  pods: 1
  # One pod with all 8, since GPUs of different pods cannot use NVLink.
  gpus: 8
  resources:
    # The disk holds the cache, of job.cache.gib.
    requests: {cpu: 64, memory: 192Gi, ephemeral-storage: 60Gi}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
