# Written by `python -m dashboards`, from alerts/*.py.
groups:
- name: gpuward-readings
  rules:
  - record: gpuward:device:thermal_headroom_celsius
    expr: |-
      min by (node, vendor, gpu, uuid) (
        min by (node, vendor, gpu, uuid, sensor) (gpuward_temperature_limit_celsius{job="gpuward"})
        - max by (node, vendor, gpu, uuid, sensor) (gpuward_temperature_celsius{job="gpuward"})
        or gpuward_temperature_margin_celsius{job="gpuward"}
      )
  - record: gpuward:device:ecc_corrected:increase1h
    expr: max by (node, vendor, gpu, uuid) (increase(gpuward_ecc_errors_total{job="gpuward", type="corrected"}[1h]))
  - alert: GpuwardDeviceHot
    expr: |-
      (
        ((gpuward:device:thermal_headroom_celsius <= 3) * on (node, vendor, gpu, uuid) group_left (device) gpuward:device:info)
        unless on (node, uuid) gpuward_silence_active{job="gpuward", reason=~"|thermal-slowdown|straggler-thermal|straggler-hot|dcu-overheated|dcu-critical-temperature", uuid!=""}
        unless on (node, device) label_replace(gpuward_silence_active{job="gpuward", reason=~"|thermal-slowdown|straggler-thermal|straggler-hot|dcu-overheated|dcu-critical-temperature", uuid="", subject!=""}, "device", "$1", "subject", "(.+)")
        unless on (node) gpuward_silence_active{job="gpuward", reason=~"|thermal-slowdown|straggler-thermal|straggler-hot|dcu-overheated|dcu-critical-temperature", subject=""}
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $labels.node }}: {{ if $labels.gpu }}{{ if eq $labels.vendor "hygon" }}DCU{{ else }}GPU{{ end
        }} {{ $labels.gpu }}{{ else if $labels.device }}the device at {{ $labels.device }}{{ else }}the
        node{{ end }} has {{ printf "%.0f" $value }} °C left to its thermal limit
      description: At the limit it slows down, and with it every job that waits for it.
      runbook: docs/runbooks.md#gpuwarddevicehot
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicehot
  - alert: GpuwardCorrectedEccRising
    expr: |-
      (
        ((gpuward:device:ecc_corrected:increase1h > 100 unless gpuward:device:ecc_corrected:increase1h < 2 * gpuward:device:ecc_corrected:increase1h offset 1d) * on (node, vendor, gpu, uuid) group_left (device) gpuward:device:info)
        unless on (node, uuid) gpuward_silence_active{job="gpuward", reason=~"|xid-92", uuid!=""}
        unless on (node, device) label_replace(gpuward_silence_active{job="gpuward", reason=~"|xid-92", uuid="", subject!=""}, "device", "$1", "subject", "(.+)")
        unless on (node) gpuward_silence_active{job="gpuward", reason=~"|xid-92", subject=""}
      ) unless on (node) gpuward:node:maintenance
    for: 15m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $labels.node }}: {{ if $labels.gpu }}{{ if eq $labels.vendor "hygon" }}DCU{{ else }}GPU{{ end
        }} {{ $labels.gpu }}{{ else if $labels.device }}the device at {{ $labels.device }}{{ else }}the
        node{{ end }} corrected {{ printf "%.0f" $value }} ECC errors in an hour
      description: No data was lost, but its memory may be wearing out.
      runbook: docs/runbooks.md#gpuwardcorrectedeccrising
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardcorrectedeccrising
