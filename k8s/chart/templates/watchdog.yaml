{{- define "cluemap.watchdog" -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "cluemap.name" (list . "watchdog") }}
  labels:
    {{- include "cluemap.labels" . | nindent 4 }}
    app.kubernetes.io/component: watchdog
spec:
  # The run needs it to the end, and each preemption of its pod counts.
  backoffLimit: 1000000
  template:
    metadata:
      labels:
        {{- include "cluemap.labels" . | nindent 8 }}
        app.kubernetes.io/component: watchdog
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "cluemap.pod" (list . .Values.coordinator) | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-watchdog
      containers:
        - name: watchdog
          {{- include "cluemap.container" . | nindent 10 }}
          command: [sh, -c]
          args: {{- include "cluemap.arguments" (list (.Files.Get "files/watchdog.sh")) | indent 12 }}
          env:
            - {name: COORDINATOR, value: {{ include "cluemap.name" (list . "coordinator") }}}
            - {name: COORDINATOR_LIMIT, value: "{{ int .Values.coordinator.backoffLimit }}"}
            - {name: TRAINERS, value: {{ include "cluemap.name" (list . "trainers") }}}
            - {name: TRAINERS_LIMIT, value: "{{ int .Values.trainers.backoffLimit }}"}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: 200m, memory: 256Mi}
{{- end }}

{{- if and (eq .Values.task "train") .Values.watchdog.enabled }}
{{- $account := printf "%s-watchdog" .Release.Name }}
{{- $jobs := list (include "cluemap.name" (list . "coordinator")) (include "cluemap.name" (list . "trainers")) }}
{{- include "cluemap.override" (list (include "cluemap.watchdog" .) .Values.watchdog.overrides) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  labels: {{- include "cluemap.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $account }}
  labels: {{- include "cluemap.labels" . | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [jobs], resourceNames: {{ toJson $jobs }}, verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $account }}
  labels: {{- include "cluemap.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote .Release.Namespace }}}]
{{- end }}
