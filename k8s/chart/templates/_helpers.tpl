{{- define "cluemap.selector" -}}
app.kubernetes.io/name: cluemap
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cluemap.labels" -}}
{{ include "cluemap.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A Job cannot be changed, so its name ends in a digest of what shapes it. Other upgrades leave it running. */}}
{{- define "cluemap.launch" -}}
{{- list .Chart.Version (omit .Values "monitoring" "networkPolicy") | toJson | sha256sum | trunc 6 }}
{{- end }}

{{/* Takes (list ROOT COMPONENT). */}}
{{- define "cluemap.name" -}}
{{- $root := first . }}
{{- if gt (len $root.Release.Name) 32 }}
{{- fail "pods are named after the release, so give it a name of at most 32 characters" }}
{{- end }}
{{- printf "%s-%s-%s" $root.Release.Name (last .) (include "cluemap.launch" $root) }}
{{- end }}

{{- define "cluemap.image" -}}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
{{- printf "%v:%v" $repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "cluemap.out" -}}
{{- include "cluemap.shared" (list . "job.out" (required "set job.out to where the run is stored" .Values.job.out)) }}
{{- end }}

{{/* Takes (list ROOT KEY LOCATION). What a pod writes to its own /tmp or /cache is lost with it. */}}
{{- define "cluemap.shared" -}}
{{- $location := last . | default "" }}
{{- $isShared := or (empty $location) (contains "://" $location) }}
{{- range (first .).Values.volumeMounts }}
{{- $isShared = or $isShared (hasPrefix (printf "%s/" (trimSuffix "/" .mountPath)) (printf "%s/" $location)) }}
{{- end }}
{{- if not $isShared }}
{{- fail (printf "%s is %s, which no other pod would see; give a storage URL, or a path under volumeMounts" (index . 1) $location) }}
{{- end }}
{{- $location }}
{{- end }}

{{- define "cluemap.processesPerPod" -}}
{{- max 1 .Values.trainers.gpus }}
{{- end }}

{{- define "cluemap.processes" -}}
{{- mul .Values.trainers.pods (include "cluemap.processesPerPod" .) }}
{{- end }}

{{- define "cluemap.account" -}}
{{- .Values.serviceAccount.name | default .Release.Name }}
{{- end }}

{{- define "cluemap.tokenVariable" -}}
name: CLUEMAP_TOKEN
valueFrom:
  secretKeyRef: {name: {{ .Values.token.secret | default (printf "%s-token" .Release.Name) | quote }}, key: token}
{{- end }}

{{/* The Secret with the coordinator's certificate. Empty means no TLS. */}}
{{- define "cluemap.tlsSecret" -}}
{{- if .Values.tls.secret }}
{{- .Values.tls.secret }}
{{- else if .Values.tls.enabled }}
{{- .Release.Name }}-tls
{{- end }}
{{- end }}

{{/* Any value as a quoted argument or variable. Kubernetes would expand $(NAME) in it, and turn $$ into $. */}}
{{- define "cluemap.text" -}}
{{- kindIs "string" . | ternary . (toJson .) | replace "$" "$$" | quote }}
{{- end }}

{{- define "cluemap.arguments" -}}
{{- range . }}
- {{ include "cluemap.text" . }}
{{- end }}
{{- end }}
