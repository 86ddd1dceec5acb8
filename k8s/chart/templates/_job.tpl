{{/*
Every Job of the chart but the watchdog. It takes a dict:
  root, component
  place      the group of values that places and sizes the pods
  pods       makes it an Indexed Job
  settings   YAML with the container's `args`, and optionally `env`, `container`, `volumes` and `volumeMounts`
  once       no pod is retried, and none is ended because another failed
  separate   when one pod fails for good, the others still finish
  watched    the watchdog decides when it has failed
*/}}
{{- define "cluemap.job" -}}
{{- include "cluemap.override" (list (include "cluemap.plainJob" .) .place.overrides) }}
{{- end }}

{{- define "cluemap.plainJob" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $place := .place }}
{{- $settings := fromYaml .settings }}
{{- with $settings.Error }}{{ fail . }}{{ end }}
{{- $hasDevices := hasKey $place "gpus" }}
{{- $name := include "cluemap.name" (list $root .component) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels:
    {{- include "cluemap.labels" $root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
    {{- with $place.queue }}
    kueue.x-k8s.io/queue-name: {{ quote . }}
    {{- end }}
spec:
  {{- with .pods }}
  completionMode: Indexed
  completions: {{ . }}
  parallelism: {{ . }}
  {{- end }}
  {{- include "cluemap.failures" . | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "cluemap.labels" $root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
        cluemap/launch: {{ include "cluemap.launch" $root | quote }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- $default := dict "kubectl.kubernetes.io/default-container" "cluemap" }}
        {{- merge (dict) ($place.podAnnotations | default dict) $values.podAnnotations $default | toYaml | nindent 8 }}
    spec:
      {{- include "cluemap.pod" (list $root $place) | nindent 6 }}
      serviceAccountName: {{ include "cluemap.account" $root | quote }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ $values.trainers.graceSeconds }}
      containers:
        - name: cluemap
          {{- include "cluemap.container" $root | nindent 10 }}
          command: [cluemap]
          args: {{- toYaml $settings.args | nindent 12 }}
          {{- with $settings.container }}
          {{- toYaml . | nindent 10 }}
          {{- end }}
          {{- with $values.storage.secret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          env:
            {{- $variables := dict "CLUEMAP_LOG_FORMAT" $values.logFormat "HOME" "/tmp" "XDG_CACHE_HOME" "/cache" }}
            {{- range $key, $value := mergeOverwrite $variables (ternary $values.nccl dict $hasDevices) $values.env }}
            - {name: {{ quote $key }}, value: {{ include "cluemap.text" $value }}}
            {{- end }}
            {{- with $settings.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            {{- $devices := merge (dict) ($place.rdma | default dict) }}
            {{- with $place.gpus }}{{ $_ := set $devices $place.gpuResource . }}{{ end }}
            {{- mergeOverwrite (deepCopy $place.resources) (dict "limits" $devices) | toYaml | nindent 12 }}
          volumeMounts:
            - {name: job, mountPath: /job, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /cache}
            {{- if $hasDevices }}
            - {name: shm, mountPath: /dev/shm}
            {{- end }}
            {{- with concat ($settings.volumeMounts | default list) $values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: job, configMap: {name: {{ include "cluemap.name" (list $root "job") }}}}
        - {name: tmp, emptyDir: {}}
        - {{ merge (dict "name" "cache") ($place.cache | default (dict "emptyDir" dict)) | toJson }}
        {{- if $hasDevices }}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ $place.sharedMemory }}}}
        {{- end }}
        {{- with concat ($settings.volumes | default list) $values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}

{{/* Which pods of a Job are replaced, and when the Job fails. Takes the dict of `cluemap.job`. */}}
{{- define "cluemap.failures" -}}
{{- /* The pause before a replacement doubles with each failure, ignored ones too. This counts them for each pod. */}}
{{- $limit := .pods | empty | ternary "backoffLimit" "backoffLimitPerIndex" }}
{{- if .once }}
{{ $limit }}: 0
{{- else if .watched }}
{{- /* A pod on a lost node stays Terminating. Only a Job without a podFailurePolicy replaces such a pod. */}}
podReplacementPolicy: TerminatingOrFailed
{{ $limit }}: 1000000
{{- else }}
{{ $limit }}: {{ .place.backoffLimit }}
{{- if and .pods (not .separate) }}
maxFailedIndexes: 0
{{- end }}
podFailurePolicy:
  rules:
    # The user must change something.
    - action: {{ .separate | empty | ternary "FailJob" "FailIndex" }}
      onExitCodes: {containerName: cluemap, operator: In, values: [2]}
    # Preempted, evicted or drained.
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    # Deleted, and left in good order.
    - action: Ignore
      onExitCodes: {operator: In, values: [143]}
{{- end }}
{{- end }}

{{/* What every pod has. Takes (list ROOT PLACE). */}}
{{- define "cluemap.pod" -}}
{{- $values := (first .).Values -}}
restartPolicy: Never
# As process 1, a command would not get the signals that it has no handler for.
shareProcessNamespace: true
# A Service named like a setting, such as aws-endpoint, must not become that variable.
enableServiceLinks: false
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
securityContext: {{ toJson $values.podSecurityContext }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. */}}
{{- define "cluemap.container" -}}
image: {{ include "cluemap.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Starting includes reading the data's index and fetching weights. */}}
{{- define "cluemap.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics-0}
  periodSeconds: 2
  failureThreshold: 600
readinessProbe:
  httpGet: {path: /readyz, port: metrics-0}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 10
livenessProbe:
  httpGet: {path: /healthz, port: metrics-0}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}
