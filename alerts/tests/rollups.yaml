rule_files: [../rules/gpuward-health.yaml, ../rules/gpuward-workloads.yaml, ../rules/gpuward-rollups.yaml]
group_eval_order: [gpuward-health, gpuward-workloads, gpuward-rollups]
tests:
  - name: capacity is lost by a failure or a real taint, once for each device
    interval: 1m
    input_series:
      - series: 'gpuward_device_health{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", state="healthy"}'
        values: 0x9
      - series: 'gpuward_device_health{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", state="failed"}'
        values: 1x9
      - series: 'gpuward_device_health{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", state="healthy"}'
        values: 1x9
      - series: 'gpuward_device_health{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", state="failed"}'
        values: 0x9
      - series: 'gpuward_device_health{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", state="healthy"}'
        values: 1x9
      - series: 'gpuward_device_health{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", state="failed"}'
        values: 0x9
      - series: 'gpuward_quarantine_applied{job="gpuward", node="a", dry_run="false"}'
        values: 1x9
      - series: 'gpuward_device_health{job="gpuward", node="b", vendor="nvidia", gpu="0", uuid="GPU-0", state="healthy"}'
        values: 0x9
      - series: 'gpuward_device_health{job="gpuward", node="b", vendor="nvidia", gpu="0", uuid="GPU-0", state="failed"}'
        values: 1x9
      - series: 'gpuward_device_health{job="gpuward", node="c", vendor="nvidia", gpu="0", uuid="GPU-0", state="healthy"}'
        values: 1x9
      - series: 'gpuward_device_health{job="gpuward", node="c", vendor="nvidia", gpu="0", uuid="GPU-0", state="failed"}'
        values: 0x9
      - series: 'gpuward_quarantine_applied{job="gpuward", node="c", dry_run="true"}'
        values: 1x9
    promql_expr_test:
      - eval_time: 1m
        expr: 'sum by (vendor) (gpuward:fleet:devices_lost)'
        exp_samples:
          - {labels: '{vendor="nvidia"}', value: 3}
          - {labels: '{vendor="hygon"}', value: 1}

  - name: an absent reading is in no mean and no sum, and a second scrape adds nothing
    interval: 1m
    input_series:
      - series: 'gpuward_device_up{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4"}'
        values: 1x9
      - series: 'gpuward_device_up{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0"}'
        values: 0x9
      - series: 'gpuward_utilization_ratio{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 0.5x9
      - series: 'gpuward_power_watts{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", instance="one"}'
        values: 300x9
      - series: 'gpuward_power_watts{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", instance="two"}'
        values: 300x9
    promql_expr_test:
      - eval_time: 1m
        expr: 'sum by (vendor) (gpuward:fleet:utilization_ratio)'
        exp_samples:
          - {labels: '{vendor="nvidia"}', value: 0.5}
      - eval_time: 1m
        expr: 'sum by (vendor) (gpuward:fleet:power_watts)'
        exp_samples:
          - {labels: '{vendor="nvidia"}', value: 300}

  - name: a shared device adds up to one, and use is of what was measured
    interval: 1m
    input_series:
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="one", workload_container="main"}'
        values: 1x120
      - series: 'gpuward_workload_allocated_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="one", workload_container="main"}'
        values: 0+30x120
      - series: 'gpuward_workload_busy_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="one", workload_container="main"}'
        values: 0+0x120
      - series: 'gpuward_workload_utilization_ratio{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="one", workload_container="main"}'
        values: 0x120
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="two", workload_container="main"}'
        values: 1x120
      - series: 'gpuward_workload_allocated_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="two", workload_container="main"}'
        values: 0+30x120
      - series: 'gpuward_workload_busy_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="two", workload_container="main"}'
        values: 0+15x120
      - series: 'gpuward_workload_utilization_ratio{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="two", workload_container="main"}'
        values: 0.25x120
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", workload_namespace="ml", workload_pod="mig", workload_container="main"}'
        values: 1x120
      - series: 'gpuward_workload_allocated_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", workload_namespace="ml", workload_pod="mig", workload_container="main"}'
        values: 0+60x120
      - series: 'gpuward_workload_energy_joules_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="two", workload_container="main"}'
        values: 0+6000x20
      - series: 'gpuward_workload_energy_joules_total{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", workload_namespace="ml", workload_pod="mig", workload_container="main"}'
        values: 900x20
      - series: 'gpuward_device_up{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4"}'
        values: 0x20
    promql_expr_test:
      - eval_time: 10m
        expr: 'sum(gpuward:namespace:held_devices)'
        exp_samples:
          - {labels: '{}', value: 2}
      - eval_time: 10m
        expr: 'sum(gpuward:namespace:measured_devices)'
        exp_samples:
          - {labels: '{}', value: 1}
      - eval_time: 10m
        expr: 'sum(gpuward:namespace:busy_devices)'
        exp_samples:
          - {labels: '{}', value: 0.25}
      - eval_time: 10m
        expr: 'sum(gpuward:namespace:idle_devices)'
        exp_samples:
          - {labels: '{}', value: 0.5}
      - eval_time: 10m
        expr: 'sum(gpuward:namespace:power_watts)'
        exp_samples:
          - {labels: '{}', value: 100}
      - eval_time: 10m
        expr: 'count(gpuward:holder:power_watts)'
        exp_samples:
          - {labels: '{}', value: 1}
