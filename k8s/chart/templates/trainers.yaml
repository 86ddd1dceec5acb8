{{- define "cluemap.trainers" -}}
{{- $coordinator := printf "%s-coordinator" .Release.Name }}
{{- $processes := include "cluemap.processesPerPod" . | int }}
args:
  - trainer
  - --coordinator={{ $coordinator }}:7400
  {{- include "cluemap.arguments" (list "--out" (include "cluemap.out" .)) | indent 2 }}
  - --processes={{ $processes }}
  # The coordinator may wait long for its node or image, and a trainer that gives up counts as a failure.
  - --wait=400
  - --metrics-address=0.0.0.0:9400
  {{- with include "cluemap.tlsSecret" . }}
  - --tls-ca=/tls/ca.crt
volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
volumes: [{name: tls, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}]
  {{- end }}
env:
  - {{- include "cluemap.tokenVariable" . | nindent 4 }}
container:
  ports:
    {{- range until $processes }}
    - {name: metrics-{{ . }}, containerPort: {{ add 9400 . }}}
    {{- end }}
  {{- include "cluemap.probes" . | nindent 2 }}
{{- end }}

{{- if eq .Values.task "train" }}
{{- include "cluemap.job" (dict "root" . "component" "trainers" "place" .Values.trainers "pods" .Values.trainers.pods
      "watched" .Values.watchdog.enabled "settings" (include "cluemap.trainers" .)) }}
{{- end }}
