rule_files: [../rules/gpuward-health.yaml]
tests:
  - name: one node's ports are one ticket
    interval: 1m
    input_series:
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="mlx5_0/1", component_kind="rdma-port", reason="rdma-port-down", severity="degraded", action="inspect"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="mlx5_1/1", component_kind="rdma-port", reason="rdma-flapping", severity="degraded", action="inspect"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="b", component="the RDMA fabric", component_kind="rdma-fabric", reason="rdma-fabric-down", severity="degraded", action="inspect"}'
        values: 1x30
    alert_rule_test:
      - {eval_time: 2m, alertname: GpuwardNetworkDegraded, exp_alerts: []}
      - eval_time: 5m
        alertname: GpuwardNetworkDegraded
        exp_alerts:
          - exp_labels: {severity: warning, node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: its network is degraded: rdma-port-down on RDMA port mlx5_0/1, rdma-flapping on RDMA port mlx5_1/1'
              description: 'Check the cable, and the port at the switch.'
              runbook: docs/runbooks.md#gpuwardnetworkdegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkdegraded
          - exp_labels: {severity: warning, node: b, needs_person: "false"}
            exp_annotations:
              summary: 'b: its network is degraded: rdma-fabric-down on the RDMA fabric'
              description: 'Check the cable, and the port at the switch.'
              runbook: docs/runbooks.md#gpuwardnetworkdegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkdegraded
      - {eval_time: 5m, alertname: GpuwardNetworkOutage, exp_alerts: []}
      - {eval_time: 5m, alertname: GpuwardNetworkFailed, exp_alerts: []}
      - {eval_time: 5m, alertname: GpuwardDeviceDegraded, exp_alerts: []}

  - name: a switch's reboot is one ticket, and then the port that does not come back is its own
    interval: 1m
    input_series:
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="mlx5_0/1", component_kind="rdma-port", reason="rdma-port-down", severity="degraded", action="inspect"}'
        values: 1x9 stale
      - series: 'gpuward_fault_active{job="gpuward", node="b", component="mlx5_0/1", component_kind="rdma-port", reason="rdma-port-down", severity="degraded", action="inspect"}'
        values: _ 1x9 stale
      - series: 'gpuward_fault_active{job="gpuward", node="c", component="mlx5_0/1", component_kind="rdma-port", reason="rdma-port-down", severity="degraded", action="inspect"}'
        values: _x2 1x9 stale
      - series: 'gpuward_fault_active{job="gpuward", node="d", component="mlx5_0/1", component_kind="rdma-port", reason="rdma-port-down", severity="degraded", action="inspect"}'
        values: _x2 1x28
    alert_rule_test:
      - eval_time: 6m
        alertname: GpuwardNetworkOutage
        exp_alerts:
          - exp_labels: {severity: warning, wave: "1970-01-01 00:00:00 +0000 UTC", needs_person: "false"}
            exp_annotations:
              summary: '4 nodes have had RDMA faults at about the same time'
              description: 'Look at their switch and the subnet manager. Among them: a, b, c, d.'
              runbook: docs/runbooks.md#gpuwardnetworkoutage
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkoutage
      - {eval_time: 6m, alertname: GpuwardNetworkDegraded, exp_alerts: []}
      - {eval_time: 13m, alertname: GpuwardNetworkDegraded, exp_alerts: []}
      - {eval_time: 13m, alertname: GpuwardNetworkOutage, exp_alerts: []}
    promql_expr_test:
      - eval_time: 20m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing", alertname!="GpuwardAgentsAbsent"})'
        exp_samples:
          - {labels: '{alertname="GpuwardNetworkDegraded", node="d"}', value: 1}

  - name: where an override fails ports, a switch is one wave, and a GPU that fails meanwhile pages apart
    interval: 1m
    input_series:
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="mlx5_0/1", component_kind="rdma-port", reason="rdma-port-down", severity="failed", action="inspect"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="b", component="mlx5_0/1", component_kind="rdma-port", reason="rdma-port-down", severity="failed", action="inspect"}'
        values: 1x30
      - series: 'gpuward_fault_active{job="gpuward", node="c", component="mlx5_0/1", component_kind="rdma-port", reason="rdma-port-down", severity="failed", action="inspect"}'
        values: 1x30
      - series: 'gpuward_quarantine_applied{job="gpuward", node="a", dry_run="false"}'
        values: 1x30
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="b", dry_run="false", cause="budget"}'
        values: 1x30
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="c", dry_run="false", cause="budget"}'
        values: 1x30
      - series: 'gpuward_device_info{job="gpuward", node="g", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:33:00.0"}'
        values: 1x90
      - series: 'gpuward_fault_active{job="gpuward", node="g", vendor="nvidia", gpu="3", uuid="GPU-3", reason="xid-79", severity="failed", action="reboot"}'
        values: _x11 1x19
    alert_rule_test:
      - eval_time: 1m
        alertname: GpuwardNetworkFailed
        exp_alerts:
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: its network has failed: rdma-port-down on RDMA port mlx5_0/1'
              description: '3 nodes had such faults together, so look at their switch first. It is quarantined.'
              runbook: docs/runbooks.md#gpuwardnetworkfailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkfailed
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: b, needs_person: "false"}
            exp_annotations:
              summary: 'b: its network has failed: rdma-port-down on RDMA port mlx5_0/1'
              description: '3 nodes had such faults together, so look at their switch first. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwardnetworkfailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkfailed
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: c, needs_person: "false"}
            exp_annotations:
              summary: 'c: its network has failed: rdma-port-down on RDMA port mlx5_0/1'
              description: '3 nodes had such faults together, so look at their switch first. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwardnetworkfailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkfailed
    promql_expr_test:
      - eval_time: 12m
        expr: 'count by (alertname, wave) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardNetworkFailed", wave="1970-01-01 00:00:00 +0000 UTC"}', value: 3}
          - {labels: '{alertname="GpuwardDeviceFailed", wave="1970-01-01 00:10:00 +0000 UTC"}', value: 1}

  - name: a lone failed port pages, and its withheld taint is a ticket
    interval: 1m
    input_series:
      - series: 'gpuward_fault_active{job="gpuward", node="a", component="mlx5_0/1", component_kind="rdma-port", reason="rdma-port-down", severity="failed", action="inspect"}'
        values: 1x30
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="a", dry_run="false", cause="budget"}'
        values: 1x30
    alert_rule_test:
      - eval_time: 1m
        alertname: GpuwardNetworkFailed
        exp_alerts:
          - exp_labels: {severity: critical, wave: "1970-01-01 00:00:00 +0000 UTC", node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: its network has failed: rdma-port-down on RDMA port mlx5_0/1'
              description: 'Check the cable, and the port at the switch. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwardnetworkfailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkfailed
      - eval_time: 6m
        alertname: GpuwardQuarantineWithheld
        exp_alerts:
          - exp_labels: {severity: warning, node: a, cause: budget, needs_person: "true", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: 'a is not tainted, though RDMA port mlx5_0/1 failed'
              description: 'The budget is used up, so new work can still land there.'
              runbook: docs/runbooks.md#gpuwardquarantinewithheld
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardquarantinewithheld

  - name: a NIC that stays unreadable, and one that only resets its firmware
    interval: 1m
    input_series:
      - series: 'gpuward_rdma_readable{job="gpuward", node="a"}'
        values: 0x15
      - series: 'gpuward_rdma_readable{job="gpuward", node="b"}'
        values: 0x3 1x12
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuwardRdmaUnreadable, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuwardRdmaUnreadable
        exp_alerts:
          - exp_labels: {severity: warning, node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: the agent cannot read an RDMA device'
              description: 'A fault of its ports may go unseen. `gpuward status` names the device.'
              runbook: docs/runbooks.md#gpuwardrdmaunreadable
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardrdmaunreadable
