rule_files: [../rules/gpuward-health.yaml]
tests:
  - name: failed nodes that go untainted
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", pci="0000:3c:00.0"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="device-lost", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="a", dry_run="false", cause="budget"}'
        values: 1x30
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="a", dry_run="false", cause="unchecked"}'
        values: 0x30
      - series: 'gpuward_fault_active{job="gpuward", node="b", reason="device-missing", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="b", dry_run="false", cause="unchecked"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="c", reason="device-missing", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="c", dry_run="false", cause="budget"}'
        values: _x5 1x20
    alert_rule_test:
      - {eval_time: 2m, alertname: GpuwardQuarantineWithheld, exp_alerts: []}
      - {eval_time: 2m, alertname: GpuwardBudgetExhausted, exp_alerts: []}
      - eval_time: 6m
        alertname: GpuwardQuarantineWithheld
        exp_alerts:
          - exp_labels: {severity: warning, node: a, cause: budget, needs_person: "true", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a is not tainted, though GPU 3, GPU 4 failed'
              description: 'The budget is used up, so new work can still land there.'
              runbook: docs/runbooks.md#gpuwardquarantinewithheld
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardquarantinewithheld
          - exp_labels: {severity: warning, node: b, cause: unchecked, needs_person: "true", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'b is not tainted, though the node failed'
              description: 'The budget could not be checked, so new work can still land there.'
              runbook: docs/runbooks.md#gpuwardquarantinewithheld
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardquarantinewithheld
      - eval_time: 6m
        alertname: GpuwardBudgetExhausted
        exp_alerts:
          - exp_labels: {severity: warning, needs_person: "true"}
            exp_annotations:
              summary: 'The quarantine budget is used up, and 2 failed node(s) go untainted'
              description: 'Among them: a, c.'
              runbook: docs/runbooks.md#gpuwardbudgetexhausted
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardbudgetexhausted

  - name: an override and a dry run are meant
    interval: 1m
    input_series:
      - series: 'gpuward_fault_active{job="gpuward", node="a", reason="device-missing", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="a", dry_run="false", cause="override"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="b", reason="device-missing", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="b", dry_run="true", cause="budget"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 10m, alertname: GpuwardQuarantineWithheld, exp_alerts: []}
      - {eval_time: 10m, alertname: GpuwardBudgetExhausted, exp_alerts: []}

  - name: validation that fails, unless a fault or a pause explains it
    interval: 1m
    input_series:
      - series: 'gpuward_validation_state{job="gpuward", node="a", state="failed"}'
        values: 1x70
      - series: 'gpuward_validation_state{job="gpuward", node="b", state="failed"}'
        values: 1x70
      - series: 'gpuward_fault_active{job="gpuward", node="b", reason="device-missing", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_validation_state{job="gpuward", node="c", state="failed"}'
        values: 1x70
      - series: 'gpuward_paused{job="gpuward", node="c"}'
        values: 1x70
      - series: 'gpuward_validation_state{job="gpuward", node="d", state="failed"}'
        values: 0x30
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuwardValidationFailed, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuwardValidationFailed
        exp_alerts:
          - exp_labels: {severity: warning, node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: its devices have failed validation'
              description: 'Its taints stay until it passes. `gpuward validate` names the check.'
              runbook: docs/runbooks.md#gpuwardvalidationfailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardvalidationfailed

  - name: a taint that outlasts its fault is named with what it waits for
    interval: 1m
    input_series:
      - series: 'gpuward_validation_awaited{job="gpuward", node="a", check="operator", what="cuda-ready", taint="unhealthy"}'
        values: 1x9 stale
      - series: 'gpuward_validation_awaited{job="gpuward", node="a", check="capacity", what="nvidia.com/gpu", taint="unhealthy"}'
        values: _x10 1x20
      - series: 'gpuward_validation_awaited{job="gpuward", node="empty", check="devices", what="any device", taint="unvalidated"}'
        values: 1x30
      - series: 'gpuward_validation_awaited{job="gpuward", node="broken", check="faults", what="xid-79", taint="unhealthy"}'
        values: 1x30
      - series: 'gpuward_validation_awaited{job="gpuward", node="at-work", check="commands", what="idle devices"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 19m, alertname: GpuwardTaintHeld, exp_alerts: []}
      - eval_time: 21m
        alertname: GpuwardTaintHeld
        exp_alerts:
          - exp_labels: {severity: warning, node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a has no failed fault, and is still tainted'
              description: 'The unhealthy taint waits for nvidia.com/gpu (check capacity). Restart its device plugin or DRA driver, or skip this check with `gpuward clear`.'
              runbook: docs/runbooks.md#gpuwardtaintheld
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardtaintheld
          - exp_labels: {severity: warning, node: empty, needs_person: "false"}
            exp_annotations:
              summary: 'empty has no failed fault, and is still tainted'
              description: 'The unvalidated taint waits for any device (check devices). `gpuward status` on the node says what to do.'
              runbook: docs/runbooks.md#gpuwardtaintheld
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardtaintheld

  - name: a driver that does not tolerate the taint is one alert for the fleet
    interval: 1m
    input_series:
      - series: 'gpuward_driver_tolerates_taint{job="gpuward", node="a", daemon_set="gpu/driver"}'
        values: 0x20
      - series: 'gpuward_driver_tolerates_taint{job="gpuward", node="b", daemon_set="gpu/driver"}'
        values: 0x20
      - series: 'gpuward_driver_tolerates_taint{job="gpuward", node="c", daemon_set="gpu/mended"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuwardDriverUpgradeAtRisk, exp_alerts: []}
      - eval_time: 16m
        alertname: GpuwardDriverUpgradeAtRisk
        exp_alerts:
          - exp_labels: {severity: warning, daemon_set: gpu/driver, needs_person: "false"}
            exp_annotations:
              summary: 'gpu/driver does not tolerate our taint, on 2 node(s)'
              description: 'While any of them is tainted, the GPU Operator upgrades the driver on none.'
              runbook: docs/runbooks.md#gpuwarddriverupgradeatrisk
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddriverupgradeatrisk

  - name: validation that never ends, on a node that has devices
    interval: 1m
    input_series:
      - series: 'gpuward_validation_state{job="gpuward", node="a", state="pending"}'
        values: 1x70
      - series: 'gpuward_device_up{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 1x70
      - series: 'gpuward_validation_state{job="gpuward", node="no-devices", state="pending"}'
        values: 1x70
    alert_rule_test:
      - {eval_time: 59m, alertname: GpuwardValidationStuck, exp_alerts: []}
      - eval_time: 61m
        alertname: GpuwardValidationStuck
        exp_alerts:
          - exp_labels: {severity: warning, node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: its devices have awaited validation for an hour'
              description: 'Its taints stay until it passes. `gpuward validate` says what it waits for.'
              runbook: docs/runbooks.md#gpuwardvalidationstuck
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardvalidationstuck

  - name: a long unknown names its device where there is one, and spares a driver upgrade
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", pci="0000:3c:00.0"}'
        values: 1x120
      - series: 'gpuward_device_health{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", state="unknown"}'
        values: 1x30
      - series: 'gpuward_device_health{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", state="unknown"}'
        values: 0x30
      - series: 'gpuward_unknown_overdue{job="gpuward", node="a"}'
        values: 0x9 1x20
      - series: 'gpuward_unknown_overdue{job="gpuward", node="b"}'
        values: 0x9 1x20
      - series: 'gpuward_unknown_overdue{job="gpuward", node="c"}'
        values: 0x9 1x20
      - series: 'gpuward_paused{job="gpuward", node="c"}'
        values: 1x70
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuwardDeviceUnknown, exp_alerts: []}
      - eval_time: 16m
        alertname: GpuwardDeviceUnknown
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", vendor: "nvidia", gpu: "3", uuid: "GPU-3", device: "0000:3b:00", needs_person: "false"}
            exp_annotations:
              summary: 'a: GPU 3 has had unknown health for longer than the start-up grace'
              description: 'It is neither healthy nor failed, and no taint is added or lifted for it.'
              runbook: docs/runbooks.md#gpuwarddeviceunknown
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddeviceunknown
          - exp_labels: {severity: warning, node: b, needs_person: "false"}
            exp_annotations:
              summary: 'b: the node has had unknown health for longer than the start-up grace'
              description: 'It is neither healthy nor failed, and no taint is added or lifted for it.'
              runbook: docs/runbooks.md#gpuwarddeviceunknown
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddeviceunknown
