# What this release does now: prepare, preflight, train, eval, export or study.
task: train
# A Job that has ended stays ended. Raise this to run the same task again; a run resumes.
attempt: 1

image:
  # Where you pushed the image of k8s/Dockerfile. Required.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry-login}].
imagePullSecrets: []

# A job file. `data` and `out` are required, as storage URLs or as paths under a volume that all pods share.
# The chart sets cluster.trainers and metrics.address.
job:
  cluster:
    # Long enough for a coordinator's pod to be scheduled again and to pull its image.
    lease_seconds: 900

storage:
  # A Secret whose keys become environment variables of every pod, such as AWS_ACCESS_KEY_ID.
  secret: ""
serviceAccount:
  # An existing account that is bound to a cloud identity. Empty makes one with these annotations.
  name: ""
  annotations: {}

# Environment variables of every pod, such as AWS_REGION or AWS_ENDPOINT_URL.
env: {}
# Environment variables of the trainers, such as NCCL_SOCKET_IFNAME or NCCL_IB_HCA.
nccl:
  NCCL_DEBUG: WARN
# json or text.
logFormat: json
# Further volumes of every pod, such as a shared file system for `data` and `out`.
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

token:
  # A Secret with the key `token`, of at least 16 characters. Empty generates one, and keeps it through upgrades.
  secret: ""
tls:
  # Makes a certificate for the coordinator, and keeps it through upgrades.
  enabled: true
  # Your own Secret in its place, with tls.crt, tls.key and ca.crt, for the name RELEASE-coordinator.
  secret: ""

coordinator:
  resources:
    requests: {cpu: 500m, memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Failures borne per pod, besides preemptions and deletions.
  backoffLimit: 6
  # Any other field of this role's Job, of its pod template or of its container, as Kubernetes spells it.
  # Maps are merged into the chart's, lists are added to the chart's, and other values replace the chart's.
  #   job: {metadata: {labels: {team: vision}}, spec: {ttlSecondsAfterFinished: 86400}}
  #   pod: {spec: {priorityClassName: high}}
  #   container: {securityContext: {readOnlyRootFilesystem: false}}
  overrides: {}

# preflight, eval, export and study run on such pods too.
trainers:
  pods: 1
  # Per pod, with a process each. 0 trains on the CPU, with one process per pod.
  # Give a pod all of its node's GPUs: those of different pods cannot use NVLink, even on one node.
  gpus: 1
  gpuResource: nvidia.com/gpu
  # RDMA devices per pod, by their device plugin's name, such as {rdma/hca_shared_devices_a: 1}.
  rdma: {}
  resources:
    requests: {cpu: 4, memory: 16Gi}
  sharedMemory: 8Gi
  # The volume of the data cache; see job.cache.gib. Null means an emptyDir.
  cache: null
  # The last trainer to leave uploads a checkpoint in this time.
  graceSeconds: 300
  backoffLimit: 6
  # Such as the networks of a secondary interface.
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # A Kueue LocalQueue.
  queue: ""
  # As coordinator.overrides.
  overrides: {}

prepare:
  # The download: a storage URL, or a path under /raw.
  source: ""
  # The volume to mount at /raw, such as {persistentVolumeClaim: {claimName: downloads}}.
  raw: null
  # Empty means job.data.
  out: ""
  parts: 1
  # Further arguments of `cluemap prepare`.
  args: []
  resources:
    requests: {cpu: 4, memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  backoffLimit: 6
  # As coordinator.overrides.
  overrides: {}

preflight:
  # Further arguments of `cluemap preflight`, such as [--min-gbit, "100"].
  args: []

eval:
  # Further arguments of `cluemap eval`, such as [--data, s3://bucket/other].
  args: []

export:
  # Where the model goes. Empty means the folder `export` in job.out.
  out: ""
  # Further arguments of `cluemap export`, such as [--bpcer, "0.01"].
  args: []

study:
  # They share out the study's runs. Each trains one at a time, on all of its GPUs.
  pods: 1
  # The text of a study file: pass --set-file study.file=FILE. The settings of `job` override its own, and job.out holds its runs.
  file: ""
  # Further arguments of `cluemap study`.
  args: []

# Ends a run's two Jobs when one has failed, and so lets them replace the pods of a lost node.
# It may read and patch those two, and list the namespace's pods. It is placed like the coordinator.
watchdog:
  enabled: true
  # As coordinator.overrides.
  overrides: {}

networkPolicy:
  enabled: true
  # Who may read the metrics ports. The default is every pod of the cluster.
  metricsFrom:
    - namespaceSelector: {}

monitoring:
  # These two need the Prometheus operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Those that your Prometheus selects by, such as {release: kube-prometheus-stack}.
  labels: {}
