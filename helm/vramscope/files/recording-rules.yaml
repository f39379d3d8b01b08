# Written by dashboards/generate.py from dashboards/source/recording.py.
# The interval is also the length of the rules' window. With any other, the totals are wrong.
groups:
- name: vramscope-usage
  interval: 5m
  rules:
  - record: namespace_account:vramscope_gpu_allocated_seconds:increase5m
    expr: sum without (job, instance, namespace, pod, uid, container, endpoint, service, node, k8s_pod_name)
      (label_replace(label_replace(topk by (cluster, namespace, pod) (1, kube_pod_labels or on (cluster,
      namespace, pod) last_over_time(kube_pod_labels[10m])), "k8s_namespace_name", "$1", "namespace",
      "(.*)"), "k8s_pod_name", "$1", "pod", "(.*)") * on (cluster, k8s_namespace_name, slurm_job_account,
      k8s_pod_name) group_left () sum by (cluster, k8s_namespace_name, slurm_job_account, k8s_pod_name)
      (last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) - ((last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h]
      offset 6m) <= min_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) unless
      resets(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h]
      offset 6m) - max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m)),
      0)) or (0 - max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m))
      and on (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_busy_seconds_total[1h] offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h]
      offset 6m) or count by (cluster, job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id,
      container_id) (last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m)) > 1))
      or (min_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m)))) or on (cluster,
      k8s_namespace_name, slurm_job_account, k8s_pod_name) sum by (cluster, k8s_namespace_name, slurm_job_account,
      k8s_pod_name) (last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) - ((last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h]
      offset 6m) <= min_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) unless
      resets(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h]
      offset 6m) - max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m)),
      0)) or (0 - max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m))
      and on (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_busy_seconds_total[1h] offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h]
      offset 6m) or count by (cluster, job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id,
      container_id) (last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m)) > 1))
      or (min_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m)))))
  - record: namespace_account:vramscope_gpu_busy_seconds:increase5m
    expr: sum without (job, instance, namespace, pod, uid, container, endpoint, service, node, k8s_pod_name)
      (label_replace(label_replace(topk by (cluster, namespace, pod) (1, kube_pod_labels or on (cluster,
      namespace, pod) last_over_time(kube_pod_labels[10m])), "k8s_namespace_name", "$1", "namespace",
      "(.*)"), "k8s_pod_name", "$1", "pod", "(.*)") * on (cluster, k8s_namespace_name, slurm_job_account,
      k8s_pod_name) group_left () sum by (cluster, k8s_namespace_name, slurm_job_account, k8s_pod_name)
      (last_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m) - ((last_over_time(vramscope_workload_gpu_busy_seconds_total[1h]
      offset 6m) <= min_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m) unless resets(vramscope_workload_gpu_busy_seconds_total[5m]
      offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_busy_seconds_total[1h] offset
      6m) - max_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_busy_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m)), 0))
      or (0 - max_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_busy_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m)) and on
      (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_busy_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h] offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h]
      offset 6m) or count by (cluster, job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id,
      container_id) (last_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m)) > 1)) or
      (min_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m)))) or on (cluster, k8s_namespace_name,
      slurm_job_account, k8s_pod_name) sum by (cluster, k8s_namespace_name, slurm_job_account, k8s_pod_name)
      (last_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m) - ((last_over_time(vramscope_workload_gpu_busy_seconds_total[1h]
      offset 6m) <= min_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m) unless resets(vramscope_workload_gpu_busy_seconds_total[5m]
      offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_busy_seconds_total[1h] offset
      6m) - max_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_busy_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m)), 0))
      or (0 - max_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_busy_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m)) and on
      (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_busy_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h] offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h]
      offset 6m) or count by (cluster, job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id,
      container_id) (last_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m)) > 1)) or
      (min_over_time(vramscope_workload_gpu_busy_seconds_total[5m] offset 1m)))))
  - record: namespace_account:vramscope_gpu_idle_seconds:increase5m
    expr: sum without (job, instance, namespace, pod, uid, container, endpoint, service, node, k8s_pod_name)
      (label_replace(label_replace(topk by (cluster, namespace, pod) (1, kube_pod_labels or on (cluster,
      namespace, pod) last_over_time(kube_pod_labels[10m])), "k8s_namespace_name", "$1", "namespace",
      "(.*)"), "k8s_pod_name", "$1", "pod", "(.*)") * on (cluster, k8s_namespace_name, slurm_job_account,
      k8s_pod_name) group_left () sum by (cluster, k8s_namespace_name, slurm_job_account, k8s_pod_name)
      (last_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) - ((last_over_time(vramscope_workload_gpu_idle_seconds_total[1h]
      offset 6m) <= min_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) unless resets(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_idle_seconds_total[1h] offset
      6m) - max_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m)), 0))
      or (0 - max_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m)) and on
      (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_idle_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h] offset 6m) or last_over_time(vramscope_workload_gpu_busy_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h] offset 6m) or count by (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m)) > 1)) or (min_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m))))
      or on (cluster, k8s_namespace_name, slurm_job_account, k8s_pod_name) sum by (cluster, k8s_namespace_name,
      slurm_job_account, k8s_pod_name) (last_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset
      1m) - ((last_over_time(vramscope_workload_gpu_idle_seconds_total[1h] offset 6m) <= min_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m) unless resets(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_idle_seconds_total[1h]
      offset 6m) - max_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m)), 0))
      or (0 - max_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m)) and on
      (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_idle_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h] offset 6m) or last_over_time(vramscope_workload_gpu_busy_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h] offset 6m) or count by (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m)) > 1)) or (min_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m)))))
  - record: namespace_account:vramscope_gpu_energy_joules:increase5m
    expr: sum without (job, instance, namespace, pod, uid, container, endpoint, service, node, k8s_pod_name)
      (label_replace(label_replace(topk by (cluster, namespace, pod) (1, kube_pod_labels or on (cluster,
      namespace, pod) last_over_time(kube_pod_labels[10m])), "k8s_namespace_name", "$1", "namespace",
      "(.*)"), "k8s_pod_name", "$1", "pod", "(.*)") * on (cluster, k8s_namespace_name, slurm_job_account,
      k8s_pod_name) group_left () sum by (cluster, k8s_namespace_name, slurm_job_account, k8s_pod_name)
      (last_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m) - ((last_over_time(vramscope_workload_gpu_energy_joules_total[1h]
      offset 6m) <= min_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m) unless resets(vramscope_workload_gpu_energy_joules_total[5m]
      offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_energy_joules_total[1h] offset
      6m) - max_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_energy_joules_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m)), 0))
      or (0 - max_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_energy_joules_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m)) and
      on (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_energy_joules_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h] offset 6m) or last_over_time(vramscope_workload_gpu_busy_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h] offset 6m) or count by (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_energy_joules_total[5m]
      offset 1m)) > 1)) or (min_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m))))
      or on (cluster, k8s_namespace_name, slurm_job_account, k8s_pod_name) sum by (cluster, k8s_namespace_name,
      slurm_job_account, k8s_pod_name) (last_over_time(vramscope_workload_gpu_energy_joules_total[5m]
      offset 1m) - ((last_over_time(vramscope_workload_gpu_energy_joules_total[1h] offset 6m) <= min_over_time(vramscope_workload_gpu_energy_joules_total[5m]
      offset 1m) unless resets(vramscope_workload_gpu_energy_joules_total[5m] offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_energy_joules_total[1h]
      offset 6m) - max_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_energy_joules_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m)), 0))
      or (0 - max_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_energy_joules_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m)) and
      on (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_energy_joules_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h] offset 6m) or last_over_time(vramscope_workload_gpu_busy_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h] offset 6m) or count by (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_energy_joules_total[5m]
      offset 1m)) > 1)) or (min_over_time(vramscope_workload_gpu_energy_joules_total[5m] offset 1m)))))
  - record: workload:vramscope_gpu_allocated_seconds:increase5m
    expr: sum by (cluster, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id, slurm_job_user,
      slurm_job_account) (last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m)
      - ((last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h] offset 6m) <= min_over_time(vramscope_workload_gpu_allocated_seconds_total[5m]
      offset 1m) unless resets(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h]
      offset 6m) - max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m)),
      0)) or (0 - max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_allocated_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m))
      and on (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_busy_seconds_total[1h] offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h]
      offset 6m) or count by (cluster, job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id,
      container_id) (last_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m)) > 1))
      or (min_over_time(vramscope_workload_gpu_allocated_seconds_total[5m] offset 1m))))
  - record: workload:vramscope_gpu_idle_seconds:increase5m
    expr: sum by (cluster, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id, slurm_job_user,
      slurm_job_account) (last_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) - ((last_over_time(vramscope_workload_gpu_idle_seconds_total[1h]
      offset 6m) <= min_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) unless resets(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m) > 0) or (clamp_max(last_over_time(vramscope_workload_gpu_idle_seconds_total[1h] offset
      6m) - max_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m)), 0))
      or (0 - max_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m) * (max_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m) > bool last_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m)) and on
      (cluster, job, instance) last_over_time(vramscope_build_info[1h] offset 6m) unless on (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_idle_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_workload_gpu_allocated_seconds_total[1h] offset 6m) or last_over_time(vramscope_workload_gpu_busy_seconds_total[1h]
      offset 6m) or last_over_time(vramscope_gpu_allocation_info[1h] offset 6m) or count by (cluster,
      job, instance, k8s_namespace_name, k8s_pod_name, slurm_job_id, container_id) (last_over_time(vramscope_workload_gpu_idle_seconds_total[5m]
      offset 1m)) > 1)) or (min_over_time(vramscope_workload_gpu_idle_seconds_total[5m] offset 1m))))
  - record: namespace:vramscope_labels:timestamp
    expr: max without (job, instance, namespace, pod, uid, container, endpoint, service, node) (label_replace(timestamp(kube_namespace_labels),
      "k8s_namespace_name", "$1", "namespace", "(.*)") and on (cluster, k8s_namespace_name) (last_over_time(vramscope_workload_gpu_allocated_seconds_total[10m])
      or last_over_time(vramscope_workload_gpu_busy_seconds_total[10m])))
  - record: model_state:vramscope_gpus:sum
    expr: sum by (cluster, hw_model) (((sum by (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_allocation_share_ratio)
      or 0 * group by (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_info) and on (cluster,
      job, instance) vramscope_source_up{source=~"kubelet|jobmap"} == 1) unless on (cluster, job, instance,
      hw_id, device, hw_model) (vramscope_gpu_allocation_info unless vramscope_gpu_allocation_share_ratio)))
    labels:
      state: allocated
  - record: model_state:vramscope_gpus:sum
    expr: sum by (cluster, hw_model) ((clamp_min(1 - ((sum by (cluster, job, instance, hw_id, device,
      hw_model) (vramscope_gpu_allocation_share_ratio) or 0 * group by (cluster, job, instance, hw_id,
      device, hw_model) (vramscope_gpu_info) and on (cluster, job, instance) vramscope_source_up{source=~"kubelet|jobmap"}
      == 1) unless on (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_allocation_info
      unless vramscope_gpu_allocation_share_ratio)), 0) and on (cluster, job, instance) vramscope_health_status)
      unless on (cluster, job, instance, hw_id, device, hw_model) vramscope_health_problem{severity="critical"}
      unless on (cluster, job, instance) vramscope_health_problem{severity="critical", hw_id=""} or 0
      * (clamp_min(1 - ((sum by (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_allocation_share_ratio)
      or 0 * group by (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_info) and on (cluster,
      job, instance) vramscope_source_up{source=~"kubelet|jobmap"} == 1) unless on (cluster, job, instance,
      hw_id, device, hw_model) (vramscope_gpu_allocation_info unless vramscope_gpu_allocation_share_ratio)),
      0) and on (cluster, job, instance) vramscope_health_status))
    labels:
      state: free
  - record: model_state:vramscope_gpus:sum
    expr: sum by (cluster, hw_model) ((clamp_min(1 - ((sum by (cluster, job, instance, hw_id, device,
      hw_model) (vramscope_gpu_allocation_share_ratio) or 0 * group by (cluster, job, instance, hw_id,
      device, hw_model) (vramscope_gpu_info) and on (cluster, job, instance) vramscope_source_up{source=~"kubelet|jobmap"}
      == 1) unless on (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_allocation_info
      unless vramscope_gpu_allocation_share_ratio)), 0) and on (cluster, job, instance) vramscope_health_status)
      unless ((clamp_min(1 - ((sum by (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_allocation_share_ratio)
      or 0 * group by (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_info) and on (cluster,
      job, instance) vramscope_source_up{source=~"kubelet|jobmap"} == 1) unless on (cluster, job, instance,
      hw_id, device, hw_model) (vramscope_gpu_allocation_info unless vramscope_gpu_allocation_share_ratio)),
      0) and on (cluster, job, instance) vramscope_health_status) unless on (cluster, job, instance, hw_id,
      device, hw_model) vramscope_health_problem{severity="critical"} unless on (cluster, job, instance)
      vramscope_health_problem{severity="critical", hw_id=""}) or 0 * (clamp_min(1 - ((sum by (cluster,
      job, instance, hw_id, device, hw_model) (vramscope_gpu_allocation_share_ratio) or 0 * group by (cluster,
      job, instance, hw_id, device, hw_model) (vramscope_gpu_info) and on (cluster, job, instance) vramscope_source_up{source=~"kubelet|jobmap"}
      == 1) unless on (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_allocation_info
      unless vramscope_gpu_allocation_share_ratio)), 0) and on (cluster, job, instance) vramscope_health_status))
    labels:
      state: broken
  - record: model_state:vramscope_gpus:sum
    expr: sum by (cluster, hw_model) (0 * (clamp_min(1 - ((sum by (cluster, job, instance, hw_id, device,
      hw_model) (vramscope_gpu_allocation_share_ratio) or 0 * group by (cluster, job, instance, hw_id,
      device, hw_model) (vramscope_gpu_info) and on (cluster, job, instance) vramscope_source_up{source=~"kubelet|jobmap"}
      == 1) unless on (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_allocation_info
      unless vramscope_gpu_allocation_share_ratio)), 0) and on (cluster, job, instance) vramscope_health_status)
      or clamp_min(1 - ((sum by (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_allocation_share_ratio)
      or 0 * group by (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_info) and on (cluster,
      job, instance) vramscope_source_up{source=~"kubelet|jobmap"} == 1) unless on (cluster, job, instance,
      hw_id, device, hw_model) (vramscope_gpu_allocation_info unless vramscope_gpu_allocation_share_ratio)),
      0) or group by (cluster, job, instance, hw_id, device, hw_model) (vramscope_gpu_info))
    labels:
      state: unknown
