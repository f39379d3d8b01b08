{{- if .Values.prometheusRule.enabled }}
{{- $values := .Values.prometheusRule }}
{{- $file := .Files.Get "files/alerts.yaml" | required "the chart lacks files/alerts.yaml" | fromYaml }}
{{- $names := list }}
{{- $groups := list }}
{{- range $group := $file.groups }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
{{- $names = append $names $rule.alert }}
{{- $own := get ($values.alerts | default dict) $rule.alert | default dict }}
{{- with $values.runbookUrl }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
{{- end }}
{{- $_ := mergeOverwrite $rule (dict "labels" (deepCopy ($values.alertLabels | default dict))) (omit $own "enabled") }}
{{- if dig "enabled" true $own }}{{ $rules = append $rules $rule }}{{ end }}
{{- end }}
{{- if $rules }}{{ $groups = append $groups (set $group "rules" $rules) }}{{ end }}
{{- end }}
{{- range $name, $_ := $values.alerts }}
{{- if not (has $name $names) }}
{{- fail (printf "prometheusRule.alerts.%s is no alert of this chart, which has %s" $name (join ", " $names)) }}
{{- end }}
{{- end }}
{{- if dig "recordingRules" true $values }}
{{- $recording := .Files.Get "files/recording-rules.yaml" | required "the chart lacks files/recording-rules.yaml" | fromYaml }}
{{- $groups = concat $groups $recording.groups }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "vramscope.metadata" (dict "root" . "labels" $values.labels "namespace" $values.namespace) }}
spec:
  {{- dict "groups" $groups | toYaml | nindent 2 }}
{{- end }}
