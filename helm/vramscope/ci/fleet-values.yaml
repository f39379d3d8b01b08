# A cluster of NVIDIA and AMD nodes whose monitoring lives in a namespace of its own.
runtimeClassName: nvidia
gpuOperator:
  enabled: true
amd:
  enabled: true
features:
  mig: true
  amdProcesses: true
hostNetwork: true
web:
  hostPort: 19400
updateStrategy:
  type: OnDelete
commonLabels: {team: platform}
initContainers: [{name: prepare, image: "localhost/prepare:1"}]
dcgm:
  enabled: true
  existingConfigMap: {name: counters, key: dcgm-metrics.csv}
serviceMonitor:
  enabled: true
monitor:
  namespace: monitoring
  spec:
    attachMetadata: {node: true}
    sampleLimit: 1000000
prometheusRule:
  enabled: true
  namespace: monitoring
  alertLabels: {team: platform}
  runbookUrl: https://docs.example/vramscope/alerts.md
  alerts:
    VramscopeGpuHeldButIdle: {enabled: false}
    VramscopePoolOom:
      for: 2m
      labels: {severity: info, team: ml}
      annotations: {runbook_url: "https://docs.example/oom?pod={{ $labels.k8s_pod_name }}"}
dashboards:
  enabled: true
  namespace: monitoring
