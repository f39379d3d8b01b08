{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
{{- $suffix := base $path | trimSuffix ".json" | replace "_" "-" | printf "dashboard-%s" }}
{{ include "vramscope.metadata" (merge (dict "root" $ "suffix" $suffix) (pick $.Values.dashboards "namespace" "labels" "annotations")) }}
data:
  {{- /* The sidecar writes all charts' keys into one folder. */}}
  vramscope-{{ base $path | trimPrefix "vramscope-" }}: {{ $.Files.Get $path | quote }}
{{- end }}
{{- end }}
