{{- if not .Values.token.secret }}
{{- $name := printf "%s-token" .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "cluemap.labels" . | nindent 4 }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.secret) }}
{{- $name := include "cluemap.tlsSecret" . }}
{{- $files := lookup "v1" "Secret" .Release.Namespace $name | dig "data" dict }}
{{- if not $files }}
{{- /* The trainers trust this one certificate, so it is its own authority. */}}
{{- $host := printf "%s-coordinator" .Release.Name }}
{{- $made := genSelfSignedCertWithKey $host nil (list $host) 3650 (genPrivateKey "ecdsa") }}
{{- $files = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) "ca.crt" (b64enc $made.Cert) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  labels: {{- include "cluemap.labels" . | nindent 4 }}
data: {{ toJson $files }}
{{- end }}
{{- if not .Values.serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "cluemap.account" . | quote }}
  labels: {{- include "cluemap.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
# NCCL and Gloo have no authentication and no fixed ports, so only this release's pods may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ quote .Release.Name }}
  labels: {{- include "cluemap.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "cluemap.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "cluemap.selector" . | nindent 14 }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - from: {{ toJson . }}
      ports:
        {{- range until (include "cluemap.processesPerPod" $ | int) }}
        - {protocol: TCP, port: {{ add 9400 . }}}
        {{- end }}
    {{- end }}
    {{- if dig "overrides" "pod" "spec" "hostNetwork" false .Values.trainers }}
    # Trainers on their node's network match no selector. The coordinator still demands its token.
    - ports: [{protocol: TCP, port: 7400}]
    {{- end }}
{{- end }}
