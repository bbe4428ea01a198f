rule_files: [../rules/gpuward-health.yaml, ../rules/gpuward-readings.yaml]
group_eval_order: [gpuward-health, gpuward-readings]
tests:
  - name: each sensor is held to its own lowest limit
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", pci="0000:3c:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", pci="0000:a1:00.0"}'
        values: 1x120
      - series: 'gpuward_temperature_celsius{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", sensor="gpu"}'
        values: 83x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", sensor="gpu", limit="max_operating"}'
        values: 85x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", sensor="gpu", limit="shutdown"}'
        values: 92x30
      - series: 'gpuward_temperature_celsius{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", sensor="gpu"}'
        values: 70x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", sensor="gpu", limit="max_operating"}'
        values: 85x30
      - series: 'gpuward_temperature_celsius{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", sensor="memory"}'
        values: 88x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", sensor="memory", limit="max_operating"}'
        values: 95x30
      - series: 'gpuward_temperature_celsius{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", sensor="memory"}'
        values: 94x30
      - series: 'gpuward_temperature_limit_celsius{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", sensor="memory", limit="critical"}'
        values: 95x30
    alert_rule_test:
      - {eval_time: 9m, alertname: GpuwardDeviceHot, exp_alerts: []}
      - eval_time: 11m
        alertname: GpuwardDeviceHot
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", vendor: "nvidia", gpu: "3", uuid: "GPU-3", device: "0000:3b:00", needs_person: "false"}
            exp_annotations:
              summary: 'a: GPU 3 has 2 °C left to its thermal limit'
              description: 'At the limit it slows down, and with it every job that waits for it.'
              runbook: docs/runbooks.md#gpuwarddevicehot
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicehot
          - exp_labels: {severity: warning, node: "a", vendor: "hygon", gpu: "0", uuid: "DCU-0", device: "0000:a1:00", needs_person: "false"}
            exp_annotations:
              summary: 'a: DCU 0 has 1 °C left to its thermal limit'
              description: 'At the limit it slows down, and with it every job that waits for it.'
              runbook: docs/runbooks.md#gpuwarddevicehot
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicehot

  - name: a margin serves where there is no limit, and with neither nothing is made up
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", pci="0000:3c:00.0"}'
        values: 1x120
      - series: 'gpuward_temperature_margin_celsius{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 1x30
      - series: 'gpuward_temperature_celsius{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", sensor="gpu"}'
        values: 99x30
    alert_rule_test:
      - eval_time: 11m
        alertname: GpuwardDeviceHot
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", vendor: "nvidia", gpu: "3", uuid: "GPU-3", device: "0000:3b:00", needs_person: "false"}
            exp_annotations:
              summary: 'a: GPU 3 has 1 °C left to its thermal limit'
              description: 'At the limit it slows down, and with it every job that waits for it.'
              runbook: docs/runbooks.md#gpuwarddevicehot
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicehot

  - name: corrected errors that begin, beside a few and an old count that a reboot resets
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", pci="0000:3c:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", pci="0000:a1:00.0"}'
        values: 1x120
      - series: 'gpuward_ecc_errors_total{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", type="corrected"}'
        values: 0x60 10+10x59
      - series: 'gpuward_ecc_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", type="corrected"}'
        values: 0+1x120
      - series: 'gpuward_ecc_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", type="corrected"}'
        values: 5000x70 0x50
    alert_rule_test:
      - {eval_time: 80m, alertname: GpuwardCorrectedEccRising, exp_alerts: []}
      - eval_time: 90m
        alertname: GpuwardCorrectedEccRising
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", vendor: "hygon", gpu: "0", uuid: "DCU-0", device: "0000:a1:00", needs_person: "false"}
            exp_annotations:
              summary: 'a: DCU 0 corrected 300 ECC errors in an hour'
              description: 'No data was lost, but its memory may be wearing out.'
              runbook: docs/runbooks.md#gpuwardcorrectedeccrising
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardcorrectedeccrising

  - name: a rate that is no higher than yesterday's is not rising
    interval: 5m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x320
      - series: 'gpuward_ecc_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", type="corrected"}'
        values: 0+50x320
    alert_rule_test:
      - {eval_time: 26h, alertname: GpuwardCorrectedEccRising, exp_alerts: []}
    promql_expr_test:
      - eval_time: 2h
        expr: 'count(ALERTS{alertname="GpuwardCorrectedEccRising", alertstate="firing"})'
        exp_samples:
          - {labels: '{}', value: 1}
