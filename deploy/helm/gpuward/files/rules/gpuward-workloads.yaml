# Written by `python -m dashboards`, from alerts/*.py.
groups:
- name: gpuward-workloads
  rules:
  - record: gpuward:holder:info
    expr: group by (node, vendor, gpu, uuid, workload_namespace, workload_pod) (gpuward_allocation_info{job="gpuward"})
  - record: gpuward:holder:held_devices
    expr: |-
      sum by (node, vendor, gpu, uuid, workload_namespace, workload_pod) (
        max by (node, vendor, gpu, uuid, workload_namespace, workload_pod, workload_container) (rate(gpuward_workload_allocated_seconds_total{job="gpuward"}[5m]))
      )
  - record: gpuward:holder:busy_devices
    expr: |-
      sum by (node, vendor, gpu, uuid, workload_namespace, workload_pod) (
        max by (node, vendor, gpu, uuid, workload_namespace, workload_pod, workload_container) (rate(gpuward_workload_busy_seconds_total{job="gpuward"}[5m]))
      )
      unless on (node, vendor, gpu, uuid, workload_namespace, workload_pod) (
        gpuward:holder:info unless on (node, vendor, gpu, uuid, workload_namespace, workload_pod) gpuward_workload_utilization_ratio{job="gpuward"}
      )
  - record: gpuward:holder:power_watts
    expr: |-
      sum by (node, vendor, gpu, uuid, workload_namespace, workload_pod) (
        max by (node, vendor, gpu, uuid, workload_namespace, workload_pod, workload_container) (rate(gpuward_workload_energy_joules_total{job="gpuward"}[5m]))
      )
      unless on (node, vendor, gpu, uuid) gpuward_device_up{job="gpuward"} == 0
  - record: gpuward:holder:idle_devices
    expr: |-
      gpuward:holder:held_devices
      and gpuward:holder:busy_devices / gpuward:holder:held_devices < 0.01
      and gpuward:holder:info
  - alert: GpuwardDeviceIdle
    expr: |-
      (
        (gpuward:holder:idle_devices) * on (node, vendor, gpu, uuid) group_left (device) gpuward:device:info
      ) unless on (node) gpuward:node:maintenance
    for: 1h
    labels:
      severity: info
      needs_person: 'false'
      namespace: '{{ $labels.workload_namespace }}'
    annotations:
      summary: >-
        {{ $labels.node }}: {{ if $labels.gpu }}{{ if eq $labels.vendor "hygon" }}DCU{{ else }}GPU{{ end
        }} {{ $labels.gpu }}{{ else if $labels.device }}the device at {{ $labels.device }}{{ else }}the
        node{{ end }} has been held but idle for an hour, by {{ $labels.workload_namespace }}/{{ $labels.workload_pod
        }}
      description: The pod uses under 1% of what it holds.
      runbook: docs/runbooks.md#gpuwarddeviceidle
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddeviceidle
  - record: gpuward:device:xids
    expr: max by (node, vendor, gpu, uuid) (gpuward_xids_total{job="gpuward"})
  - record: gpuward:device:application_xids
    expr: |-
      max by (node, vendor, gpu, uuid, xid) (
        gpuward_xid_errors_total{job="gpuward", vendor="nvidia", xid=~"8|11|13|25|31|32|39|40|41|43|45|60|68|69|70|71|72|75|76|77|80|82|83|84|85|86|88|89|96|97|98|99|100|101|102|103|104|105|126|127|128|129|130|131|132|133|134|135|137|139|94"}
        or gpuward_xid_errors_total{job="gpuward", vendor="hygon", xid=~"81"}
      )
      or (0 * last_over_time(gpuward:device:application_xids[15m] offset 1ms) and on (node, vendor, gpu, uuid) gpuward_xids_total{job="gpuward"})
  - record: gpuward:device:application_xids:new
    expr: |-
      (gpuward:device:application_xids unless gpuward:device:application_xids <= last_over_time(gpuward:device:application_xids[15m] offset 1ms))
      and on (node, vendor, gpu, uuid) last_over_time(gpuward:device:xids[15m] offset 1ms)
  - record: gpuward:holder:application_xid
    expr: |-
      ((gpuward:holder:info or gpuward:holder:info offset 1ms) and on (node, vendor, gpu, uuid) gpuward:device:application_xids:new)
      or on (node, vendor, gpu, uuid) group by (node, vendor, gpu, uuid) (gpuward:device:application_xids:new)
  - record: gpuward:device:application_xids:unsilenced
    expr: |-
      (((
            label_replace(gpuward:device:application_xids:new{vendor="hygon"}, "reason", "dcu-xid-$1", "xid", "(.+)")
            or ignoring (reason) label_replace(gpuward:device:application_xids:new, "reason", "xid-$1", "xid", "(.+)")
          ) * on (node, vendor, gpu, uuid) group_left (device) gpuward:device:info)
        unless on (node, uuid) gpuward_silence_active{job="gpuward", reason=~"", uuid!=""}
        unless on (node, device) label_replace(gpuward_silence_active{job="gpuward", reason=~"", uuid="", subject!=""}, "device", "$1", "subject", "(.+)")
        unless on (node) gpuward_silence_active{job="gpuward", reason=~"", subject=""})
      unless on (node, reason, uuid) gpuward_silence_active{job="gpuward", reason!="", uuid!=""}
      unless on (node, reason, device) label_replace(gpuward_silence_active{job="gpuward", reason!="", uuid="", subject!=""}, "device", "$1", "subject", "(.+)")
      unless on (node, reason) gpuward_silence_active{job="gpuward", reason!="", subject=""}
      unless on (node) gpuward:node:maintenance
  - record: gpuward:holder:application_xid:unsilenced
    expr: gpuward:holder:application_xid and on (node, vendor, gpu, uuid) gpuward:device:application_xids:unsilenced
  - alert: GpuwardApplicationXid
    expr: |-
      (
        (last_over_time(gpuward:holder:application_xid:unsilenced[15m])) * on (node, vendor, gpu, uuid) group_left (device) gpuward:device:info
        unless on (node, workload_namespace, workload_pod) (
          gpuward_incident_workload_info{job="gpuward"}
          and on (node, incident) gpuward_incident_info{job="gpuward", severity="failed"} > time() - 1200
        )
      ) unless on (node) gpuward:node:maintenance
    labels:
      severity: warning
      needs_person: 'false'
      namespace: '{{ $labels.workload_namespace }}'
    annotations:
      summary: >-
        {{ $labels.node }}: {{ if $labels.gpu }}{{ if eq $labels.vendor "hygon" }}DCU{{ else }}GPU{{ end
        }} {{ $labels.gpu }}{{ else if $labels.device }}the device at {{ $labels.device }}{{ else }}the
        node{{ end }} had Xid {{ range $n, $_ := query (printf `last_over_time(gpuward:device:application_xids:unsilenced{node=%q,
        vendor=%q, gpu=%q}[15m])` $labels.node $labels.vendor $labels.gpu) | sortByLabel "xid" }}{{ if
        $n }}, {{ end }}{{ .Labels.xid }}{{ end }}{{ if $labels.workload_pod }} while {{ $labels.workload_namespace
        }}/{{ $labels.workload_pod }} held it{{ end }}
      description: 'The code can cause this, and so can a failure on another node of the job: `gpuward
        fleet job NAMESPACE/POD` tells which. It taints nothing, and every pod that held the device is
        told.'
      runbook: docs/runbooks.md#gpuwardapplicationxid
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardapplicationxid
  - record: gpuward:node:xids
    expr: |-
      sum by (node, vendor, xid) (max by (node, vendor, gpu, uuid, pci, xid) (gpuward_xid_errors_total{job="gpuward"}))
      or (0 * (last_over_time(gpuward:node:xids[15m] offset 1ms) > 0) and on (node) gpuward_build_info{job="gpuward"})
  - record: gpuward:node:xids:new
    expr: |-
      gpuward:node:xids - last_over_time(gpuward:node:xids[15m] offset 1ms) > 0
      or (
        gpuward:node:xids > 0
        unless gpuward:node:xids >= last_over_time(gpuward:node:xids[15m] offset 1ms)
        and on (node) last_over_time(gpuward:device:xids[15m] offset 1ms)
      )
