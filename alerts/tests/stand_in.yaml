rule_files: [../rules/*.yaml]
tests:
  - name: a fault that the agent has cleared stops firing, though the stand-in still serves it
    interval: 1m
    input_series:
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x4 stale
      - series: 'gpuward_build_info{job="nvidia-dcgm-exporter", node="a"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="nvidia-dcgm-exporter", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x30
    promql_expr_test:
      - eval_time: 4m
        expr: 'count(ALERTS{alertname="GpuwardDeviceFailed"})'
        exp_samples:
          - {labels: '{}', value: 1}
    alert_rule_test:
      - {eval_time: 5m, alertname: GpuwardDeviceFailed, exp_alerts: []}

  - name: the stand-in does not end the alert of an agent that is down
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", instance="a:9400", node="a"}'
        values: 1x4 0x25
      - series: 'gpuward_build_info{job="gpuward", instance="a:9400", node="a"}'
        values: 1x4 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x4 stale
      - series: 'gpuward_build_info{job="nvidia-dcgm-exporter", node="a"}'
        values: 1x30
    promql_expr_test:
      - eval_time: 25m
        expr: 'count(ALERTS{alertname="GpuwardDeviceFailed"})'
        exp_samples:
          - {labels: '{}', value: 1}

  - name: a fleet with only the stand-in is told that there are no agents, and nothing else
    interval: 1m
    input_series:
      - series: 'up{job="nvidia-dcgm-exporter", instance="a:9400"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="nvidia-dcgm-exporter", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x30
      - series: 'gpuward_kernel_log_up{job="nvidia-dcgm-exporter", node="a"}'
        values: 0x30
      - series: 'gpuward_power_watts{job="nvidia-dcgm-exporter", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 300x30
    promql_expr_test:
      - eval_time: 20m
        expr: 'count by (alertname) (ALERTS)'
        exp_samples:
          - {labels: '{alertname="GpuwardAgentsAbsent"}', value: 1}
      - {eval_time: 20m, expr: 'gpuward:fleet:power_watts', exp_samples: []}
