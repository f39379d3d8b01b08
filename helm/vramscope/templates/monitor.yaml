{{- if or .Values.serviceMonitor.enabled .Values.podMonitor.enabled }}
{{- $monitor := .Values.monitor }}
{{- $endpoint := merge (deepCopy $monitor.endpoint) (dict "port" "metrics" "interval" $monitor.interval) }}
{{- $_ := set $endpoint "honorLabels" $monitor.honorLabels }}
{{- $rules := list }}
{{- $labels := list "node" }}
{{- if $monitor.instanceIsNode }}{{ $labels = append $labels "instance" }}{{ end }}
{{- range $labels }}
{{- $rules = append $rules (dict "action" "replace" "sourceLabels" (list "__meta_kubernetes_pod_node_name") "targetLabel" .) }}
{{- end }}
{{- $_ = set $endpoint "relabelings" (concat $rules ($endpoint.relabelings | default list)) }}
apiVersion: monitoring.coreos.com/v1
kind: {{ ternary "ServiceMonitor" "PodMonitor" .Values.serviceMonitor.enabled }}
{{ include "vramscope.metadata" (dict "root" . "labels" $monitor.labels "namespace" $monitor.namespace) }}
spec:
  {{- merge (deepCopy ($monitor.spec | default dict)) (dict "jobLabel" "app.kubernetes.io/name") | toYaml | nindent 2 }}
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "vramscope.selector" . | nindent 6 }}
      {{- if .Values.serviceMonitor.enabled }}
      app.kubernetes.io/component: metrics
      {{- end }}
  {{ ternary "endpoints" "podMetricsEndpoints" .Values.serviceMonitor.enabled }}:
    {{- list $endpoint | toYaml | nindent 4 }}
{{- end }}
