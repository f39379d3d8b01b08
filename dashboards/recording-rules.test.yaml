# promtool test rules dashboards/recording-rules.test.yaml
#
# Samples are a minute apart from time 0. `_` is a missing sample, and `stale` the end of a series.
# promtool runs every group at `evaluation_interval`, so that must be the group's own.
rule_files: [recording-rules.yaml]
evaluation_interval: 5m

tests:
  - name: nothing is recorded without data
    interval: 1m
    input_series: []
    promql_expr_test:
      - {expr: '{__name__=~".+:.+"}', eval_time: 1h, exp_samples: []}

  - name: a workload counts from 0 to its last value, however short it is
    interval: 1m
    input_series:
      - &agent {series: 'vramscope_build_info{instance="n"}', values: 1x240}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="long"}', values: _x12 45+60x30 1850x1 stale}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="short"}', values: _x12 20 stale}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="on the boundary"}', values: _x14 20 30 stale}
    promql_expr_test:
      - expr: &held sum_over_time(workload:vramscope_gpu_allocated_seconds:increase5m[1d])
        eval_time: 4h
        exp_samples:
          - {labels: '{slurm_job_id="long"}', value: 1850}
          - {labels: '{slurm_job_id="short"}', value: 20}
          - {labels: '{slurm_job_id="on the boundary"}', value: 30}

  - name: one reset of a high counter loses nothing that was scraped, wherever in the window it falls
    interval: 1m
    input_series:
      - *agent
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="first"}', values: _x10 60+60x9 10+60x9}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="middle"}', values: _x10 60+60x11 10+60x9}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="last"}', values: _x10 60+60x13 10+60x9}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="young"}', values: _x14 60 10+60x9}
    promql_expr_test:
      - expr: *held
        eval_time: 4h
        exp_samples:
          - {labels: '{slurm_job_id="first"}', value: 1150}
          - {labels: '{slurm_job_id="middle"}', value: 1270}
          - {labels: '{slurm_job_id="last"}', value: 1390}
          - {labels: '{slurm_job_id="young"}', value: 610}

  - name: a reset is seen even if the counter never falls below its value before the window
    interval: 1m
    input_series:
      - *agent
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="restarted"}', values: _x14 30 90 150 210 40+60x9}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="in its first window"}', values: _x10 60 120 180 stale 60 stale}
    promql_expr_test:
      - expr: *held
        eval_time: 4h
        exp_samples:
          - {labels: '{slurm_job_id="restarted"}', value: 790}
          - {labels: '{slurm_job_id="in its first window"}', value: 240}

  - name: resets that are minutes apart lose usage, and never add any
    interval: 1m
    input_series:
      - *agent
      # In truth 1800.
      - series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="ten steps"}'
        values: _x10 60+60x2 stale 60+60x2 stale 60+60x2 stale 60+60x2 stale 60+60x2 stale 60+60x2 stale 60+60x2 stale 60+60x2 stale 60+60x2 stale 60+60x2 stale
      # In truth 300. The counter passes its old value within the window, which hides the 90.
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="overtaken"}', values: _x14 30 90 30+60x3 stale}
    promql_expr_test:
      - expr: *held
        eval_time: 4h
        exp_samples:
          - {labels: '{slurm_job_id="ten steps"}', value: 1500}
          - {labels: '{slurm_job_id="overtaken"}', value: 240}

  - name: a counter that was hidden for over an hour goes on from its first new sample
    interval: 1m
    input_series:
      - *agent
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="held"}', values: _x10 60+60x200}
      - {series: 'vramscope_workload_gpu_idle_seconds_total{instance="n", slurm_job_id="held"}', values: &hidden _x10 60+60x99 stale _x70 6060+60x9}
      - {series: 'vramscope_workload_gpu_busy_seconds_total{instance="n", slurm_job_id="used"}', values: _x10 0x200}
      - {series: 'vramscope_workload_gpu_idle_seconds_total{instance="n", slurm_job_id="used"}', values: *hidden}
      - {series: 'vramscope_gpu_allocation_info{instance="n", hw_id="g", slurm_job_id="allocated"}', values: _x10 1x200}
      - {series: 'vramscope_workload_gpu_idle_seconds_total{instance="n", slurm_job_id="allocated"}', values: *hidden}
    promql_expr_test:
      - expr: sum_over_time(workload:vramscope_gpu_idle_seconds:increase5m[1d])
        eval_time: 4h
        # In truth 6600 each.
        exp_samples:
          - {labels: '{slurm_job_id="held"}', value: 6540}
          - {labels: '{slurm_job_id="used"}', value: 6540}
          - {labels: '{slurm_job_id="allocated"}', value: 6540}

  - name: a container that gets its name late is not counted again
    interval: 1m
    input_series:
      - *agent
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", k8s_pod_name="later"}', values: _x10 60+60x19 stale}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", k8s_pod_name="later", k8s_container_name="c"}', values: _x30 1260+60x9}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", k8s_pod_name="in its first window"}', values: _x10 60+60x2 stale}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", k8s_pod_name="in its first window", k8s_container_name="c"}', values: _x13 240+60x26}
    promql_expr_test:
      - expr: *held
        eval_time: 4h
        # In truth 1800 each.
        exp_samples:
          - {labels: '{k8s_pod_name="later"}', value: 1740}
          - {labels: '{k8s_pod_name="in its first window"}', value: 1680}

  - name: a gap of under an hour is made up for, and a longer one is left out
    interval: 1m
    input_series:
      - {series: 'vramscope_build_info{instance="a"}', values: 1x19 _x40 1x20}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="a", slurm_job_id="short gap"}', values: _x10 60+60x9 _x40 3060+60x9}
      - {series: 'vramscope_build_info{instance="b"}', values: 1x19 _x100 1x20}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="b", slurm_job_id="long gap"}', values: _x10 60+60x9 _x100 6660+60x9}
    promql_expr_test:
      - expr: *held
        eval_time: 4h
        exp_samples:
          - {labels: '{slurm_job_id="short gap"}', value: 3600}
          - {labels: '{slurm_job_id="long gap"}', value: 1140}

  - name: what was gained before the first scrape of a node is not put into that window
    interval: 1m
    input_series:
      - {series: 'vramscope_build_info{instance="n"}', values: _x12 1x10}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="old"}', values: _x12 900000+60x10}
    promql_expr_test:
      - {expr: *held, eval_time: 4h, exp_samples: [{labels: '{slurm_job_id="old"}', value: 600}]}

  - name: a new label of the scrape does not count a workload again
    interval: 1m
    input_series:
      - *agent
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="1"}', values: _x10 60+60x21 stale}
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", slurm_job_id="1", node="n"}', values: _x32 1380+60x10}
    promql_expr_test:
      - {expr: *held, eval_time: 4h, exp_samples: [{labels: '{slurm_job_id="1"}', value: 1920}]}

  - name: a workload is summed over its nodes, and kept apart from its namesake in another cluster
    interval: 1m
    input_series:
      - {series: 'vramscope_build_info{cluster="a", instance="n"}', values: 1x60}
      - {series: 'vramscope_build_info{cluster="a", instance="m"}', values: 1x60}
      - {series: 'vramscope_build_info{cluster="b", instance="n"}', values: 1x60}
      - {series: 'vramscope_workload_gpu_idle_seconds_total{cluster="a", instance="n", slurm_job_id="1", slurm_job_user="u"}', values: _x10 100}
      - {series: 'vramscope_workload_gpu_idle_seconds_total{cluster="a", instance="m", slurm_job_id="1", slurm_job_user="u"}', values: _x10 20}
      - {series: 'vramscope_workload_gpu_idle_seconds_total{cluster="b", instance="n", slurm_job_id="1"}', values: _x30 3}
    promql_expr_test:
      - expr: sum_over_time(workload:vramscope_gpu_idle_seconds:increase5m[1d])
        eval_time: 1h
        exp_samples:
          - {labels: '{cluster="a", slurm_job_id="1", slurm_job_user="u"}', value: 120}
          - {labels: '{cluster="b", slurm_job_id="1"}', value: 3}

  - name: a pod's labels are kept, and each workload counts once, with them or without
    interval: 1m
    input_series:
      - *agent
      - {series: 'vramscope_workload_gpu_busy_seconds_total{instance="n", k8s_namespace_name="ml", k8s_pod_name="replicated"}', values: _x10 1}
      - {series: 'kube_pod_labels{instance="k0", namespace="ml", pod="replicated", uid="u", label_team="vision"}', values: 1x60}
      - {series: 'kube_pod_labels{instance="k1", namespace="ml", pod="replicated", uid="u", label_team="vision"}', values: 1x60}
      - {series: 'vramscope_workload_gpu_busy_seconds_total{instance="n", k8s_namespace_name="ml", k8s_pod_name="deleted"}', values: _x10 2}
      - {series: 'kube_pod_labels{namespace="ml", pod="deleted", label_team="vision"}', values: _x8 1 stale}
      - {series: 'vramscope_workload_gpu_busy_seconds_total{instance="n", k8s_namespace_name="ml", k8s_pod_name="moved"}', values: _x10 4x19 12x9}
      - {series: 'kube_pod_labels{namespace="ml", pod="moved", label_team="vision"}', values: 1x28 stale}
      - {series: 'kube_pod_labels{namespace="ml", pod="moved", label_team="speech"}', values: _x29 1x30}
      - {series: 'vramscope_workload_gpu_busy_seconds_total{instance="n", k8s_namespace_name="ml", k8s_pod_name="unlabelled"}', values: _x10 16}
      - {series: 'kube_pod_labels{cluster="other", namespace="ml", pod="unlabelled", label_team="strangers"}', values: 1x60}
      - {series: 'vramscope_workload_gpu_busy_seconds_total{instance="n", slurm_job_id="1", slurm_job_account="physics"}', values: _x10 32}
      - {series: 'vramscope_workload_gpu_busy_seconds_total{instance="n", k8s_namespace_name="ml", k8s_pod_name="replicated", slurm_job_id="2", slurm_job_account="biology"}', values: _x10 64}
      - {series: 'vramscope_workload_gpu_busy_seconds_total{instance="n", container_id="c"}', values: _x10 128}
    promql_expr_test:
      - expr: sum_over_time(namespace_account:vramscope_gpu_busy_seconds:increase5m[1d])
        eval_time: 1h
        exp_samples:
          - {labels: '{k8s_namespace_name="ml", label_team="vision"}', value: 7}
          - {labels: '{k8s_namespace_name="ml", label_team="speech"}', value: 8}
          - {labels: '{k8s_namespace_name="ml"}', value: 16}
          - {labels: '{slurm_job_account="physics"}', value: 32}
          - {labels: '{k8s_namespace_name="ml", slurm_job_account="biology"}', value: 64}
          - {labels: '{}', value: 128}

  - name: what is unknown is not recorded
    interval: 1m
    input_series:
      - *agent
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{instance="n", k8s_namespace_name="mig", k8s_pod_name="p"}', values: _x10 60+60x30}
      - {series: 'vramscope_workload_gpu_energy_joules_total{instance="n", k8s_namespace_name="ml", k8s_pod_name="p"}', values: _x10 600+600x30}
    promql_expr_test:
      - expr: '{__name__=~"namespace_account:.+"}'
        eval_time: 30m
        exp_samples:
          - {labels: 'namespace_account:vramscope_gpu_allocated_seconds:increase5m{k8s_namespace_name="mig"}', value: 300}
          - {labels: 'namespace_account:vramscope_gpu_energy_joules:increase5m{k8s_namespace_name="ml"}', value: 3000}

  - name: only the labels of namespaces with GPU workloads are recorded
    interval: 1m
    input_series:
      - {series: 'vramscope_workload_gpu_allocated_seconds_total{k8s_namespace_name="ml", k8s_pod_name="p"}', values: 0+60x30}
      - {series: 'kube_namespace_labels{instance="k0", pod="k0", namespace="ml", label_team="vision"}', values: 1x30}
      - {series: 'kube_namespace_labels{instance="k1", pod="k1", namespace="ml", label_team="vision"}', values: 1x30}
      - {series: 'kube_namespace_labels{instance="k0", pod="k0", namespace="web", label_team="shop"}', values: 1x30}
    promql_expr_test:
      - expr: namespace:vramscope_labels:timestamp
        eval_time: 10m
        exp_samples:
          - {labels: 'namespace:vramscope_labels:timestamp{k8s_namespace_name="ml", label_team="vision"}', value: 600}

  - name: each GPU is allocated, free, broken or unknown
    interval: 1m
    input_series:
      - {series: 'vramscope_source_up{instance="n", source="kubelet"}', values: 1x10}
      - {series: 'vramscope_health_status{instance="n"}', values: 2x10}
      - {series: 'vramscope_gpu_info{instance="n", hw_id="shared", hw_model="H100"}', values: 1x10}
      - {series: 'vramscope_gpu_allocation_share_ratio{instance="n", hw_id="shared", hw_model="H100", k8s_pod_name="a"}', values: 0.5x10}
      - {series: 'vramscope_gpu_allocation_share_ratio{instance="n", hw_id="shared", hw_model="H100", k8s_pod_name="b"}', values: 0.5x10}
      - {series: 'vramscope_gpu_info{instance="n", hw_id="mig", hw_model="H100"}', values: 1x10}
      - {series: 'vramscope_gpu_allocation_share_ratio{instance="n", hw_id="mig", hw_model="H100", mig_id="m", k8s_pod_name="c"}', values: 0.25x10}
      - {series: 'vramscope_gpu_info{instance="n", hw_id="free", hw_model="H100"}', values: 1x10}
      - {series: 'vramscope_health_problem{instance="n", hw_id="free", hw_model="H100", severity="warning"}', values: 1x10}
      - {series: 'vramscope_gpu_info{instance="n", hw_id="lost", hw_model="H100"}', values: 1x10}
      - {series: 'vramscope_health_problem{instance="n", hw_id="lost", hw_model="H100", severity="critical"}', values: 1x10}
      - {series: 'vramscope_source_up{instance="unfit", source="kubelet"}', values: 1x10}
      - {series: 'vramscope_health_status{instance="unfit"}', values: 2x10}
      - {series: 'vramscope_gpu_info{instance="unfit", hw_id="g", hw_model="H100"}', values: 1x10}
      - {series: 'vramscope_health_problem{instance="unfit", problem="nvswitch", severity="critical"}', values: 1x10}
      - {series: 'vramscope_source_up{instance="plain", source="kubelet"}', values: 0x10}
      - {series: 'vramscope_gpu_info{instance="plain", hw_id="g", hw_model="L4"}', values: 1x10}
    promql_expr_test:
      - expr: model_state:vramscope_gpus:sum
        eval_time: 10m
        exp_samples:
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="H100", state="allocated"}', value: 1.25}
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="H100", state="free"}', value: 1.75}
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="H100", state="broken"}', value: 2}
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="H100", state="unknown"}', value: 0}
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="L4", state="unknown"}', value: 1}

  - name: a GPU is not free while a holder's share or the node's health is unknown
    interval: 1m
    input_series:
      - {series: 'vramscope_source_up{instance="hung", source="jobmap"}', values: 1x10}
      - {series: 'vramscope_gpu_info{instance="hung", hw_id="held", hw_model="H100"}', values: 1x10}
      - {series: 'vramscope_gpu_allocation_info{instance="hung", hw_id="held", hw_model="H100", slurm_job_id="1"}', values: 1x10}
      - {series: 'vramscope_gpu_info{instance="hung", hw_id="unheld", hw_model="H100"}', values: 1x10}
      - {series: 'vramscope_gpu_info{instance="hung", hw_id="part", hw_model="H100"}', values: 1x10}
      - {series: 'vramscope_gpu_allocation_info{instance="hung", hw_id="part", hw_model="H100", slurm_job_id="1"}', values: 1x10}
      - {series: 'vramscope_gpu_allocation_share_ratio{instance="hung", hw_id="part", hw_model="H100", slurm_job_id="1"}', values: 0.25x10}
      - {series: 'vramscope_source_up{instance="n", source="jobmap"}', values: 1x10}
      - {series: 'vramscope_health_status{instance="n"}', values: 0x10}
      - {series: 'vramscope_gpu_info{instance="n", hw_id="held", hw_model="A100"}', values: 1x10}
      - {series: 'vramscope_gpu_allocation_info{instance="n", hw_id="held", hw_model="A100", slurm_job_id="1"}', values: 1x10}
      - {series: 'vramscope_gpu_info{instance="n", hw_id="unheld", hw_model="A100"}', values: 1x10}
    promql_expr_test:
      - expr: model_state:vramscope_gpus:sum
        eval_time: 10m
        exp_samples:
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="H100", state="allocated"}', value: 0.25}
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="H100", state="unknown"}', value: 2.75}
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="A100", state="allocated"}', value: 0}
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="A100", state="free"}', value: 1}
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="A100", state="broken"}', value: 0}
          - {labels: 'model_state:vramscope_gpus:sum{hw_model="A100", state="unknown"}', value: 1}
