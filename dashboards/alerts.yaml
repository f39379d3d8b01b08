# Written by dashboards/generate.py from dashboards/source/alerts.py.
groups:
- name: vramscope-gpus
  rules:
  - alert: VramscopeGpuLost
    expr: vramscope_gpu_up == 0
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: A GPU is lost or does not answer.
      description: 'GPU {{ with $labels.device }}{{ . }} {{ end }}({{ $labels.hw_id }}) on {{ or $labels.node
        $labels.instance }} has not answered for over a minute: vramscope_gpu_up is {{ printf "%.0f" $value
        }}.'
      runbook: docs/alerts.md#vramscopegpulost
  - alert: VramscopeGpuWithoutDriver
    expr: sum by (job, instance, node) (vramscope_gpu_pci_devices - on (job, instance, node, hw_vendor)
      count by (job, instance, node, hw_vendor) (vramscope_gpu_info) or on (job, instance, hw_vendor)
      vramscope_gpu_pci_devices) > 0
    for: 15m
    labels:
      severity: critical
    annotations:
      summary: A GPU has no working driver.
      description: The driver on {{ or $labels.node $labels.instance }} does not list {{ printf "%.0f"
        $value }} of the NVIDIA GPUs on the PCI bus.
      runbook: docs/alerts.md#vramscopegpuwithoutdriver
  - alert: VramscopeGpuHardwareXid
    expr: time() - max_over_time(vramscope_gpu_xid_last_seen_seconds{class="hardware", xid!~"63|92|121"}[15m])
      < 900
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: A GPU reported a hardware fault.
      description: GPU {{ with $labels.device }}{{ . }} {{ end }}({{ $labels.hw_id }}) on {{ or $labels.node
        $labels.instance }} reported Xid {{ $labels.xid }} {{ $value | humanizeDuration }} ago.
      runbook: docs/alerts.md#vramscopegpuhardwarexid
  - alert: VramscopeGpuMinorHardwareXid
    expr: time() - max_over_time(vramscope_gpu_xid_last_seen_seconds{class="hardware", xid=~"63|92|121"}[15m])
      < 900
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A GPU reported a hardware fault that it can work with.
      description: GPU {{ with $labels.device }}{{ . }} {{ end }}({{ $labels.hw_id }}) on {{ or $labels.node
        $labels.instance }} reported Xid {{ $labels.xid }} {{ $value | humanizeDuration }} ago.
      runbook: docs/alerts.md#vramscopegpuminorhardwarexid
  - alert: VramscopeGpuUncorrectableEcc
    expr: max by (job, instance, node, hw_id, device, hw_model) (hw_errors_total{hw_type="gpu", error_type="uncorrected"})
      > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: A GPU's memory had an uncorrectable error.
      description: 'Uncorrectable ECC errors since the driver was loaded: {{ printf "%.0f" $value }},
        in GPU {{ with $labels.device }}{{ . }} {{ end }}({{ $labels.hw_id }}) on {{ or $labels.node $labels.instance
        }}.'
      runbook: docs/alerts.md#vramscopegpuuncorrectableecc
  - alert: VramscopeGpuRemapFailed
    expr: vramscope_gpu_row_remap_failed == 1
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: A GPU could not replace a faulty memory row.
      description: 'GPU {{ with $labels.device }}{{ . }} {{ end }}({{ $labels.hw_id }}) on {{ or $labels.node
        $labels.instance }} still uses faulty memory: vramscope_gpu_row_remap_failed is {{ printf "%.0f"
        $value }}.'
      runbook: docs/alerts.md#vramscopegpuremapfailed
  - alert: VramscopeGpuRemapPending
    expr: vramscope_gpu_row_remap_pending == 1 or vramscope_gpu_page_retirement_pending == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A GPU needs a reset to replace faulty memory.
      description: 'GPU {{ with $labels.device }}{{ . }} {{ end }}({{ $labels.hw_id }}) on {{ or $labels.node
        $labels.instance }} has a row or page that waits to be replaced: its pending flag is {{ printf
        "%.0f" $value }}.'
      runbook: docs/alerts.md#vramscopegpuremappending
  - alert: VramscopeGpuThermalThrottling
    expr: max by (job, instance, node, hw_id, device, hw_model) (rate(vramscope_gpu_throttled_seconds_total{reason="thermal"}[5m])
      or avg_over_time(vramscope_gpu_clock_event_active{reason=~"sw_thermal|hw_thermal"}[5m])) > 0.2
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Heat keeps slowing a GPU down.
      description: GPU {{ with $labels.device }}{{ . }} {{ end }}({{ $labels.hw_id }}) on {{ or $labels.node
        $labels.instance }} was slowed by heat for {{ $value | humanizePercentage }} of the last 5 minutes.
      runbook: docs/alerts.md#vramscopegputhermalthrottling
  - alert: VramscopeGpuHeldButIdle
    expr: ((max by (job, instance, node, hw_id, device, hw_model, mig_gpu_instance) (max_over_time(hw_gpu_utilization_ratio[5m])
      or max_over_time(vramscope_mig_activity_ratio{engine="graphics"}[5m])) unless on (job, instance,
      hw_id, device, hw_model) vramscope_gpu_up == 0) < 0.01) * on (job, instance, node, hw_id, device,
      hw_model, mig_gpu_instance) group_right () group by (job, instance, node, hw_id, device, hw_model,
      mig_gpu_instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (vramscope_gpu_allocation_info
      or sum by (job, instance, node, hw_id, device, hw_model, mig_gpu_instance, k8s_namespace_name, k8s_pod_name,
      slurm_job_id, container_id) (vramscope_process_gpu_memory_bytes) > 1073741824)
    for: 1h
    labels:
      severity: info
    annotations:
      summary: A GPU is held but does no work.
      description: '{{ if $labels.k8s_pod_name }}Pod {{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name
        }}{{ else if $labels.slurm_job_id }}Slurm job {{ $labels.slurm_job_id }}{{ else if $labels.container_id
        }}Container {{ printf "%.12s" $labels.container_id }}{{ else }}A process{{ with $labels.user_id
        }} of user {{ . }}{{ end }}{{ with $labels.client_address }} at {{ . }}{{ end }}{{ end }} has
        held GPU {{ with $labels.device }}{{ . }} {{ end }}({{ $labels.hw_id }}) on {{ or $labels.node
        $labels.instance }}{{ with $labels.mig_gpu_instance }}, MIG instance {{ . }},{{ end }} for over
        an hour without using it. Its recent peak load is {{ $value | humanizePercentage }}.'
      runbook: docs/alerts.md#vramscopegpuheldbutidle
- name: vramscope-memory
  rules:
  - alert: VramscopeHostMemoryStall
    expr: rate(vramscope_host_stall_seconds_total{resource="memory", scope="some"}[5m]) > 0.1
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Tasks keep waiting for host memory.
      description: Tasks on {{ or $labels.node $labels.instance }} waited for memory for {{ $value | humanizePercentage
        }} of the last 5 minutes.
      runbook: docs/alerts.md#vramscopehostmemorystall
  - alert: VramscopeHostOomKill
    expr: increase(vramscope_host_oom_kills_total[15m]) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The kernel killed a process for memory.
      description: 'OOM kills on {{ or $labels.node $labels.instance }} in the last 15 minutes: {{ printf
        "%.0f" $value }}.'
      runbook: docs/alerts.md#vramscopehostoomkill
  - alert: VramscopeWorkloadOomKill
    expr: time() - max_over_time(vramscope_workload_last_oom_kill_timestamp_seconds[15m]) < 900
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A GPU workload was killed for host memory.
      description: '{{ if $labels.k8s_pod_name }}Pod {{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name
        }}{{ else if $labels.slurm_job_id }}Slurm job {{ $labels.slurm_job_id }}{{ else if $labels.container_id
        }}Container {{ printf "%.12s" $labels.container_id }}{{ else }}A process{{ with $labels.user_id
        }} of user {{ . }}{{ end }}{{ with $labels.client_address }} at {{ . }}{{ end }}{{ end }} on {{
        or $labels.node $labels.instance }} had an OOM kill{{ with $labels.k8s_container_name }} in its
        container {{ . }}{{ end }} {{ $value | humanizeDuration }} ago.'
      runbook: docs/alerts.md#vramscopeworkloadoomkill
  - alert: VramscopePoolOom
    expr: (max_over_time(vramscope_oom_failures_total[15m]) and time() - max_over_time(vramscope_oom_last_timestamp_seconds[15m])
      < 900) or (sum by (job, instance, node, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id,
      k8s_container_name, user_id, client_address) (max_over_time(vramscope_pool_ooms_total[15m]) > 0
      and (increase(vramscope_pool_ooms_total[15m]) > 0 or (last_over_time(vramscope_pool_ooms_total[15m])
      unless ignoring (node, pod) last_over_time(vramscope_pool_ooms_total[1h] offset 15m)))) unless on
      (job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id, k8s_container_name,
      user_id, client_address) last_over_time(vramscope_oom_last_timestamp_seconds[15m]))
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A job ran out of GPU memory.
      description: '{{ if $labels.k8s_pod_name }}Pod {{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name
        }}{{ else if $labels.slurm_job_id }}Slurm job {{ $labels.slurm_job_id }}{{ else if $labels.container_id
        }}Container {{ printf "%.12s" $labels.container_id }}{{ else }}A process{{ with $labels.user_id
        }} of user {{ . }}{{ end }}{{ with $labels.client_address }} at {{ . }}{{ end }}{{ end }} on {{
        or $labels.node $labels.instance }} had an allocation fail in the last 15 minutes{{ with $labels.verdict
        }}, with the verdict {{ . }}{{ end }}. Such failures so far: {{ printf "%.0f" $value }}.'
      runbook: docs/alerts.md#vramscopepooloom
  - alert: VramscopePoolRetriesRising
    expr: increase(vramscope_pool_retries_total[10m]) > 3
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: An allocator keeps emptying its cache to find room.
      description: '{{ if $labels.k8s_pod_name }}Pod {{ $labels.k8s_namespace_name }}/{{ $labels.k8s_pod_name
        }}{{ else if $labels.slurm_job_id }}Slurm job {{ $labels.slurm_job_id }}{{ else if $labels.container_id
        }}Container {{ printf "%.12s" $labels.container_id }}{{ else }}A process{{ with $labels.user_id
        }} of user {{ . }}{{ end }}{{ with $labels.client_address }} at {{ . }}{{ end }}{{ end }} on {{
        or $labels.node $labels.instance }} retried {{ printf "%.0f" $value }} allocations in 10 minutes,
        in {{ $labels.source }} on its device {{ $labels.device }}.'
      runbook: docs/alerts.md#vramscopepoolretriesrising
- name: vramscope-agent
  rules:
  - alert: VramscopeAgentDown
    expr: ((up and on (job, instance) last_over_time(vramscope_build_info[1d])) or up{job=~".*vramscope.*"})
      == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: An agent cannot be scraped, so its GPUs are not watched.
      description: 'Scrapes of {{ or $labels.node $labels.instance }} have failed for 5 minutes: up is
        {{ printf "%.0f" $value }}.'
      runbook: docs/alerts.md#vramscopeagentdown
  - alert: VramscopeSourceStale
    expr: vramscope_source_age_seconds and vramscope_source_up == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: A source that used to work has stopped.
      description: The last good sample of {{ $labels.source }} on {{ or $labels.node $labels.instance
        }} is {{ $value | humanizeDuration }} old.
      runbook: docs/alerts.md#vramscopesourcestale
  - alert: VramscopeSpoolFilling
    expr: vramscope_spool_usage_bytes / vramscope_spool_limit_bytes > 0.25
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Undelivered events are filling the spool.
      description: The spool on {{ or $labels.node $labels.instance }} is {{ $value | humanizePercentage
        }} full. A sender can be refused from 50%.
      runbook: docs/alerts.md#vramscopespoolfilling
  - alert: VramscopeSpoolUnwritable
    expr: vramscope_spool_writable == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The spool cannot be written, so reports are refused.
      description: 'The agent on {{ or $labels.node $labels.instance }} cannot keep events: vramscope_spool_writable
        is {{ printf "%.0f" $value }}.'
      runbook: docs/alerts.md#vramscopespoolunwritable
  - alert: VramscopeEventsDropped
    expr: sum by (job, instance, node, reason) (increase(vramscope_events_dropped_total[15m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Accepted events were lost.
      description: 'Events dropped as {{ $labels.reason }} on {{ or $labels.node $labels.instance }} in
        the last 15 minutes: {{ printf "%.0f" $value }}.'
      runbook: docs/alerts.md#vramscopeeventsdropped
