{{/* A Job with its role's overrides. Takes (list YAML OVERRIDES). */}}
{{- define "cluemap.override" -}}
{{- $job := fromYaml (first .) }}
{{- with $job.Error }}{{ fail . }}{{ end }}
{{- $overrides := last . | default dict | deepCopy }}
{{- include "cluemap.merge" (list (first $job.spec.template.spec.containers) $overrides.container) }}
{{- include "cluemap.merge" (list $job.spec.template $overrides.pod) }}
{{- include "cluemap.merge" (list $job $overrides.job) }}

{{- $pod := $job.spec.template.spec }}
{{- /* Otherwise a pod on the node's network could not look up a Service. */}}
{{- if and $pod.hostNetwork (not $pod.dnsPolicy) }}
{{- $_ := set $pod "dnsPolicy" "ClusterFirstWithHostNet" }}
{{- end }}
{{- /* Kubernetes would leave a pod on a lost node for 300 s. The first toleration that fits counts, so these come last. */}}
{{- range list "node.kubernetes.io/unreachable" "node.kubernetes.io/not-ready" }}
{{- $toleration := dict "key" . "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 60 }}
{{- $_ := set $pod "tolerations" (append ($pod.tolerations | default list) $toleration) }}
{{- end }}
{{ toYaml $job }}
{{- end }}

{{/* Changes a map in place: maps are merged, lists extended and other values replaced. Takes (list MAP CHANGES). */}}
{{- define "cluemap.merge" -}}
{{- $map := first . }}
{{- range $key, $new := last . }}
{{- $old := get $map $key }}
{{- if and (kindIs "map" $old) (kindIs "map" $new) }}
{{- include "cluemap.merge" (list $old $new) }}
{{- else if and (kindIs "slice" $old) (kindIs "slice" $new) }}
{{- $_ := set $map $key (concat $old $new) }}
{{- else }}
{{- $_ := set $map $key $new }}
{{- end }}
{{- end }}
{{- end }}
