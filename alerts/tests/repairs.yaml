rule_files: [../rules/gpuward-health.yaml]
tests:
  - name: a stopped repair pages with its cause, also while its agent restarts, and a dry run does not
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x4 0x2 1x5
      - series: 'gpuward_build_info{job="gpuward", node="a", instance="a"}'
        values: 1x4 stale _x2 1x5
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="one", severity="failed", action="reboot"}'
        values: 1x4 stale _x2 1x5
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="one", reason="xid-79", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 1x4 stale _x2 1x5
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="one", summary="The GPU fell off the bus"}'
        values: 1x4 stale _x2 1x5
      - series: 'gpuward_quarantine_applied{job="gpuward", node="a", dry_run="false"}'
        values: 1x4 stale _x2 1x5
      - series: 'gpuward_repair_stopped{job="gpuward", node="a", cause="eviction"}'
        values: _x2 1x2 stale _x2 1x1 stale
      - series: 'gpuward_repair_dry_run{job="gpuward", node="a"}'
        values: 0x12
      - series: 'gpuward_repair_stopped{job="gpuward", node="b", cause="eviction"}'
        values: 1x12
      - series: 'gpuward_repair_dry_run{job="gpuward", node="b"}'
        values: 1x12
    alert_rule_test:
      - {eval_time: 1m, alertname: GpuwardRepairStopped, exp_alerts: []}
      - eval_time: 6m
        alertname: GpuwardRepairStopped
        exp_alerts:
          - exp_labels: {severity: critical, needs_person: "true", node: a, cause: eviction}
            exp_annotations:
              summary: 'a: its repair has stopped: eviction'
              description: '`gpuward status` says what is in the way, and `gpuward repair` takes it up again. The GPU fell off the bus. Action: reboot. Card: GPU-3. No quarantine is reported, so new work may land on it.'
              runbook: docs/runbooks.md#gpuwardrepairstopped
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardrepairstopped
      - {eval_time: 11m, alertname: GpuwardRepairStopped, exp_alerts: []}

  - name: a node that is handed over is a ticket
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x5
      - series: 'gpuward_build_info{job="gpuward", node="a", instance="a"}'
        values: 1x5
      - series: 'gpuward_incident_active{job="gpuward", node="a", incident="one", severity="failed", action="reboot"}'
        values: 1x5
      - series: 'gpuward_incident_info{job="gpuward", node="a", incident="one", reason="xid-79", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 1x5
      - series: 'gpuward_incident_evidence_info{job="gpuward", node="a", incident="one", summary="The GPU fell off the bus"}'
        values: 1x5
      - series: 'gpuward_quarantine_applied{job="gpuward", node="a", dry_run="false"}'
        values: 1x5
      - series: 'gpuward_repair_replacement_needed{job="gpuward", node="a"}'
        values: 0x1 1x3
    alert_rule_test:
      - {eval_time: 1m, alertname: GpuwardReplacementNeeded, exp_alerts: []}
      - eval_time: 3m
        alertname: GpuwardReplacementNeeded
        exp_alerts:
          - exp_labels: {severity: warning, needs_person: "false", node: a}
            exp_annotations:
              summary: 'a needs a new card or machine'
              description: 'Nothing on the node can mend it. The GPU fell off the bus. Action: reboot. Card: GPU-3. It is quarantined.'
              runbook: docs/runbooks.md#gpuwardreplacementneeded
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardreplacementneeded

  - name: three nodes of three reset, reboot and prove themselves, and nobody hears of it
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x4 0x29 1x30
      - series: 'gpuward_build_info{job="gpuward", node="a", instance="a"}'
        values: 1x4 stale _x29 1x30
      - series: 'gpuward_repair_phase{job="gpuward", node="a", phase="rebooting", rung="reboot"}'
        values: 1x4 stale
      - series: 'up{job="gpuward", node="b", instance="b"}'
        values: 1x4 0x29 1x30
      - series: 'gpuward_build_info{job="gpuward", node="b", instance="b"}'
        values: 1x4 stale _x29 1x30
      - series: 'gpuward_repair_phase{job="gpuward", node="b", phase="rebooting", rung="reboot"}'
        values: 1x4 stale
      - series: 'up{job="gpuward", node="c", instance="c"}'
        values: 1x4 0x29 1x30
      - series: 'gpuward_build_info{job="gpuward", node="c", instance="c"}'
        values: 1x4 stale _x29 1x30
      - series: 'gpuward_repair_phase{job="gpuward", node="c", phase="rebooting", rung="reboot"}'
        values: 1x4 stale
      - series: 'gpuward_repair_phase{job="gpuward", node="a", phase="proving", rung="reboot"}'
        values: _x35 1x25 stale
      - series: 'gpuward_validation_awaited{job="gpuward", node="a", check="load-test", what="the load test", taint="unhealthy"}'
        values: _x35 1x25 stale
      - series: 'gpuward_device_up{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: _x35 0x14 1x15
    promql_expr_test:
      - eval_time: 30m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples: []
      - eval_time: 48m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples: []
      - eval_time: 59m
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples: []

  - name: a node that never comes back is paged for, and the queue behind it
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x4 0x55 1x3
      - series: 'gpuward_build_info{job="gpuward", node="a", instance="a"}'
        values: 1x4 stale _x55 1x3
      - series: 'gpuward_repair_phase{job="gpuward", node="a", phase="rebooting", rung="reboot"}'
        values: 1x4 stale
      - series: 'gpuward_repair_phase{job="gpuward", node="a", phase="proving", rung="reboot"}'
        values: _x61 1x3
      - series: 'up{job="gpuward", node="b", instance="b"}'
        values: 1x64
      - series: 'gpuward_build_info{job="gpuward", node="b", instance="b"}'
        values: 1x64
      - series: 'gpuward_repair_phase{job="gpuward", node="b", phase="queued", rung="reset"}'
        values: 1x64
    alert_rule_test:
      - {eval_time: 49m, alertname: GpuwardRepairLeaseHeld, exp_alerts: []}
      - eval_time: 51m
        alertname: GpuwardRepairLeaseHeld
        exp_alerts:
          - exp_labels: {severity: critical, needs_person: "true", node: a}
            exp_annotations:
              summary: 'a has not come back from its repair'
              description: 'It keeps its repair Lease, which other nodes'' repairs may wait for, until it is back or its Node is deleted.'
              runbook: docs/runbooks.md#gpuwardrepairleaseheld
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardrepairleaseheld
      - {eval_time: 54m, alertname: GpuwardRepairsHalted, exp_alerts: []}
      - eval_time: 56m
        alertname: GpuwardRepairsHalted
        exp_alerts:
          - exp_labels: {severity: critical, needs_person: "true"}
            exp_annotations:
              summary: '1 node(s) wait for a repair Lease, and none is being repaired'
              description: 'A node that has not come back may hold it. `gpuward fleet status` names the holder.'
              runbook: docs/runbooks.md#gpuwardrepairshalted
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardrepairshalted
      - {eval_time: 62m, alertname: GpuwardRepairLeaseHeld, exp_alerts: []}
      - {eval_time: 62m, alertname: GpuwardRepairsHalted, exp_alerts: []}

  - name: a deleted node pages nobody, nor a queue that moves between two scrapes
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x4 0x20 stale
      - series: 'gpuward_build_info{job="gpuward", node="a", instance="a"}'
        values: 1x4 stale
      - series: 'gpuward_repair_phase{job="gpuward", node="a", phase="rebooting", rung="reboot"}'
        values: 1x4 stale
      - series: 'up{job="gpuward", node="b", instance="b"}'
        values: 1x60
      - series: 'gpuward_build_info{job="gpuward", node="b", instance="b"}'
        values: 1x60
      - series: 'gpuward_repair_phase{job="gpuward", node="b", phase="queued", rung="reset"}'
        values: 1x60
      - series: 'gpuward_repair_outcomes_total{job="gpuward", node="c", outcome="repaired"}'
        values: 0x30 1x30
    alert_rule_test:
      - {eval_time: 58m, alertname: GpuwardRepairLeaseHeld, exp_alerts: []}
      - {eval_time: 58m, alertname: GpuwardRepairsHalted, exp_alerts: []}

  - name: a load test that cannot run is a ticket only where it is required
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", node="a", instance="a"}'
        values: 1x12
      - series: 'gpuward_build_info{job="gpuward", node="a", instance="a"}'
        values: 1x12
      - series: 'gpuward_validation_awaited{job="gpuward", node="a", check="load-test", what="the load test", taint="unvalidated"}'
        values: 1x12
      - series: 'gpuward_load_test_result{job="gpuward", node="a", vendor="nvidia", gpu="0", result="could-not-test"}'
        values: 1x12
      - series: 'gpuward_load_test_result{job="gpuward", node="a", vendor="nvidia", gpu="1", result="could-not-test"}'
        values: 0x12
      - series: 'gpuward_load_test_result{job="gpuward", node="a", vendor="hygon", gpu="2", result="could-not-test"}'
        values: 1x12
      - series: 'gpuward_load_test_result{job="gpuward", node="auto", vendor="nvidia", gpu="0", result="could-not-test"}'
        values: 1x12
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuwardLoadTestCannotRun, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuwardLoadTestCannotRun
        exp_alerts:
          - exp_labels: {severity: warning, needs_person: "false", node: a}
            exp_annotations:
              summary: 'a: the load test is required, and cannot run on GPU 0, DCU 2'
              description: 'That is no fault of the card, but the node''s taints stay until it has passed. `gpuward status` says why it cannot run.'
              runbook: docs/runbooks.md#gpuwardloadtestcannotrun
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardloadtestcannotrun
