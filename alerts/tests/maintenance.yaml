rule_files: [../rules/gpuward-health.yaml]
tests:
  - name: a rack is switched off in maintenance, and only the node that was not in it is missed
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x4 0x40
      - series: 'gpuward_build_info{job="gpuward", node="a", instance="a"}'
        values: 1x4 stale
      - series: 'gpuward_maintenance{job="gpuward", node="a"}'
        values: 0x1 1x2 stale
      - series: 'up{job="gpuward", node="b", instance="b"}'
        values: 1x4 0x40
      - series: 'gpuward_build_info{job="gpuward", node="b", instance="b"}'
        values: 1x4 stale
      - series: 'gpuward_maintenance{job="gpuward", node="b"}'
        values: 0x1 1x2 stale
      - series: 'up{job="gpuward", node="c", instance="c"}'
        values: 1x4 0x40
      - series: 'gpuward_build_info{job="gpuward", node="c", instance="c"}'
        values: 1x4 stale
      - series: 'gpuward_maintenance{job="gpuward", node="c"}'
        values: 0x1 1x2 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x4 stale
      - series: 'up{job="gpuward", node="d", instance="d"}'
        values: 1x4 0x40
      - series: 'gpuward_build_info{job="gpuward", node="d", instance="d"}'
        values: 1x4 stale
      - series: 'gpuward_maintenance{job="gpuward", node="d"}'
        values: 0x4 stale
    promql_expr_test:
      - eval_time: 1m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardDeviceFailed", node="a"}', value: 1}
      - eval_time: 3m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples: []
      - eval_time: 30m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardAgentDown", node="d"}', value: 1}

  - name: the validation at the end is quiet, until it fails or has taken an hour
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="passes", instance="passes"}'
        values: 1x90
      - series: 'gpuward_build_info{job="gpuward", node="passes", instance="passes"}'
        values: 1x90
      - series: 'gpuward_maintenance{job="gpuward", node="passes"}'
        values: 1x4 0x85
      - series: 'up{job="gpuward", node="fails", instance="fails"}'
        values: 1x90
      - series: 'gpuward_build_info{job="gpuward", node="fails", instance="fails"}'
        values: 1x90
      - series: 'gpuward_quarantine_applied{job="gpuward", node="fails", dry_run="false"}'
        values: 0x9 1x80
      - series: 'gpuward_maintenance{job="gpuward", node="fails"}'
        values: 1x4 0x85
      - series: 'up{job="gpuward", node="stalls", instance="stalls"}'
        values: 1x90
      - series: 'gpuward_build_info{job="gpuward", node="stalls", instance="stalls"}'
        values: 1x90
      - series: 'gpuward_maintenance{job="gpuward", node="stalls"}'
        values: 1x4 0x85
      - series: 'gpuward_validation_state{job="gpuward", node="passes", state="pending"}'
        values: 1x29 0x60
      - series: 'gpuward_fault_active{job="gpuward", node="passes", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x28 stale
      - series: 'gpuward_validation_state{job="gpuward", node="fails", state="pending"}'
        values: 1x9 0x80
      - series: 'gpuward_fault_active{job="gpuward", node="fails", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: _x10 1x80
      - series: 'gpuward_validation_state{job="gpuward", node="stalls", state="pending"}'
        values: 1x90
      - series: 'gpuward_validation_awaited{job="gpuward", node="stalls", check="operator", what="its validator", taint="maintenance"}'
        values: 1x90
    promql_expr_test:
      - eval_time: 9m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples: []
      - eval_time: 10m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardDeviceFailed", node="fails"}', value: 1}
      - eval_time: 60m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardDeviceFailed", node="fails"}', value: 1}
      - eval_time: 85m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardDeviceFailed", node="fails"}', value: 1}
          - {labels: '{alertname="GpuwardTaintHeld", node="stalls"}', value: 1}

  - name: a node that has passed is watched again, though its validation starts anew
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x90
      - series: 'gpuward_build_info{job="gpuward", node="a", instance="a"}'
        values: 1x90
      - series: 'gpuward_maintenance{job="gpuward", node="a"}'
        values: 1x4 0x30
      - series: 'gpuward_validation_state{job="gpuward", node="a", state="pending"}'
        values: 1x5 0 1x30
      - series: 'gpuward_kernel_log_up{job="gpuward", node="a"}'
        values: 0x30
    promql_expr_test:
      - eval_time: 15m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples: []
      - eval_time: 17m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardKernelLogDown", node="a"}', value: 1}
