{{- define "cluemap.study" -}}
{{- $_ := required "pass the study with --set-file study.file=FILE" .Values.study.file }}
{{- $arguments := list "study" "/job/study.yaml" "--out" (include "cluemap.out" .) }}
{{- $arguments = concat $arguments (list "--trainers" (include "cluemap.processesPerPod" .)) }}
{{- range $key, $value := omit .Values.job "out" }}
{{- $arguments = concat $arguments (list "--set" (printf "%s=%s" $key (kindIs "string" $value | ternary $value (toJson $value)))) }}
{{- end }}
args: {{- include "cluemap.arguments" (concat $arguments .Values.study.args) }}
- --part=$(JOB_COMPLETION_INDEX)/{{ .Values.study.pods }}
{{- end }}

{{- if eq .Values.task "study" }}
{{- include "cluemap.job" (dict "root" . "component" "study" "place" .Values.trainers "pods" .Values.study.pods
      "separate" true "settings" (include "cluemap.study" .)) }}
{{- end }}
