rule_files: [../rules/gpuward-health.yaml]
tests:
  - name: a GPU falls off the bus, and all that follows is one alert until it is repaired
    interval: 1m
    input_series:
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: _x2 1x7 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="device-lost", severity="failed", action="reboot"}'
        values: _x3 1x6 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", reason="device-missing", severity="failed", action="reboot"}'
        values: _x4 1x5 stale
      - series: 'gpuward_quarantine_applied{job="gpuward", node="a", dry_run="false"}'
        values: 0x2 1x20
    alert_rule_test:
      - {eval_time: 1m, alertname: GpuwardDeviceFailed, exp_alerts: []}
      - eval_time: 2m
        alertname: GpuwardDeviceFailed
        exp_alerts:
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: a, device: "0000:3b:00", needs_person: "false", incident: "a/0000:3b:00"}
            exp_annotations:
              summary: 'a: GPU 3 has failed: xid-79'
              description: 'Action: reboot for xid-79. The card is GPU-3. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
      - eval_time: 5m
        alertname: GpuwardDeviceFailed
        exp_alerts:
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: a, device: "0000:3b:00", needs_person: "false", incident: "a/0000:3b:00"}
            exp_annotations:
              summary: 'a: GPU 3 has failed: device-lost, xid-79'
              description: 'Action: reboot for device-lost, reboot for xid-79. The card is GPU-3. It is quarantined.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
      - {eval_time: 5m, alertname: GpuwardDeviceDegraded, exp_alerts: []}
      - {eval_time: 5m, alertname: GpuwardDrill, exp_alerts: []}
      - {eval_time: 10m, alertname: GpuwardDeviceFailed, exp_alerts: []}

  - name: a DCU, an NVSwitch, a device with no address and a whole node are each named
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", pci="0000:a1:00.0"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", reason="dcu-ecc-uncorrected", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="b", vendor="nvidia", pci="0000:c1:00", reason="sxid-12020", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="c", reason="device-missing", severity="failed", action="reboot"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="d", vendor="nvidia", gpu="1"}'
        values: 1x9
      - series: 'gpuward_fault_active{job="gpuward", node="d", vendor="nvidia", gpu="1", reason="device-lost", severity="failed", action="reboot"}'
        values: 1x120
    alert_rule_test:
      - eval_time: 1m
        alertname: GpuwardDeviceFailed
        exp_alerts:
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: a, device: "0000:a1:00", needs_person: "false", incident: "a/0000:a1:00"}
            exp_annotations:
              summary: 'a: DCU 0 has failed: dcu-ecc-uncorrected'
              description: 'Action: reboot for dcu-ecc-uncorrected. The card is DCU-0. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: b, device: "0000:c1:00", needs_person: "false", incident: "b/0000:c1:00"}
            exp_annotations:
              summary: 'b: the device at 0000:c1:00 has failed: sxid-12020'
              description: 'Action: reboot for sxid-12020. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: c, needs_person: "false", incident: "c/"}
            exp_annotations:
              summary: 'c: the node has failed: device-missing'
              description: 'Action: reboot for device-missing. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: d, device: nvidia-1, needs_person: "false", incident: "d/nvidia-1"}
            exp_annotations:
              summary: 'd: GPU 1 has failed: device-lost'
              description: 'Action: reboot for device-lost. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed

  - name: the alert is the same one through a long reboot, a new pod and a driver that has not loaded
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", instance="a:9400", node="a"}'
        values: 1x4 0x29 1x20
      - series: 'gpuward_build_info{job="gpuward", node="a", pod="old"}'
        values: 1x4 stale
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0", pod="old"}'
        values: 1x4 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot", pod="old"}'
        values: 1x4 stale
      - series: 'gpuward_build_info{job="gpuward", node="a", pod="new"}'
        values: _x35 1x20
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot", pod="new"}'
        values: _x35 1x4 stale
    alert_rule_test:
      - {eval_time: 40m, alertname: GpuwardDeviceFailed, exp_alerts: []}
    promql_expr_test:
      - eval_time: 39m
        expr: 'count_over_time(ALERTS{alertname="GpuwardDeviceFailed"}[39m30s])'
        exp_samples:
          - {labels: '{alertname="GpuwardDeviceFailed", alertstate="firing", severity="critical", wave="1970-01-01 00:00:00 +0000 UTC", node="a", device="0000:3b:00", needs_person="false", incident="a/0000:3b:00"}', value: 40}

  - name: the fault of a node that has left the cluster ends, and a cleared one is not revived
    interval: 1m
    input_series:
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x4 stale
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x4 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x4 stale
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", pci="0000:3c:00.0"}'
        values: 1x4 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x2 stale
    alert_rule_test:
      - {eval_time: 21m, alertname: GpuwardDeviceFailed, exp_alerts: []}
    promql_expr_test:
      - eval_time: 15m
        expr: 'count(ALERTS{alertname="GpuwardDeviceFailed"})'
        exp_samples:
          - {labels: '{}', value: 1}

  - name: an agent that is scraped twice gives one alert
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0", instance="one"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0", instance="two"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot", instance="one"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot", instance="two"}'
        values: 1x120
    promql_expr_test:
      - eval_time: 1m
        expr: 'count(ALERTS{alertname="GpuwardDeviceFailed"})'
        exp_samples:
          - {labels: '{}', value: 1}

  - name: a degraded device warns, and does not page
    interval: 1m
    input_series:
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="row-remap-pending", severity="degraded", action="reset"}'
        values: 1x120
    alert_rule_test:
      - {eval_time: 1m, alertname: GpuwardDeviceDegraded, exp_alerts: []}
      - eval_time: 3m
        alertname: GpuwardDeviceDegraded
        exp_alerts:
          - exp_labels: {severity: warning, node: a, device: "0000:3b:00", needs_person: "false", incident: "a/0000:3b:00", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a: GPU 3 is degraded: row-remap-pending'
              description: 'Action: reset for row-remap-pending. The card is GPU-3.'
              runbook: docs/runbooks.md#gpuwarddevicedegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded
      - {eval_time: 3m, alertname: GpuwardDeviceFailed, exp_alerts: []}

  - name: a drill raises its own alert and no other
    interval: 1m
    input_series:
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot", drill="true"}'
        values: 1x120
      - series: 'gpuward_validation_state{job="gpuward", node="a", state="failed"}'
        values: 1x30
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="a", dry_run="false", cause="budget"}'
        values: 1x30
    alert_rule_test:
      - eval_time: 1m
        alertname: GpuwardDrill
        exp_alerts:
          - exp_labels: {severity: info, node: a, device: "0000:3b:00", drill: "true", needs_person: "false"}
            exp_annotations:
              summary: 'a: GPU 3 is in a drill: xid-79'
              description: 'Someone ran `gpuward inject`. It ends by itself.'
              runbook: docs/runbooks.md#gpuwarddrill
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddrill
      - {eval_time: 12m, alertname: GpuwardDeviceFailed, exp_alerts: []}
      - {eval_time: 12m, alertname: GpuwardValidationFailed, exp_alerts: []}
      - {eval_time: 12m, alertname: GpuwardQuarantineWithheld, exp_alerts: []}
      - {eval_time: 12m, alertname: GpuwardBudgetExhausted, exp_alerts: []}

  - name: a burst is one wave though it spans a round time, and a later failure starts its own
    interval: 1m
    input_series:
      - series: 'gpuward_fault_active{job="gpuward", node="first", reason="device-missing", severity="failed", action="reboot"}'
        values: _x19 1x9 stale
      - series: 'gpuward_fault_active{job="gpuward", node="second", reason="device-missing", severity="failed", action="reboot"}'
        values: _x22 1x200
      - series: 'gpuward_fault_active{job="gpuward", node="second", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: _x45 1x200
      - series: 'gpuward_fault_active{job="gpuward", node="later", reason="device-missing", severity="failed", action="reboot"}'
        values: _x26 1x200
      - series: 'gpuward_build_info{job="gpuward", node="first"}'
        values: 1x200
    promql_expr_test:
      - eval_time: 27m
        expr: 'group by (node, wave) (ALERTS{alertname="GpuwardDeviceFailed"})'
        exp_samples:
          - {labels: '{node="first", wave="1970-01-01 00:10:00 +0000 UTC"}', value: 1}
          - {labels: '{node="second", wave="1970-01-01 00:10:00 +0000 UTC"}', value: 1}
          - {labels: '{node="later", wave="1970-01-01 00:20:00 +0000 UTC"}', value: 1}
      - eval_time: 3h
        expr: 'group by (node, wave) (ALERTS{alertname="GpuwardDeviceFailed"})'
        exp_samples:
          - {labels: '{node="second", wave="1970-01-01 00:10:00 +0000 UTC"}', value: 1}
          - {labels: '{node="later", wave="1970-01-01 00:20:00 +0000 UTC"}', value: 1}
