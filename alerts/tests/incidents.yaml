rule_files: [../rules/gpuward-health.yaml, ../rules/gpuward-workloads.yaml]
group_eval_order: [gpuward-health, gpuward-workloads]
tests:
  - name: a fall and its symptoms on other cards are one alert, which keeps its story through the reboot
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", instance="a", node="a"}'
        values: 1x9 0x29 1x20
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x9 stale _x29 1x20
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="one", severity="failed", action="reboot"}'
        values: 1x9 stale
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="one", severity="failed", action="reboot", class="bus", reason="xid-79", vendor="nvidia", gpu="3", uuid="GPU-3", serial="S3", device="0000:3b:00"}'
        values: 1x9 stale
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="one", summary="The GPU fell off the bus", evidence="Xid 79"}'
        values: 1x9 stale
      - series: 'gpuward_incident_workload_info{job="gpuward", node="a", incident="one", workload_namespace="vision", workload_pod="trainer-3", workload_container="main"}'
        values: 1x9 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x9 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", pci="0000:3c:00", reason="xid-154", severity="failed", action="reboot"}'
        values: 1x9 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", pci="0000:3d:00", reason="nvlink-errors", severity="degraded", action="inspect"}'
        values: 1x9 stale
      - series: 'gpuward_quarantine_applied{job="gpuward", node="a", dry_run="false"}'
        values: 0 1x8 stale
    alert_rule_test:
      - eval_time: 8m
        alertname: GpuwardDeviceFailed
        exp_alerts:
          - exp_labels: {severity: critical, needs_person: "false", wave: "1970-01-01 00:00:00 +0000 UTC", node: a, incident: one, class: bus, device: "0000:3b:00"}
            exp_annotations:
              summary: 'a: GPU 3 has failed: xid-79'
              description: 'The GPU fell off the bus. Action: reboot. Card: serial S3, GPU-3. Job: vision/trainer-3. Evidence: [Xid 79]. It is quarantined.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
      - {eval_time: 8m, alertname: GpuwardDeviceDegraded, exp_alerts: []}
      - {eval_time: 8m, alertname: GpuwardTaintMissing, exp_alerts: []}
      - {eval_time: 41m, alertname: GpuwardDeviceFailed, exp_alerts: []}
    promql_expr_test:
      - eval_time: 39m
        expr: 'count by (incident) (count_over_time(ALERTS{alertname="GpuwardDeviceFailed"}[39m30s]) == 40)'
        exp_samples:
          - {labels: '{incident="one"}', value: 1}
      - eval_time: 39m
        expr: 'group by (serial, evidence) (gpuward:incident)'
        exp_samples:
          - {labels: '{serial="S3", evidence="Xid 79"}', value: 1}
      - eval_time: 50m
        expr: 'count_over_time(ALERTS{needs_person="true", alertstate="firing"}[50m])'
        exp_samples: []

  - name: each incident of a node is an alert of its own
    interval: 1m
    input_series:
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x60
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="one", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="one", severity="failed", action="reboot", class="bus", reason="xid-79", vendor="nvidia", gpu="3", uuid="GPU-3", serial="S3", device="0000:3b:00"}'
        values: 1x60
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="one", summary="The GPU fell off the bus", evidence="Xid 79"}'
        values: 1x60
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="two", severity="failed", action="inspect"}'
        values: _x3 1x60
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="two", severity="failed", action="inspect", class="site", reason="scratch-gone", component="node", component_kind="rule"}'
        values: _x3 1x60
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="two", summary="Scratch is gone", evidence="not mounted"}'
        values: _x3 1x60
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="three", severity="degraded", action="reset"}'
        values: 1x60
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="three", severity="degraded", action="reset", class="memory", reason="xid-63", vendor="nvidia", gpu="5", uuid="GPU-5", device="0000:3e:00"}'
        values: 1x60
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="three", summary="A row remap waits", evidence="Xid 63"}'
        values: 1x60
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="four", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="four", severity="degraded", action="inspect", class="network", reason="rdma-port-down", component="mlx5_0/1", component_kind="rdma-port"}'
        values: 1x60
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="four", summary="A port is down", evidence="polling"}'
        values: 1x60
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="five", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="five", severity="degraded", action="inspect", class="network", reason="rdma-port-down", component="mlx5_1/1", component_kind="rdma-port"}'
        values: 1x60
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="five", summary="A port is down", evidence="polling"}'
        values: 1x60
    alert_rule_test:
      - eval_time: 4m
        alertname: GpuwardDeviceFailed
        exp_alerts:
          - exp_labels: {severity: critical, needs_person: "false", wave: "1970-01-01 00:00:00 +0000 UTC", node: a, incident: one, class: bus, device: "0000:3b:00"}
            exp_annotations:
              summary: 'a: GPU 3 has failed: xid-79'
              description: 'The GPU fell off the bus. Action: reboot. Card: serial S3, GPU-3. Evidence: [Xid 79]. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
          - exp_labels: {severity: critical, needs_person: "false", wave: "1970-01-01 00:00:00 +0000 UTC", node: a, incident: two, class: site, component: node, component_kind: rule}
            exp_annotations:
              summary: 'a: the node has failed: the rule scratch-gone'
              description: 'Scratch is gone. Action: inspect. Evidence: [not mounted]. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwarddevicefailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
      - eval_time: 4m
        alertname: GpuwardDeviceDegraded
        exp_alerts:
          - exp_labels: {severity: warning, needs_person: "false", wave: "1970-01-01 00:00:00 +0000 UTC", node: a, incident: three, class: memory, device: "0000:3e:00"}
            exp_annotations:
              summary: 'a: GPU 5 is degraded: xid-63'
              description: 'A row remap waits. Action: reset. Card: GPU-5. Evidence: [Xid 63].'
              runbook: docs/runbooks.md#gpuwarddevicedegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded
      - eval_time: 4m
        alertname: GpuwardNetworkDegraded
        exp_alerts:
          - exp_labels: {severity: warning, needs_person: "false", node: a, incident: four}
            exp_annotations:
              summary: 'a: its network is degraded: rdma-port-down on RDMA port mlx5_0/1'
              description: 'A port is down. Action: inspect. Evidence: [polling]. Check the cable, and the port at the switch.'
              runbook: docs/runbooks.md#gpuwardnetworkdegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkdegraded
          - exp_labels: {severity: warning, needs_person: "false", node: a, incident: five}
            exp_annotations:
              summary: 'a: its network is degraded: rdma-port-down on RDMA port mlx5_1/1'
              description: 'A port is down. Action: inspect. Evidence: [polling]. Check the cable, and the port at the switch.'
              runbook: docs/runbooks.md#gpuwardnetworkdegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkdegraded

  - name: a fault whose incident is still pending, or has just cleared, makes no second alert
    interval: 1m
    input_series:
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x60
      - series: 'gpuward_incidents_pending{job="gpuward", node="a"}'
        values: 1 0x20
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="one", severity="failed", action="reboot"}'
        values: _ 1x4 stale
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="one", severity="failed", action="reboot", class="bus", reason="xid-79", vendor="nvidia", gpu="3", uuid="GPU-3", serial="S3", device="0000:3b:00"}'
        values: _ 1x4 stale
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="one", summary="The GPU fell off the bus", evidence="Xid 79"}'
        values: _ 1x4 stale
      - series: 'gpuward_fault_active{job="gpuward", node="a", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x6 stale
    promql_expr_test:
      - eval_time: 15m
        expr: 'group by (incident) (count_over_time(ALERTS{alertname="GpuwardDeviceFailed"}[20m]))'
        exp_samples:
          - {labels: '{incident="one"}', value: 1}

  - name: a person is needed only where work still lands on a failed node, and nobody has chosen that
    interval: 1m
    input_series:
      - series: 'gpuward_build_info{job="gpuward", node="refused"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="refused", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_build_info{job="gpuward", node="withheld"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="withheld", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_build_info{job="gpuward", node="tainted"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="tainted", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_build_info{job="gpuward", node="observed"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="observed", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_build_info{job="gpuward", node="overridden"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="overridden", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_build_info{job="gpuward", node="off"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="off", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_build_info{job="gpuward", node="restarted"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="restarted", vendor="nvidia", pci="0000:3b:00", reason="xid-79", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_incident_active{job="gpuward", node="refused", incident="one", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_incident_info{job="gpuward", node="refused", incident="one", severity="failed", action="reboot", class="bus", reason="xid-79", vendor="nvidia", gpu="3", uuid="GPU-3", serial="S3", device="0000:3b:00"}'
        values: 1x60
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="refused", incident="one", summary="The GPU fell off the bus", evidence="Xid 79"}'
        values: 1x60
      - series: 'gpuward_incident_active{job="gpuward", node="withheld", incident="one", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_incident_info{job="gpuward", node="withheld", incident="one", severity="failed", action="reboot", class="bus", reason="xid-79", vendor="nvidia", gpu="3", uuid="GPU-3", serial="S3", device="0000:3b:00"}'
        values: 1x60
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="withheld", incident="one", summary="The GPU fell off the bus", evidence="Xid 79"}'
        values: 1x60
      - series: 'gpuward_quarantine_mode{job="gpuward", node="refused", mode="enforce"}'
        values: 1x60
      - series: 'gpuward_quarantine_applied{job="gpuward", node="refused", dry_run="false"}'
        values: 0x60
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="withheld", dry_run="false", cause="budget"}'
        values: 1x60
      - series: 'gpuward_quarantine_applied{job="gpuward", node="tainted", dry_run="false"}'
        values: 0 1x60
      - series: 'gpuward_quarantine_mode{job="gpuward", node="observed", mode="observe"}'
        values: 1x60
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="observed", dry_run="true", cause="budget"}'
        values: 1x60
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="overridden", dry_run="false", cause="override"}'
        values: 1x60
      - series: 'gpuward_quarantine_mode{job="gpuward", node="off", mode="off"}'
        values: 1x2 stale  # It restarts, and cannot read its Node.
      - series: 'up{job="gpuward", node="off", instance="off"}'
        values: 1x60
      - series: 'gpuward_quarantine_applied{job="gpuward", node="restarted", dry_run="false"}'
        values: 1x2 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuwardTaintMissing, exp_alerts: []}
      - eval_time: 6m
        alertname: GpuwardTaintMissing
        exp_alerts:
          - exp_labels: {severity: warning, needs_person: "true", wave: "1970-01-01 00:00:00 +0000 UTC", node: refused}
            exp_annotations:
              summary: 'refused is not tainted, though GPU 3 failed'
              description: 'The agent cannot write the taint, or is in no cluster, so new work can still land there. The GPU fell off the bus. Action: reboot. Card: serial S3, GPU-3. Evidence: [Xid 79].'
              runbook: docs/runbooks.md#gpuwardtaintmissing
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardtaintmissing
      - eval_time: 6m
        alertname: GpuwardQuarantineWithheld
        exp_alerts:
          - exp_labels: {severity: warning, needs_person: "true", wave: "1970-01-01 00:00:00 +0000 UTC", node: withheld, cause: budget}
            exp_annotations:
              summary: 'withheld is not tainted, though GPU 3 failed'
              description: 'The budget is used up, so new work can still land there. The GPU fell off the bus. Action: reboot. Card: serial S3, GPU-3. Evidence: [Xid 79].'
              runbook: docs/runbooks.md#gpuwardquarantinewithheld
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardquarantinewithheld
      - {eval_time: 6m, alertname: GpuwardManyFailed, exp_alerts: []}
    promql_expr_test:
      - eval_time: 20m
        expr: 'group by (alertname, node) (ALERTS{needs_person="true"})'
        exp_samples:
          - {labels: '{alertname="GpuwardTaintMissing", node="refused"}', value: 1}
          - {labels: '{alertname="GpuwardQuarantineWithheld", node="withheld"}', value: 1}
          - {labels: '{alertname="GpuwardBudgetExhausted"}', value: 1}

  - name: ten nodes together are one more alert, which needs a person once one of them goes untainted
    interval: 1m
    input_series:
      - series: 'gpuward_fault_active{job="gpuward", node="n0", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n0", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n1", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n1", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n2", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n2", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n3", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n3", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n4", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n4", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n5", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n5", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n6", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n6", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n7", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n7", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n8", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n8", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: 1x60
      - series: 'gpuward_fault_active{job="gpuward", node="n9", reason="driver-unresponsive", severity="failed", action="reboot"}'
        values: _x2 1x8 stale
      - series: 'gpuward_fault_active{job="gpuward", node="n9", vendor="nvidia", pci="0000:3b:00", reason="thermal-slowdown", severity="degraded", action="inspect"}'
        values: _x2 1x8 stale
      - series: 'gpuward_quarantine_withheld{job="gpuward", node="n0", dry_run="false", cause="budget"}'
        values: 1x60
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x60
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="one", severity="failed", action="reboot"}'
        values: 1x60
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="one", severity="failed", action="reboot", class="bus", reason="xid-79", vendor="nvidia", gpu="3", uuid="GPU-3", serial="S3", device="0000:3b:00"}'
        values: 1x60
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="one", summary="The GPU fell off the bus", evidence="Xid 79"}'
        values: 1x60
    alert_rule_test:
      - {eval_time: 1m, alertname: GpuwardManyFailed, exp_alerts: []}
      - eval_time: 3m
        alertname: GpuwardManyFailed
        exp_alerts:
          - exp_labels: {severity: critical, needs_person: "false", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: '10 nodes failed at about the same time'
              description: 'Suspect a rollout, power or cooling before the cards. Among them: n0, n1, n2, n3, n4, n5, n6, n7, n8, n9.'
              runbook: docs/runbooks.md#gpuwardmanyfailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardmanyfailed
      - eval_time: 5m
        alertname: GpuwardManyFailed
        exp_alerts:
          - exp_labels: {severity: critical, needs_person: "true", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: '10 nodes failed at about the same time'
              description: 'Suspect a rollout, power or cooling before the cards. Among them: n0, n1, n2, n3, n4, n5, n6, n7, n8, n9.'
              runbook: docs/runbooks.md#gpuwardmanyfailed
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardmanyfailed
      - {eval_time: 12m, alertname: GpuwardManyFailed, exp_alerts: []}
      - {eval_time: 3m, alertname: GpuwardManyDegraded, exp_alerts: []}
      - eval_time: 5m
        alertname: GpuwardManyDegraded
        exp_alerts:
          - exp_labels: {severity: warning, needs_person: "false", wave: "1970-01-01 00:00:00 +0000 UTC"}
            exp_annotations:
              summary: '10 nodes became degraded at about the same time'
              description: 'Suspect a rollout, power or cooling before the cards. Among them: n0, n1, n2, n3, n4, n5, n6, n7, n8, n9.'
              runbook: docs/runbooks.md#gpuwardmanydegraded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardmanydegraded

  - name: the owner of a pod that a failure has hit is not told that its code is to blame
    interval: 1m
    input_series:
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="one", severity="failed", action="reboot"}'
        values: _x2 1x60
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="one", severity="failed", action="reboot", class="bus", reason="xid-79", vendor="nvidia", gpu="3", uuid="GPU-3", serial="S3", device="0000:3b:00"}'
        values: _x2 1x60
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="one", summary="The GPU fell off the bus", evidence="Xid 79"}'
        values: _x2 1x60
      - series: 'gpuward_incident_workload_info{job="gpuward", node="a", incident="one", workload_namespace="vision", workload_pod="trainer-3"}'
        values: _x2 1x60
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-a4", pci="0000:44:00.0"}'
        values: 1x60
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-a4"}'
        values: 0 0 1x60
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-a4", xid="43"}'
        values: _x2 1x60
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-a4", workload_namespace="vision", workload_pod="trainer-3"}'
        values: 1x60
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="5", uuid="GPU-a5", pci="0000:45:00.0"}'
        values: 1x60
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="5", uuid="GPU-a5"}'
        values: 0 0 1x60
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="5", uuid="GPU-a5", xid="43"}'
        values: _x2 1x60
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="5", uuid="GPU-a5", workload_namespace="speech", workload_pod="other"}'
        values: 1x60
    promql_expr_test:
      - eval_time: 30m
        expr: 'group by (workload_pod) (count_over_time(ALERTS{alertname="GpuwardApplicationXid"}[30m]))'
        exp_samples:
          - {labels: '{workload_pod="other"}', value: 1}

  - name: Xids count from their first, through a reboot, but not those from before the node was first seen
    interval: 1m
    input_series:
      - series: 'gpuward_build_info{job="gpuward", node="a"}'
        values: 1x4 stale _x3 1x20
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-a3"}'
        values: 0x4 stale _x3 0x20
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-a3", xid="79"}'
        values: _x2 1 stale
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", pci="0000:3b:00", xid="79"}'
        values: _x3 1 1 stale
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-a3", xid="79", pod="new"}'
        values: _x12 1 3x10
      - series: 'gpuward_build_info{job="gpuward", node="b"}'
        values: 1x60
      - series: 'gpuward_xids_total{job="gpuward", node="b", vendor="nvidia", gpu="0", uuid="GPU-b0"}'
        values: 7x60
      - series: 'gpuward_xid_errors_total{job="gpuward", node="b", vendor="nvidia", gpu="0", uuid="GPU-b0", xid="13"}'
        values: 7x5 8x50
    promql_expr_test:
      - eval_time: 22m
        expr: 'sum by (xid) (sum_over_time(gpuward:node:xids:new[7d]))'
        exp_samples:
          - {labels: '{xid="79"}', value: 4}
          - {labels: '{xid="13"}', value: 1}
