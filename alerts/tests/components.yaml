rule_files: [../rules/gpuward-health.yaml]
tests:
  - name: each kind of component is named, and a degraded one pages nobody
    interval: 1m
    input_series:
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="the host''s memory", component_kind="memory", reason="host-memory-uncorrected", severity="degraded", action="reboot"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="nvme2", component_kind="disk", reason="disk-failed", severity="degraded", action="reboot"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="Fabric Manager", component_kind="service", reason="fabric-manager-down", severity="degraded", action="inspect"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="0000:40:01.1", component_kind="pcie-port", reason="pcie-path-width", severity="degraded", action="inspect"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="0000:5e:00.0", component_kind="rdma-nic", reason="pcie-fatal", severity="degraded", action="reset"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="mlx5_3/1", component_kind="rdma-port", reason="rdma-nic-lost", severity="degraded", action="reboot"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="node", component_kind="rule", reason="lustre-evicted", severity="degraded", action="inspect"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="node", component_kind="rule", reason="scratch-slow", severity="degraded", action="inspect"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 1m, alertname: GpuwardDeviceDegraded, exp_alerts: []}
      - {eval_time: 5m, alertname: GpuwardDeviceFailed, exp_alerts: []}
      - {eval_time: 5m, alertname: GpuwardNetworkDegraded, exp_alerts: []}
      - eval_time: 5m
        alertname: GpuwardDeviceDegraded
        exp_alerts:
          - exp_labels: {severity: warning, node: a, component: "the host's memory", component_kind: memory, needs_person: "false", incident: "a/the host's memory", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a: the host''s memory is degraded: host-memory-uncorrected'
              description: 'Action: reboot for host-memory-uncorrected.'
              runbook: docs/runbooks.md#gpuwarddevicedegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded
          - exp_labels: {severity: warning, node: a, component: "nvme2", component_kind: disk, needs_person: "false", incident: "a/nvme2", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a: nvme2 is degraded: disk-failed'
              description: 'Action: reboot for disk-failed.'
              runbook: docs/runbooks.md#gpuwarddevicedegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded
          - exp_labels: {severity: warning, node: a, component: "Fabric Manager", component_kind: service, needs_person: "false", incident: "a/Fabric Manager", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a: Fabric Manager is degraded: fabric-manager-down'
              description: 'Action: inspect for fabric-manager-down.'
              runbook: docs/runbooks.md#gpuwarddevicedegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded
          - exp_labels: {severity: warning, node: a, component: "0000:40:01.1", component_kind: pcie-port, needs_person: "false", incident: "a/0000:40:01.1", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a: the PCIe port at 0000:40:01.1 is degraded: pcie-path-width'
              description: 'Action: inspect for pcie-path-width.'
              runbook: docs/runbooks.md#gpuwarddevicedegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded
          - exp_labels: {severity: warning, node: a, component: "0000:5e:00.0", component_kind: rdma-nic, needs_person: "false", incident: "a/0000:5e:00.0", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a: the NIC at 0000:5e:00.0 is degraded: pcie-fatal'
              description: 'Action: reset for pcie-fatal.'
              runbook: docs/runbooks.md#gpuwarddevicedegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded
          - exp_labels: {severity: warning, node: a, component: "mlx5_3/1", component_kind: rdma-port, needs_person: "false", incident: "a/mlx5_3/1", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a: RDMA port mlx5_3/1 is degraded: rdma-nic-lost'
              description: 'Action: reboot for rdma-nic-lost.'
              runbook: docs/runbooks.md#gpuwarddevicedegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded
          - exp_labels: {severity: warning, node: a, component: "node", component_kind: rule, needs_person: "false", incident: "a/node", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a: the node is degraded: the rule lustre-evicted, the rule scratch-slow'
              description: 'Action: inspect for lustre-evicted, inspect for scratch-slow.'
              runbook: docs/runbooks.md#gpuwarddevicedegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded

  - name: a failed rule pages beside a failed GPU, and a withheld taint names both
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:33:00.0"}'
        values: 1x90
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="node", component_kind="rule", reason="scratch-gone", severity="failed", action="inspect"}'
        values: 1x30
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="a", dry_run="false", cause="unchecked"}'
        values: 1x30
    alert_rule_test:
      - eval_time: 1m
        alertname: GpuwardDeviceFailed
        exp_alerts:
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: a, device: "0000:33:00", needs_person: "false", incident: "a/0000:33:00"}
            exp_annotations:
              summary: 'a: GPU 3 has failed: xid-79'
              description: 'Action: reboot for xid-79. The card is GPU-3. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: a, component: node, component_kind: rule, needs_person: "false", incident: "a/node"}
            exp_annotations:
              summary: 'a: the node has failed: the rule scratch-gone'
              description: 'Action: inspect for scratch-gone. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
      - eval_time: 6m
        alertname: GpuwardQuarantineWithheld
        exp_alerts:
          - exp_labels: {severity: warning, node: a, cause: unchecked, needs_person: "true", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a is not tainted, though the node, GPU 3 failed'
              description: 'The budget could not be checked, so new work can still land there.'
              runbook: docs/runbooks.md#gpuwardquarantinewithheld
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardquarantinewithheld

  - name: a rule that cannot tell, unless it is silenced or soon can again
    interval: 1m
    input_series:
      - series: 'gpuward_rule_up{job="gpuward", node="a", reason="scratch-gone"}'
        values: 0x30
      - series: 'gpuward_rule_up{job="gpuward", node="a", reason="other"}'
        values: 1x30
      - series: 'gpuward_rule_up{job="gpuward", node="b", reason="scratch-gone"}'
        values: 0x9 1x20
      - series: 'gpuward_rule_up{job="gpuward", node="c", reason="scratch-gone"}'
        values: 0x30
      - series: 'gpuward_silence_active{job="gpuward", node="c", reason="scratch-gone"}'
        values: 1x30
      - series: 'gpuward_rule_up{job="gpuward", node="d", reason="scratch-gone"}'
        values: 0x30
      - series: 'gpuward_silence_active{job="gpuward", node="d"}'
        values: 1x30
      - series: 'gpuward_silence_active{job="gpuward", node="a", subject="0000:33:00", uuid="GPU-3"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuwardRuleUnknown, exp_alerts: []}
      - eval_time: 16m
        alertname: GpuwardRuleUnknown
        exp_alerts:
          - exp_labels: {severity: warning, node: a, reason: scratch-gone, needs_person: "false"}
            exp_annotations:
              summary: 'a: the rule scratch-gone has had no result for 15 minutes'
              description: 'Its command hangs, floods or cannot tell, so it neither raises nor clears its fault. `gpuward status` says why.'
              runbook: docs/runbooks.md#gpuwardruleunknown
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardruleunknown

  - name: an edit of the settings that stays out of force, and one that a rollout takes up
    interval: 1m
    input_series:
      - series: 'gpuward_settings_up{job="gpuward", node="a"}'
        values: 0x30
      - series: 'gpuward_settings_up{job="gpuward", node="b"}'
        values: 0x9 1x20
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuwardSettingsNotInForce, exp_alerts: []}
      - eval_time: 16m
        alertname: GpuwardSettingsNotInForce
        exp_alerts:
          - exp_labels: {severity: warning, node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: an edit of the agent''s settings is not in force'
              description: 'It was refused, or needs a restart. The last good settings still apply, and `gpuward status` names the setting.'
              runbook: docs/runbooks.md#gpuwardsettingsnotinforce
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardsettingsnotinforce
