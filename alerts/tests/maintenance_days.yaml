rule_files: [../rules/gpuward-health.yaml]
evaluation_interval: 30m
tests:
  - name: a forgotten maintenance is mentioned, whether its node is on or off, unless it was deleted
    interval: 30m
    input_series:
      - series: 'up{job="gpuward", node="on", instance="on"}'
        values: 1x400
      - series: 'gpuward_build_info{job="gpuward", node="on", instance="on"}'
        values: 1x400
      - series: 'gpuward_maintenance{job="gpuward", node="on"}'
        values: 1x400
      - series: 'up{job="gpuward", node="off", instance="off"}'
        values: 1x2 0x70 stale 0x330
      - series: 'gpuward_build_info{job="gpuward", node="off", instance="off"}'
        values: 1x2 stale
      - series: 'gpuward_maintenance{job="gpuward", node="off"}'
        values: 1x2 stale
      - series: 'up{job="gpuward", node="deleted", instance="deleted"}'
        values: 1x2 stale
      - series: 'gpuward_build_info{job="gpuward", node="deleted", instance="deleted"}'
        values: 1x2 stale
      - series: 'gpuward_maintenance{job="gpuward", node="deleted"}'
        values: 1x2 stale
      - series: 'up{job="gpuward", node="ended", instance="ended"}'
        values: 1x400
      - series: 'gpuward_build_info{job="gpuward", node="ended", instance="ended"}'
        values: 1x400
      - series: 'gpuward_maintenance{job="gpuward", node="ended"}'
        values: 1x100 0x300
    alert_rule_test:
      - {eval_time: 71h, alertname: GpuwardMaintenanceLong, exp_alerts: []}
      - eval_time: 73h
        alertname: GpuwardMaintenanceLong
        exp_alerts:
          - exp_labels: {severity: info, node: "on", needs_person: "false"}
            exp_annotations:
              summary: 'on has been in maintenance for 3 days'
              description: 'It takes no work and raises no other alert until `gpuward maintenance end`.'
              runbook: docs/runbooks.md#gpuwardmaintenancelong
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardmaintenancelong
          - exp_labels: {severity: info, node: "off", needs_person: "false"}
            exp_annotations:
              summary: 'off has been in maintenance for 3 days'
              description: 'It takes no work and raises no other alert until `gpuward maintenance end`.'
              runbook: docs/runbooks.md#gpuwardmaintenancelong
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardmaintenancelong
    promql_expr_test:
      - eval_time: 8d
        expr: 'count by (alertname, node) (ALERTS{alertstate="firing"})'
        exp_samples:
          - {labels: '{alertname="GpuwardMaintenanceLong", node="on"}', value: 1}
          - {labels: '{alertname="GpuwardMaintenanceLong", node="off"}', value: 1}
      - eval_time: 8d
        expr: 'count by (node) (gpuward:node:maintenance)'
        exp_samples:
          - {labels: '{node="on"}', value: 1}
          - {labels: '{node="off"}', value: 1}
