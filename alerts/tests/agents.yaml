rule_files: [../rules/gpuward-health.yaml]
tests:
  - name: an agent that is down, beside one whose new pod answers
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", instance="a:9400", node="a"}'
        values: 1 0x20
      - series: 'up{job="gpuward", instance="b:9400", node="b"}'
        values: 0x20
      - series: 'up{job="gpuward", instance="new:9400", node="b"}'
        values: 1x20
      - series: 'up{job="other", instance="c:9100", node="c"}'
        values: 0x20
    alert_rule_test:
      - {eval_time: 10m, alertname: GpuwardAgentDown, exp_alerts: []}
      - eval_time: 12m
        alertname: GpuwardAgentDown
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", needs_person: "false"}
            exp_annotations:
              summary: 'a: the agent cannot be scraped, so none of its devices is watched'
              description: 'Its taints, and its alerts for faults, stay as they were.'
              runbook: docs/runbooks.md#gpuwardagentdown
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentdown
      - {eval_time: 20m, alertname: GpuwardFleetUnwatched, exp_alerts: []}
      - {eval_time: 20m, alertname: GpuwardAgentsAbsent, exp_alerts: []}

  - name: where up has no node, it is remembered, and failing that the address stands in
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", instance="10.0.0.1:9400"}'
        values: 1 1 0x120
      - series: 'gpuward_build_info{job="gpuward", node="a", instance="10.0.0.1:9400"}'
        values: 1 1 stale
      - series: 'up{job="gpuward", instance="10.0.0.2:9400"}'
        values: 0x120
    alert_rule_test:
      - eval_time: 2h
        alertname: GpuwardAgentDown
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", needs_person: "false"}
            exp_annotations:
              summary: 'a: the agent cannot be scraped, so none of its devices is watched'
              description: 'Its taints, and its alerts for faults, stay as they were.'
              runbook: docs/runbooks.md#gpuwardagentdown
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentdown
          - exp_labels: {severity: warning, node: "10.0.0.2:9400", needs_person: "false"}
            exp_annotations:
              summary: '10.0.0.2:9400: the agent cannot be scraped, so none of its devices is watched'
              description: 'Its taints, and its alerts for faults, stay as they were.'
              runbook: docs/runbooks.md#gpuwardagentdown
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentdown
      - {eval_time: 2h, alertname: GpuwardFleetUnwatched, exp_alerts: []}

  - name: most of the fleet goes dark
    interval: 1m
    input_series:
      - series: 'up{job="gpuward", instance="a:9400", node="a"}'
        values: 0x30
      - series: 'up{job="gpuward", instance="b:9400", node="b"}'
        values: 0x30
      - series: 'up{job="gpuward", instance="c:9400", node="c"}'
        values: 0x30
      - series: 'up{job="gpuward", instance="d:9400", node="d"}'
        values: 1x30
      - series: 'up{job="gpuward", instance="e:9400", node="e"}'
        values: _x15 1x15
      - series: 'up{job="gpuward", instance="f:9400", node="f"}'
        values: _x15 1x15
    alert_rule_test:
      - {eval_time: 7m, alertname: GpuwardFleetUnwatched, exp_alerts: []}
      - eval_time: 9m
        alertname: GpuwardFleetUnwatched
        exp_alerts:
          - exp_labels: {severity: critical, needs_person: "true"}
            exp_annotations:
              summary: '3 agents, over half of the fleet, cannot be scraped'
              description: 'A device that fails on those nodes pages nobody.'
              runbook: docs/runbooks.md#gpuwardfleetunwatched
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardfleetunwatched
      - {eval_time: 16m, alertname: GpuwardFleetUnwatched, exp_alerts: []}

  - name: nothing is scraped under the job's name
    interval: 1m
    input_series:
      - series: 'up{job="other"}'
        values: 1x20
    alert_rule_test:
      - {eval_time: 14m, alertname: GpuwardAgentsAbsent, exp_alerts: []}
      - eval_time: 16m
        alertname: GpuwardAgentsAbsent
        exp_alerts:
          - exp_labels: {severity: warning, job: gpuward, needs_person: "false"}
            exp_annotations:
              summary: 'Prometheus has no gpuward target on any node'
              description: 'The rules expect the agents to be scraped as job="gpuward".'
              runbook: docs/runbooks.md#gpuwardagentsabsent
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentsabsent

  - name: all of a vendor's devices fall silent, with no pause or fault to explain it
    interval: 1m
    input_series:
      - series: 'gpuward_device_up{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0"}'
        values: 0x20
      - series: 'gpuward_device_up{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 0x20
      - series: 'gpuward_device_up{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4"}'
        values: 1x20
      - series: 'gpuward_device_up{job="gpuward", node="b", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 0x20
      - series: 'gpuward_paused{job="gpuward", node="b"}'
        values: 1x70
      - series: 'gpuward_device_up{job="gpuward", node="c", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 0x20
      - series: 'gpuward_fault_active{job="gpuward", node="c", vendor="nvidia", gpu="3", uuid="GPU-3", reason="device-lost", severity="failed", action="reboot"}'
        values: 1x120
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuwardAgentStale, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuwardAgentStale
        exp_alerts:
          - exp_labels: {severity: warning, node: a, vendor: hygon, needs_person: "false"}
            exp_annotations:
              summary: 'a: no hygon device has given a reading for 10 minutes'
              description: 'The agent answers, but the driver hangs, is unloaded or refuses access.'
              runbook: docs/runbooks.md#gpuwardagentstale
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentstale

  - name: a pause that is forgotten, and one that ends
    interval: 1m
    input_series:
      - series: 'gpuward_paused{job="gpuward", node="a"}'
        values: 1x70
      - series: 'gpuward_paused{job="gpuward", node="b"}'
        values: 1x30 0x40
    alert_rule_test:
      - {eval_time: 59m, alertname: GpuwardAgentPaused, exp_alerts: []}
      - eval_time: 61m
        alertname: GpuwardAgentPaused
        exp_alerts:
          - exp_labels: {severity: warning, node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: the agent has been paused for an hour, and reads no device'
              description: 'A `gpuward resume` was forgotten, or a driver upgrade or MIG change is stuck.'
              runbook: docs/runbooks.md#gpuwardagentpaused
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentpaused

  - name: kernel_log_up is 0 for long on one node, and briefly on another
    interval: 1m
    input_series:
      - series: 'gpuward_kernel_log_up{job="gpuward", node="a"}'
        values: 0x20
      - series: 'gpuward_kernel_log_up{job="gpuward", node="b"}'
        values: 1x4 0x4 1x10
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuwardKernelLogDown, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuwardKernelLogDown
        exp_alerts:
          - exp_labels: {severity: warning, node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: the agent cannot read the kernel log'
              description: 'It misses the faults that only the kernel reports, such as SXids.'
              runbook: docs/runbooks.md#gpuwardkernellogdown
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardkernellogdown

  - name: state_up is 0 for long on one node, and briefly on another
    interval: 1m
    input_series:
      - series: 'gpuward_state_up{job="gpuward", node="a"}'
        values: 0x20
      - series: 'gpuward_state_up{job="gpuward", node="b"}'
        values: 1x4 0x4 1x10
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuwardStateNotSaved, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuwardStateNotSaved
        exp_alerts:
          - exp_labels: {severity: warning, node: a, needs_person: "false"}
            exp_annotations:
              summary: 'a: the agent cannot save its state'
              description: 'Detection goes on, but a restart would lose history and the cards'' records.'
              runbook: docs/runbooks.md#gpuwardstatenotsaved
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardstatenotsaved

  - name: sinks that fail, and one that recovers
    interval: 1m
    input_series:
      - series: 'gpuward_sink_up{job="gpuward", node="a", sink="kubernetes"}'
        values: 0x20
      - series: 'gpuward_sink_up{job="gpuward", node="a", sink="mqtt"}'
        values: 0x20
      - series: 'gpuward_sink_up{job="gpuward", node="a", sink="otlp"}'
        values: 0x5 1x15
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuwardSinkFailing, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuwardSinkFailing
        exp_alerts:
          - exp_labels: {severity: warning, node: a, sink: kubernetes, needs_person: "false"}
            exp_annotations:
              summary: 'a: the agent cannot reach its kubernetes sink'
              description: 'It can neither add nor lift a taint.'
              runbook: docs/runbooks.md#gpuwardsinkfailing
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardsinkfailing
          - exp_labels: {severity: warning, node: a, sink: mqtt, needs_person: "false"}
            exp_annotations:
              summary: 'a: the agent cannot reach its mqtt sink'
              description: 'Its other sinks, and its taints, are not affected.'
              runbook: docs/runbooks.md#gpuwardsinkfailing
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardsinkfailing

  - name: a sink drops events, and old drops do not count
    interval: 1m
    input_series:
      - series: 'gpuward_sink_dropped_total{job="gpuward", node="a", sink="mqtt"}'
        values: 0x4 3x60
      - series: 'gpuward_sink_dropped_total{job="gpuward", node="a", sink="otlp"}'
        values: 9x60
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuwardSinkDropping, exp_alerts: []}
      - eval_time: 16m
        alertname: GpuwardSinkDropping
        exp_alerts:
          - exp_labels: {severity: warning, node: a, sink: mqtt, needs_person: "false"}
            exp_annotations:
              summary: 'a: the mqtt sink has dropped events'
              description: '`gpuward events` on the node still has them.'
              runbook: docs/runbooks.md#gpuwardsinkdropping
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardsinkdropping
      - {eval_time: 40m, alertname: GpuwardSinkDropping, exp_alerts: []}
