{{- define "cluemap.export" -}}
{{- $run := include "cluemap.out" . }}
{{- $out := .Values.export.out | default (printf "%s/export" (trimSuffix "/" $run)) }}
{{- $out = include "cluemap.shared" (list . "export.out" $out) }}
args: {{- include "cluemap.arguments" (concat (list "export" $run "--out" $out) .Values.export.args) }}
{{- end }}

{{- if eq .Values.task "export" }}
{{- include "cluemap.job" (dict "root" . "component" "export" "place" .Values.trainers
      "settings" (include "cluemap.export" .)) }}
{{- end }}
