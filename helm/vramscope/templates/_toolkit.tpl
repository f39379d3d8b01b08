{{/* Not empty if the pod waits for the Operator's toolkit. One without host paths is not given any for it. */}}
{{- define "vramscope.waitsForToolkit" -}}
{{- $operator := .Values.gpuOperator | default dict -}}
{{- if and $operator.enabled (dig "waitForToolkit" true $operator) (contains "hostPath" (include "vramscope.volumes" .)) }}true{{ end -}}
{{- end }}

{{/*
The kubelet does the waiting: it starts no container until a hostPath of type File exists. It ignores
a volume that nothing mounts, and the agent must not mount this one. The Operator removes the file at
times, and if the agent restarted then, the container runtime would make a folder in its place.
*/}}
{{- define "vramscope.toolkitContainer" -}}
- name: wait-for-toolkit
  image: {{ include "vramscope.image" . | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  args: [--version]
  env:
    - {name: NVIDIA_VISIBLE_DEVICES, value: void}
  resources:
    {{- toYaml .Values.resources | nindent 4 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    seccompProfile: {type: RuntimeDefault}
    capabilities: {drop: [ALL]}
  volumeMounts:
    - {name: toolkit-ready, mountPath: /host/toolkit-ready, readOnly: true}
{{- end }}
