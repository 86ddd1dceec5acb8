# Full CelebA-Spoof on 8 nodes of 8 GPUs. Replace the words in capitals.
image:
  repository: REGISTRY/cluemap
imagePullSecrets: [{name: registry-login}]
storage:
  secret: storage-keys

prepare:
  source: /raw/CelebA_Spoof
  raw: {persistentVolumeClaim: {claimName: downloads, readOnly: true}}
  parts: 16
  args: [--detector, s3://BUCKET/weights/face_detection_yunet_2023mar.onnx]

job:
  preset: large
  data: s3://BUCKET/data/celeba-spoof
  out: s3://BUCKET/runs/celeba-spoof-64
  model: {weights: s3://BUCKET/weights/model.safetensors}

trainers:
  pods: 8
  # A pod for each node, since GPUs of different pods cannot use NVLink.
  gpus: 8
  resources:
    # The disk holds the cache, of job.cache.gib.
    requests: {cpu: 64, memory: 192Gi, ephemeral-storage: 60Gi}
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  # A job that trains its whole encoder sums up to 1 GB of gradients a step, and needs RDMA.
  # The name is that of your cluster's device plugin.
  rdma: {rdma/hca_shared_devices_a: 1}

nccl:
  NCCL_SOCKET_IFNAME: eth0

preflight:
  args: [--min-gbit, "50"]
