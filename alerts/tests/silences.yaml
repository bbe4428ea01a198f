rule_files: [../rules/gpuward-health.yaml, ../rules/gpuward-readings.yaml, ../rules/gpuward-workloads.yaml]
group_eval_order: [gpuward-health, gpuward-readings, gpuward-workloads]
tests:
  - name: a silence covers its own card's heat, by UUID, by slot or for the node, and no other's
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x90
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="1", uuid="GPU-1", pci="0000:31:00.0"}'
        values: 1x90
      - series: 'gpuward_temperature_celsius{job="gpuward", node="a", vendor="nvidia", gpu="1", uuid="GPU-1", sensor="gpu"}'
        values: 84x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="a", vendor="nvidia", gpu="1", uuid="GPU-1", sensor="gpu", limit="slowdown"}'
        values: 85x30
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="2", uuid="GPU-2", pci="0000:32:00.0"}'
        values: 1x90
      - series: 'gpuward_temperature_celsius{job="gpuward", node="a", vendor="nvidia", gpu="2", uuid="GPU-2", sensor="gpu"}'
        values: 84x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="a", vendor="nvidia", gpu="2", uuid="GPU-2", sensor="gpu", limit="slowdown"}'
        values: 85x30
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:33:00.0"}'
        values: 1x90
      - series: 'gpuward_temperature_celsius{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", sensor="gpu"}'
        values: 84x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", sensor="gpu", limit="slowdown"}'
        values: 85x30
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", pci="0000:34:00.0"}'
        values: 1x90
      - series: 'gpuward_temperature_celsius{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", sensor="gpu"}'
        values: 84x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", sensor="gpu", limit="slowdown"}'
        values: 85x30
      - series: 'gpuward_device_info{job="gpuward", node="b", vendor="nvidia", gpu="1", uuid="GPU-1", pci="0000:31:00.0"}'
        values: 1x90
      - series: 'gpuward_temperature_celsius{job="gpuward", node="b", vendor="nvidia", gpu="1", uuid="GPU-1", sensor="gpu"}'
        values: 84x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="b", vendor="nvidia", gpu="1", uuid="GPU-1", sensor="gpu", limit="slowdown"}'
        values: 85x30
      - series: 'gpuward_silence_active{job="gpuward", node="a", reason="thermal-slowdown", subject="0000:31:00", uuid="GPU-1"}'
        values: 1x30
      - series: 'gpuward_silence_active{job="gpuward", node="a", subject="0000:32:00"}'
        values: 1x30
      - series: 'gpuward_silence_active{job="gpuward", node="a", reason="xid-79", subject="0000:33:00", uuid="GPU-3"}'
        values: 1x30
      - series: 'gpuward_silence_active{job="gpuward", node="a", subject="0000:34:00", uuid="GPU-that-was-replaced"}'
        values: 1x30
      - series: 'gpuward_silence_active{job="gpuward", node="b", reason="thermal-slowdown"}'
        values: 1x30
    promql_expr_test:
      - eval_time: 12m
        expr: 'count by (alertname, node, gpu) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardDeviceHot", node="a", gpu="3"}', value: 1}
          - {labels: '{alertname="GpuwardDeviceHot", node="a", gpu="4"}', value: 1}

  - name: what follows from a silenced failure is quiet, and another trouble is not
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="lost", instance="lost"}'
        values: 1x90
      - series: 'gpuward_device_info{job="gpuward", node="lost", vendor="nvidia", gpu="0", uuid="GPU-0", pci="0000:30:00.0"}'
        values: 1x90
      - series: 'gpuward_device_up{job="gpuward", node="lost", vendor="nvidia", gpu="0", uuid="GPU-0"}'
        values: 0x90
      - series: 'gpuward_device_health{job="gpuward", node="lost", vendor="nvidia", gpu="0", uuid="GPU-0", state="unknown"}'
        values: 1x90
      - series: 'gpuward_fault_silenced{job="gpuward", node="lost", vendor="nvidia", gpu="0", uuid="GPU-0", reason="device-lost", severity="failed", action="reboot"}'
        values: 1x90
      - series: 'gpuward_unknown_overdue{job="gpuward", node="lost"}'
        values: 1x90
      - series: 'gpuward_validation_state{job="gpuward", node="lost", state="failed"}'
        values: 1x90
      - series: 'gpuward_validation_awaited{job="gpuward", node="lost", check="devices", what="it", taint="unhealthy"}'
        values: 1x90
      - series: 'gpuward_device_info{job="gpuward", node="hung", vendor="nvidia", gpu="0", uuid="GPU-0", pci="0000:30:00.0"}'
        values: 1x90
      - series: 'gpuward_device_up{job="gpuward", node="hung", vendor="nvidia", gpu="0", uuid="GPU-0"}'
        values: 0x90
      - series: 'gpuward_device_health{job="gpuward", node="hung", vendor="nvidia", gpu="0", uuid="GPU-0", state="unknown"}'
        values: 1x90
      - series: 'gpuward_fault_silenced{job="gpuward", node="hung", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x90
      - series: 'gpuward_unknown_overdue{job="gpuward", node="hung"}'
        values: 1x90
      - series: 'gpuward_validation_state{job="gpuward", node="hung", state="failed"}'
        values: 1x90
      - series: 'gpuward_validation_awaited{job="gpuward", node="hung", check="devices", what="it", taint="unhealthy"}'
        values: 1x90
      - series: 'gpuward_fault_silenced{job="gpuward", node="pulled", reason="device-missing", severity="failed", action="reboot"}'
        values: 1x90
      - series: 'gpuward_validation_state{job="gpuward", node="pulled", state="failed"}'
        values: 1x90
      - series: 'gpuward_validation_awaited{job="gpuward", node="pulled", check="capacity", what="it", taint="unhealthy"}'
        values: 1x90
      - series: 'gpuward_fault_silenced{job="gpuward", node="command", reason="validation-command-failed", severity="failed", action="reboot"}'
        values: 1x90
      - series: 'gpuward_validation_state{job="gpuward", node="command", state="failed"}'
        values: 1x90
      - series: 'gpuward_validation_awaited{job="gpuward", node="command", check="commands", what="it", taint="unhealthy"}'
        values: 1x90
      - series: 'gpuward_device_info{job="gpuward", node="other", vendor="nvidia", gpu="0", uuid="GPU-0", pci="0000:30:00.0"}'
        values: 1x90
      - series: 'gpuward_device_up{job="gpuward", node="other", vendor="nvidia", gpu="0", uuid="GPU-0"}'
        values: 0x90
      - series: 'gpuward_device_health{job="gpuward", node="other", vendor="nvidia", gpu="0", uuid="GPU-0", state="unknown"}'
        values: 1x90
      - series: 'gpuward_fault_silenced{job="gpuward", node="other", vendor="nvidia", gpu="0", uuid="GPU-0", reason="device-lost", severity="failed", action="reboot"}'
        values: 1x90
      - series: 'gpuward_device_info{job="gpuward", node="other", vendor="nvidia", gpu="1", uuid="GPU-1", pci="0000:31:00.0"}'
        values: 1x90
      - series: 'gpuward_device_up{job="gpuward", node="other", vendor="nvidia", gpu="1", uuid="GPU-1"}'
        values: 0x90
      - series: 'gpuward_device_health{job="gpuward", node="other", vendor="nvidia", gpu="1", uuid="GPU-1", state="unknown"}'
        values: 1x90
      - series: 'gpuward_unknown_overdue{job="gpuward", node="other"}'
        values: 1x90
      - series: 'gpuward_validation_state{job="gpuward", node="other", state="failed"}'
        values: 1x90
      - series: 'gpuward_validation_awaited{job="gpuward", node="other", check="operator", what="it", taint="unhealthy"}'
        values: 1x90
    promql_expr_test:
      - eval_time: 25m
        expr: 'count by (alertname, node, gpu) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardDeviceUnknown", node="other", gpu="1"}', value: 1}
          - {labels: '{alertname="GpuwardAgentStale", node="other"}', value: 1}
          - {labels: '{alertname="GpuwardTaintHeld", node="other"}', value: 1}
          - {labels: '{alertname="GpuwardValidationFailed", node="other"}', value: 1}

  - name: an application's Xid in a silence or in maintenance is not told, even after its end
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x90
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="1", uuid="GPU-1", pci="0000:31:00.0"}'
        values: 1x90
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="1", uuid="GPU-1"}'
        values: 0x2 1x20
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="1", uuid="GPU-1", xid="31"}'
        values: _x3 1x20
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="2", uuid="GPU-2", pci="0000:32:00.0"}'
        values: 1x90
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="2", uuid="GPU-2"}'
        values: 0x2 1x20
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="2", uuid="GPU-2", xid="31"}'
        values: _x3 1x20
      - series: 'gpuward_device_info{job="gpuward", node="m", vendor="nvidia", gpu="1", uuid="GPU-1", pci="0000:31:00.0"}'
        values: 1x90
      - series: 'gpuward_xids_total{job="gpuward", node="m", vendor="nvidia", gpu="1", uuid="GPU-1"}'
        values: 0x2 1x20
      - series: 'gpuward_xid_errors_total{job="gpuward", node="m", vendor="nvidia", gpu="1", uuid="GPU-1", xid="31"}'
        values: _x3 1x20
      - series: 'gpuward_silence_active{job="gpuward", node="a", reason="xid-31", subject="0000:31:00", uuid="GPU-1"}'
        values: 1x5 stale
      - series: 'gpuward_build_info{job="gpuward", node="m", instance="m"}'
        values: 1x90
      - series: 'gpuward_maintenance{job="gpuward", node="m"}'
        values: 1x5 0x20
    promql_expr_test:
      - eval_time: 4m
        expr: 'count by (alertname, node, gpu) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardApplicationXid", node="a", gpu="2"}', value: 1}
      - eval_time: 10m
        expr: 'count by (alertname, node, gpu) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardApplicationXid", node="a", gpu="2"}', value: 1}
