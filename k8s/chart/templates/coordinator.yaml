{{- define "cluemap.coordinator" -}}
args:
  - coordinator
  - /job/job.yaml
  - --listen=0.0.0.0:7400
  - --trainers={{ include "cluemap.processes" . }}
  - --set=metrics.address=0.0.0.0:9400
  {{- with include "cluemap.tlsSecret" . }}
  - --tls-cert=/tls/tls.crt
  - --tls-key=/tls/tls.key
volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
volumes: [{name: tls, secret: {secretName: {{ quote . }}}}]
  {{- end }}
env:
  - {{- include "cluemap.tokenVariable" . | nindent 4 }}
container:
  ports:
    - {name: grpc, containerPort: 7400}
    - {name: metrics-0, containerPort: 9400}
  {{- include "cluemap.probes" . | nindent 2 }}
{{- end }}

{{- if eq .Values.task "train" }}
{{- include "cluemap.job" (dict "root" . "component" "coordinator" "place" .Values.coordinator
      "watched" .Values.watchdog.enabled "settings" (include "cluemap.coordinator" .)) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-coordinator
  labels: {{- include "cluemap.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "cluemap.selector" . | nindent 4 }}
    app.kubernetes.io/component: coordinator
    cluemap/launch: {{ include "cluemap.launch" . | quote }}
  ports:
    - {name: grpc, port: 7400}
    - {name: metrics, port: 9400}
{{- end }}
