# Written by `python -m dashboards`, from alerts/*.py.
groups:
- name: gpuward-health
  rules:
  - record: gpuward:target:info
    expr: |-
      topk by (instance) (1, group by (instance, node) (gpuward_build_info{job="gpuward"}))
      or on (instance) (gpuward:target:info and on (instance) up{job="gpuward"})
  - record: gpuward:agent:up
    expr: |-
      max by (node) (
        up{job="gpuward", node!=""}
        or on (instance) up{job="gpuward"} * on (instance) group_left (node) gpuward:target:info
        or on (instance) label_replace(up{job="gpuward"}, "node", "$1", "instance", "(.*)")
      )
  - record: gpuward:agent:maintenance_seen
    expr: |-
      max by (node) (gpuward_maintenance{job="gpuward"} == 1) * time()
      or on (node) (
        last_over_time(gpuward:agent:maintenance_seen[1h]) > time() - 3600
        and on (node) gpuward_validation_state{job="gpuward", state="pending"} == 1
      )
      or on (node) group by (node) (gpuward_build_info{job="gpuward"}) * 0
      or on (node) (last_over_time(gpuward:agent:maintenance_seen[1h]) > 0 and on (node) gpuward:agent:up)
      or on (node) last_over_time(gpuward:agent:maintenance_seen[1h]) > time() - 604800
  - record: gpuward:node:maintenance
    expr: group by (node) (gpuward:agent:maintenance_seen > 0)
  - alert: GpuwardMaintenanceLong
    expr: gpuward:node:maintenance and on (node) last_over_time(gpuward:agent:up[1h])
    for: 3d
    labels:
      severity: info
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }} has been in maintenance for 3 days'
      description: It takes no work and raises no other alert until `gpuward maintenance end`.
      runbook: docs/runbooks.md#gpuwardmaintenancelong
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardmaintenancelong
  - record: gpuward:device:info
    expr: |-
      topk by (node, vendor, gpu, uuid) (1, group by (node, vendor, gpu, uuid, device) (label_replace(
            label_join(gpuward_device_info{job="gpuward"}, "device", "-", "vendor", "gpu"),
            "device", "$1", "pci", "(.+)\\..*"
          )))
  - record: gpuward:fault
    expr: |-
      group by (node, vendor, gpu, uuid, device, component, component_kind, reason, severity, action, drill) (
        gpuward_fault_active{job="gpuward"} * on (node, vendor, gpu, uuid) group_left (device)
        topk by (node, vendor, gpu, uuid) (1, group by (node, vendor, gpu, uuid, device) (label_replace(
              label_join(gpuward_device_info{job="gpuward"}, "device", "-", "vendor", "gpu"),
              "device", "$1", "pci", "(.+)\\..*"
            )))
        or ignoring (device) label_replace(gpuward_fault_active{job="gpuward"}, "device", "$1", "pci", "(.+)")
      )
      or (
        (gpuward:fault{drill=""} unless on (node) gpuward_build_info{job="gpuward"})
        and on (node) (gpuward:agent:up or last_over_time(gpuward_build_info{job="gpuward"}[15m]))
      )
  - record: gpuward:incident
    expr: |-
      topk by (node, incident) (1, group by (node, incident, severity, action) (gpuward_incident_active{job="gpuward"}))
      * on (node, incident) group_left (class, reason, vendor, gpu, uuid, serial, device, component, component_kind, common)
      topk by (node, incident) (1, group by (node, incident, class, reason, vendor, gpu, uuid, serial, device, component, component_kind, common) (gpuward_incident_info{job="gpuward"}))
      * on (node, incident) group_left (summary, evidence)
      topk by (node, incident) (1, group by (node, incident, summary, evidence) (gpuward_incident_evidence_info{job="gpuward"}))
      or (
        (gpuward:incident unless on (node) gpuward_build_info{job="gpuward"})
        and on (node) (gpuward:agent:up or last_over_time(gpuward_build_info{job="gpuward"}[15m]))
      )
  - record: gpuward:device:written_off
    expr: |-
      group by (node, vendor, gpu, uuid) (gpuward_device_up{job="gpuward"} == 0)
      and on (node, vendor, gpu, uuid) gpuward_fault_silenced{job="gpuward", severity="failed"}
  - record: gpuward:node:lacks_a_silenced_card
    expr: |-
      group by (node) (
        gpuward:device:written_off
        or gpuward_fault_silenced{job="gpuward", severity="failed", pci!=""}
        or gpuward_fault_silenced{job="gpuward", severity="failed", reason=~"device-missing|driver-unresponsive"}
      )
  - record: gpuward:node:validation_explained
    expr: |-
      group by (node) (
        gpuward_validation_awaited{job="gpuward", check=~"devices|capacity"} and on (node) gpuward:node:lacks_a_silenced_card
        or gpuward_validation_awaited{job="gpuward", check="commands"}
        and on (node) gpuward_fault_silenced{job="gpuward", severity="failed", reason="validation-command-failed"}
      )
  - record: gpuward:node:repair
    expr: |-
      group by (node, phase, rung) (gpuward_repair_phase{job="gpuward"} == 1 unless on (node) gpuward_repair_dry_run{job="gpuward"} == 1)
      or (
        (gpuward:node:repair unless on (node) gpuward_build_info{job="gpuward"})
        and on (node) (gpuward:agent:up or last_over_time(gpuward_build_info{job="gpuward"}[15m]))
      )
  - record: gpuward:node:repair_stopped
    expr: |-
      group by (node, cause) (gpuward_repair_stopped{job="gpuward"} == 1 unless on (node) gpuward_repair_dry_run{job="gpuward"} == 1)
      or (
        (gpuward:node:repair_stopped unless on (node) gpuward_build_info{job="gpuward"})
        and on (node) (gpuward:agent:up or last_over_time(gpuward_build_info{job="gpuward"}[15m]))
      )
  - record: gpuward:node:replacement_needed
    expr: |-
      group by (node) (gpuward_repair_replacement_needed{job="gpuward"} == 1 unless on (node) gpuward_repair_dry_run{job="gpuward"} == 1)
      or (
        (gpuward:node:replacement_needed unless on (node) gpuward_build_info{job="gpuward"})
        and on (node) (gpuward:agent:up or last_over_time(gpuward_build_info{job="gpuward"}[15m]))
      )
  - record: gpuward:node:network_wave
    expr: |-
      (last_over_time(gpuward:node:network_wave[1h]) and on (node) (group by (node) (gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate", drill=""} or gpuward:incident{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}) unless gpuward:node:maintenance))
      or on (node) (group by (node) (gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate", drill=""} or gpuward:incident{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}) unless gpuward:node:maintenance) * on () group_left () (
        max(gpuward:node:network_wave > time() - 900) or floor(vector(time() / 600)) * 600
      )
  - record: gpuward:node:network_outage
    expr: count_values by (node) ("wave", gpuward:node:network_wave) and on (wave) count by (wave) (count_values
      by (node) ("wave", gpuward:node:network_wave)) >= 3
  - alert: GpuwardNetworkFailed
    expr: |-
      (
        (
          (
            group by (node, incident) (gpuward:incident{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate", severity="failed"})
            or group by (node) (
              gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate", drill="", severity="failed"}
              unless on (node) last_over_time(gpuward:incident{severity=~"failed|failed"}[2m])
              unless on (node) max_over_time(gpuward_incidents_pending{job="gpuward"}[2m]) > 0
            )
          ) unless on (node) gpuward:node:network_outage
          or (group by (node) (gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate", drill="", severity="failed"}) and on (node) gpuward:node:network_outage)
        ) * on (node) group_left () gpuward:node:network_wave
      ) unless on (node) gpuward:node:maintenance
    labels:
      severity: critical
      needs_person: 'false'
      wave: '{{ $value | humanizeTimestamp }}'
    annotations:
      summary: >-
        {{ $labels.node }}: its network has failed: {{ with query (printf `gpuward:incident{node=%q, incident=%q}`
        $labels.node $labels.incident) }}{{ with first . }}{{ .Labels.reason }} on {{ if .Labels.gpu }}{{
        if eq .Labels.vendor "hygon" }}DCU{{ else }}GPU{{ end }} {{ .Labels.gpu }}{{ else if .Labels.device
        }}the device at {{ .Labels.device }}{{ else }}{{ if eq .Labels.component_kind "rdma-port" }}RDMA
        port {{ end }}{{ if eq .Labels.component_kind "rdma-nic" }}the NIC at {{ end }}{{ if eq .Labels.component_kind
        "pcie-port" }}the PCIe port at {{ end }}{{ if eq .Labels.component_kind "rule" }}the {{ end }}{{
        or .Labels.component "the node" }}{{ end }}{{ end }}{{ else }}{{ range $n, $_ := query (printf
        `gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate",
        drill="", severity="failed", node=%q}` $labels.node) | sortByLabel "component" }}{{ if $n }},
        {{ end }}{{ .Labels.reason }} on {{ if .Labels.gpu }}{{ if eq .Labels.vendor "hygon" }}DCU{{ else
        }}GPU{{ end }} {{ .Labels.gpu }}{{ else if .Labels.device }}the device at {{ .Labels.device }}{{
        else }}{{ if eq .Labels.component_kind "rdma-port" }}RDMA port {{ end }}{{ if eq .Labels.component_kind
        "rdma-nic" }}the NIC at {{ end }}{{ if eq .Labels.component_kind "pcie-port" }}the PCIe port at
        {{ end }}{{ if eq .Labels.component_kind "rule" }}the {{ end }}{{ or .Labels.component "the node"
        }}{{ end }}{{ end }}{{ end }}
      description: >-
        {{ with query (printf `gpuward:incident{node=%q, incident=%q}` $labels.node $labels.incident)
        }}{{ with first . }}{{ .Labels.summary }}. Action: {{ .Labels.action }}.{{ if .Labels.common }}
        Several cards fell together, so suspect their board.{{ else if .Labels.serial }} Card: serial
        {{ .Labels.serial }}{{ with .Labels.uuid }}, {{ . }}{{ end }}.{{ else if .Labels.uuid }} Card:
        {{ .Labels.uuid }}.{{ end }}{{ with query (printf `topk(5, group by (workload_namespace, workload_pod)
        (last_over_time(gpuward_incident_workload_info{job="gpuward", node=%q, incident=%q}[1d])))` .Labels.node
        .Labels.incident) }} Job: {{ range $n, $_ := . | sortByLabel "workload_pod" }}{{ if $n }}, {{
        end }}{{ .Labels.workload_namespace }}/{{ .Labels.workload_pod }}{{ end }}.{{ end }}{{ with .Labels.evidence
        }} Evidence: [{{ . }}].{{ end }} {{ end }}{{ else }}{{ end }}{{ with query (printf `count(gpuward:node:network_outage
        and on (wave) gpuward:node:network_outage{node=%q})` $labels.node) }}{{ . | first | value }} nodes
        had such faults together, so look at their switch first.{{ else }}Check the cable, and the port
        at the switch.{{ end }} {{ if query (printf `gpuward_quarantine_applied{job="gpuward", node=%q,
        dry_run="false"} == 1` $labels.node) }}It is quarantined.{{ else }}No quarantine is reported,
        so new work may land on it.{{ end }}
      runbook: docs/runbooks.md#gpuwardnetworkfailed
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkfailed
  - alert: GpuwardNetworkDegraded
    expr: |-
      (
        (
          group by (node, incident) (gpuward:incident{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate", severity="degraded"})
          or group by (node) (
            gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate", drill="", severity="degraded"}
            unless on (node) last_over_time(gpuward:incident{severity=~"degraded|failed"}[2m])
            unless on (node) max_over_time(gpuward_incidents_pending{job="gpuward"}[2m]) > 0
          )
        ) unless on (node) gpuward:node:network_outage
      ) unless on (node) gpuward:node:maintenance
    for: 3m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $labels.node }}: its network is degraded: {{ with query (printf `gpuward:incident{node=%q,
        incident=%q}` $labels.node $labels.incident) }}{{ with first . }}{{ .Labels.reason }} on {{ if
        .Labels.gpu }}{{ if eq .Labels.vendor "hygon" }}DCU{{ else }}GPU{{ end }} {{ .Labels.gpu }}{{
        else if .Labels.device }}the device at {{ .Labels.device }}{{ else }}{{ if eq .Labels.component_kind
        "rdma-port" }}RDMA port {{ end }}{{ if eq .Labels.component_kind "rdma-nic" }}the NIC at {{ end
        }}{{ if eq .Labels.component_kind "pcie-port" }}the PCIe port at {{ end }}{{ if eq .Labels.component_kind
        "rule" }}the {{ end }}{{ or .Labels.component "the node" }}{{ end }}{{ end }}{{ else }}{{ range
        $n, $_ := query (printf `gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate",
        drill="", severity="degraded", node=%q}` $labels.node) | sortByLabel "component" }}{{ if $n }},
        {{ end }}{{ .Labels.reason }} on {{ if .Labels.gpu }}{{ if eq .Labels.vendor "hygon" }}DCU{{ else
        }}GPU{{ end }} {{ .Labels.gpu }}{{ else if .Labels.device }}the device at {{ .Labels.device }}{{
        else }}{{ if eq .Labels.component_kind "rdma-port" }}RDMA port {{ end }}{{ if eq .Labels.component_kind
        "rdma-nic" }}the NIC at {{ end }}{{ if eq .Labels.component_kind "pcie-port" }}the PCIe port at
        {{ end }}{{ if eq .Labels.component_kind "rule" }}the {{ end }}{{ or .Labels.component "the node"
        }}{{ end }}{{ end }}{{ end }}
      description: >-
        {{ with query (printf `gpuward:incident{node=%q, incident=%q}` $labels.node $labels.incident)
        }}{{ with first . }}{{ .Labels.summary }}. Action: {{ .Labels.action }}.{{ if .Labels.common }}
        Several cards fell together, so suspect their board.{{ else if .Labels.serial }} Card: serial
        {{ .Labels.serial }}{{ with .Labels.uuid }}, {{ . }}{{ end }}.{{ else if .Labels.uuid }} Card:
        {{ .Labels.uuid }}.{{ end }}{{ with query (printf `topk(5, group by (workload_namespace, workload_pod)
        (last_over_time(gpuward_incident_workload_info{job="gpuward", node=%q, incident=%q}[1d])))` .Labels.node
        .Labels.incident) }} Job: {{ range $n, $_ := . | sortByLabel "workload_pod" }}{{ if $n }}, {{
        end }}{{ .Labels.workload_namespace }}/{{ .Labels.workload_pod }}{{ end }}.{{ end }}{{ with .Labels.evidence
        }} Evidence: [{{ . }}].{{ end }} {{ end }}{{ else }}{{ end }}Check the cable, and the port at
        the switch.
      runbook: docs/runbooks.md#gpuwardnetworkdegraded
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkdegraded
  - alert: GpuwardNetworkOutage
    expr: count by (wave) (gpuward:node:network_outage) unless on (wave) (gpuward:node:network_outage
      and on (node) gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate",
      drill="", severity="failed"})
    for: 2m
    labels:
      severity: warning
      needs_person: 'false'
      wave: '{{ $labels.wave | humanizeTimestamp }}'
    annotations:
      summary: '{{ $value }} nodes have had RDMA faults at about the same time'
      description: >-
        Look at their switch and the subnet manager. Among them: {{ range $n, $_ := query (printf `topk(10,
        gpuward:node:network_outage{wave=%q})` $labels.wave) | sortByLabel "node" }}{{ if $n }}, {{ end
        }}{{ .Labels.node }}{{ end }}.
      runbook: docs/runbooks.md#gpuwardnetworkoutage
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardnetworkoutage
  - record: gpuward:node:failure_wave
    expr: |-
      (last_over_time(gpuward:node:failure_wave[1h]) and on (node) (group by (node) (gpuward:fault{severity="failed", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"} or gpuward:incident{severity="failed", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}) unless gpuward:node:maintenance))
      or on (node) (group by (node) (gpuward:fault{severity="failed", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"} or gpuward:incident{severity="failed", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}) unless gpuward:node:maintenance) * on () group_left () (
        max(gpuward:node:failure_wave > time() - 900) or floor(vector(time() / 600)) * 600
      )
  - record: gpuward:node:degraded_wave
    expr: |-
      (last_over_time(gpuward:node:degraded_wave[1h]) and on (node) (group by (node) (gpuward:fault{severity="degraded", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"} or gpuward:incident{severity="degraded", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}) unless gpuward:node:maintenance))
      or on (node) (group by (node) (gpuward:fault{severity="degraded", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"} or gpuward:incident{severity="degraded", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}) unless gpuward:node:maintenance) * on () group_left () (
        max(gpuward:node:degraded_wave > time() - 900) or floor(vector(time() / 600)) * 600
      )
  - alert: GpuwardDeviceFailed
    expr: |-
      (
        (
          group by (node, device, component, component_kind, incident, class) (gpuward:incident{severity="failed", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"})
          or label_replace(
            label_join(group by (node, device, component, component_kind) (
                gpuward:fault{severity="failed", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}
                unless (
                  gpuward:fault{device="", reason="device-missing"}
                  and on (node) gpuward:fault{device!="", severity="failed", drill=""}
                )
                unless on (node) last_over_time(gpuward:incident{severity=~"failed|failed"}[2m])
                unless on (node) max_over_time(gpuward_incidents_pending{job="gpuward"}[2m]) > 0
              ), "incident", "/", "node", "device", "component"),
            "incident", "$1/$2$3", "incident", "(.*?)/(.*?)/(.*)"
          )
        ) * on (node) group_left () gpuward:node:failure_wave
      ) unless on (node) gpuward:node:maintenance
    labels:
      severity: critical
      needs_person: 'false'
      wave: '{{ $value | humanizeTimestamp }}'
    annotations:
      summary: >-
        {{ $labels.node }}: {{ with query (printf `gpuward:incident{node=%q, incident=%q}` $labels.node
        $labels.incident) }}{{ with first . }}{{ if .Labels.gpu }}{{ if eq .Labels.vendor "hygon" }}DCU{{
        else }}GPU{{ end }} {{ .Labels.gpu }}{{ else if .Labels.device }}the device at {{ .Labels.device
        }}{{ else }}{{ if eq .Labels.component_kind "rdma-port" }}RDMA port {{ end }}{{ if eq .Labels.component_kind
        "rdma-nic" }}the NIC at {{ end }}{{ if eq .Labels.component_kind "pcie-port" }}the PCIe port at
        {{ end }}{{ if eq .Labels.component_kind "rule" }}the {{ end }}{{ or .Labels.component "the node"
        }}{{ end }} has failed: {{ if eq .Labels.component_kind "rule" }}the rule {{ end }}{{ .Labels.reason
        }}{{ end }}{{ else }}{{ with query (printf `gpuward:fault{node=%q, device=%q, component=%q, component_kind=%q,
        severity="failed", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}`
        $labels.node $labels.device $labels.component $labels.component_kind) }}{{ with first . }}{{ if
        .Labels.gpu }}{{ if eq .Labels.vendor "hygon" }}DCU{{ else }}GPU{{ end }} {{ .Labels.gpu }}{{
        else if .Labels.device }}the device at {{ .Labels.device }}{{ else }}{{ if eq .Labels.component_kind
        "rdma-port" }}RDMA port {{ end }}{{ if eq .Labels.component_kind "rdma-nic" }}the NIC at {{ end
        }}{{ if eq .Labels.component_kind "pcie-port" }}the PCIe port at {{ end }}{{ if eq .Labels.component_kind
        "rule" }}the {{ end }}{{ or .Labels.component "the node" }}{{ end }}{{ end }} has failed: {{ range
        $n, $_ := . | sortByLabel "reason" }}{{ if $n }}, {{ end }}{{ if eq .Labels.component_kind "rule"
        }}the rule {{ end }}{{ .Labels.reason }}{{ end }}{{ end }}{{ end }}
      description: >-
        {{ with query (printf `gpuward:incident{node=%q, incident=%q}` $labels.node $labels.incident)
        }}{{ with first . }}{{ .Labels.summary }}. Action: {{ .Labels.action }}.{{ if .Labels.common }}
        Several cards fell together, so suspect their board.{{ else if .Labels.serial }} Card: serial
        {{ .Labels.serial }}{{ with .Labels.uuid }}, {{ . }}{{ end }}.{{ else if .Labels.uuid }} Card:
        {{ .Labels.uuid }}.{{ end }}{{ with query (printf `topk(5, group by (workload_namespace, workload_pod)
        (last_over_time(gpuward_incident_workload_info{job="gpuward", node=%q, incident=%q}[1d])))` .Labels.node
        .Labels.incident) }} Job: {{ range $n, $_ := . | sortByLabel "workload_pod" }}{{ if $n }}, {{
        end }}{{ .Labels.workload_namespace }}/{{ .Labels.workload_pod }}{{ end }}.{{ end }}{{ with .Labels.evidence
        }} Evidence: [{{ . }}].{{ end }}{{ end }}{{ else }}{{ with query (printf `gpuward:fault{node=%q,
        device=%q, component=%q, component_kind=%q, severity="failed", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}`
        $labels.node $labels.device $labels.component $labels.component_kind) }}Action: {{ range $n, $_
        := . | sortByLabel "reason" }}{{ if $n }}, {{ end }}{{ .Labels.action }} for {{ .Labels.reason
        }}{{ end }}.{{ with (first .).Labels.uuid }} The card is {{ . }}.{{ end }}{{ end }}{{ end }} {{
        if query (printf `gpuward_quarantine_applied{job="gpuward", node=%q, dry_run="false"} == 1` $labels.node)
        }}It is quarantined.{{ else }}No quarantine is reported, so new work may land on it.{{ end }}
      runbook: docs/runbooks.md#gpuwarddevicefailed
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicefailed
  - alert: GpuwardDeviceDegraded
    expr: |-
      (
        (
          group by (node, device, component, component_kind, incident, class) (gpuward:incident{severity="degraded", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"})
          or label_replace(
            label_join(group by (node, device, component, component_kind) (
                gpuward:fault{severity="degraded", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}
                unless on (node) last_over_time(gpuward:incident{severity=~"degraded|failed"}[2m])
                unless on (node) max_over_time(gpuward_incidents_pending{job="gpuward"}[2m]) > 0
              ), "incident", "/", "node", "device", "component"),
            "incident", "$1/$2$3", "incident", "(.*?)/(.*?)/(.*)"
          )
        ) * on (node) group_left () gpuward:node:degraded_wave
      ) unless on (node) gpuward:node:maintenance
    for: 2m
    labels:
      severity: warning
      needs_person: 'false'
      wave: '{{ $value | humanizeTimestamp }}'
    annotations:
      summary: >-
        {{ $labels.node }}: {{ with query (printf `gpuward:incident{node=%q, incident=%q}` $labels.node
        $labels.incident) }}{{ with first . }}{{ if .Labels.gpu }}{{ if eq .Labels.vendor "hygon" }}DCU{{
        else }}GPU{{ end }} {{ .Labels.gpu }}{{ else if .Labels.device }}the device at {{ .Labels.device
        }}{{ else }}{{ if eq .Labels.component_kind "rdma-port" }}RDMA port {{ end }}{{ if eq .Labels.component_kind
        "rdma-nic" }}the NIC at {{ end }}{{ if eq .Labels.component_kind "pcie-port" }}the PCIe port at
        {{ end }}{{ if eq .Labels.component_kind "rule" }}the {{ end }}{{ or .Labels.component "the node"
        }}{{ end }} is degraded: {{ if eq .Labels.component_kind "rule" }}the rule {{ end }}{{ .Labels.reason
        }}{{ end }}{{ else }}{{ with query (printf `gpuward:fault{node=%q, device=%q, component=%q, component_kind=%q,
        severity="degraded", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}`
        $labels.node $labels.device $labels.component $labels.component_kind) }}{{ with first . }}{{ if
        .Labels.gpu }}{{ if eq .Labels.vendor "hygon" }}DCU{{ else }}GPU{{ end }} {{ .Labels.gpu }}{{
        else if .Labels.device }}the device at {{ .Labels.device }}{{ else }}{{ if eq .Labels.component_kind
        "rdma-port" }}RDMA port {{ end }}{{ if eq .Labels.component_kind "rdma-nic" }}the NIC at {{ end
        }}{{ if eq .Labels.component_kind "pcie-port" }}the PCIe port at {{ end }}{{ if eq .Labels.component_kind
        "rule" }}the {{ end }}{{ or .Labels.component "the node" }}{{ end }}{{ end }} is degraded: {{
        range $n, $_ := . | sortByLabel "reason" }}{{ if $n }}, {{ end }}{{ if eq .Labels.component_kind
        "rule" }}the rule {{ end }}{{ .Labels.reason }}{{ end }}{{ end }}{{ end }}
      description: >-
        {{ with query (printf `gpuward:incident{node=%q, incident=%q}` $labels.node $labels.incident)
        }}{{ with first . }}{{ .Labels.summary }}. Action: {{ .Labels.action }}.{{ if .Labels.common }}
        Several cards fell together, so suspect their board.{{ else if .Labels.serial }} Card: serial
        {{ .Labels.serial }}{{ with .Labels.uuid }}, {{ . }}{{ end }}.{{ else if .Labels.uuid }} Card:
        {{ .Labels.uuid }}.{{ end }}{{ with query (printf `topk(5, group by (workload_namespace, workload_pod)
        (last_over_time(gpuward_incident_workload_info{job="gpuward", node=%q, incident=%q}[1d])))` .Labels.node
        .Labels.incident) }} Job: {{ range $n, $_ := . | sortByLabel "workload_pod" }}{{ if $n }}, {{
        end }}{{ .Labels.workload_namespace }}/{{ .Labels.workload_pod }}{{ end }}.{{ end }}{{ with .Labels.evidence
        }} Evidence: [{{ . }}].{{ end }}{{ end }}{{ else }}{{ with query (printf `gpuward:fault{node=%q,
        device=%q, component=%q, component_kind=%q, severity="degraded", drill="", reason!~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}`
        $labels.node $labels.device $labels.component $labels.component_kind) }}Action: {{ range $n, $_
        := . | sortByLabel "reason" }}{{ if $n }}, {{ end }}{{ .Labels.action }} for {{ .Labels.reason
        }}{{ end }}.{{ with (first .).Labels.uuid }} The card is {{ . }}.{{ end }}{{ end }}{{ end }}
      runbook: docs/runbooks.md#gpuwarddevicedegraded
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddevicedegraded
  - alert: GpuwardManyDegraded
    expr: count by (wave, class) (group by (node, wave, class) (ALERTS{alertname="GpuwardDeviceDegraded"}))
      >= 10
    for: 2m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $value }} nodes became degraded at about the same time{{ with $labels.class }}, with trouble
        of the class {{ . }}{{ end }}
      description: >-
        Suspect a rollout, power or cooling before the cards. Among them: {{ range $n, $_ := query (printf
        `topk(10, group by (node) (ALERTS{alertname="GpuwardDeviceDegraded", wave=%q, class=%q}))` $labels.wave
        $labels.class) | sortByLabel "node" }}{{ if $n }}, {{ end }}{{ .Labels.node }}{{ end }}.
      runbook: docs/runbooks.md#gpuwardmanydegraded
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardmanydegraded
  - alert: GpuwardDrill
    expr: |-
      (
        group by (node, device, component, component_kind, drill) (gpuward:fault{drill="true"})
      ) unless on (node) gpuward:node:maintenance
    labels:
      severity: info
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $labels.node }}: {{ with query (printf `gpuward:fault{node=%q, device=%q, component=%q, component_kind=%q,
        drill="true"}` $labels.node $labels.device $labels.component $labels.component_kind) }}{{ with
        first . }}{{ if .Labels.gpu }}{{ if eq .Labels.vendor "hygon" }}DCU{{ else }}GPU{{ end }} {{ .Labels.gpu
        }}{{ else if .Labels.device }}the device at {{ .Labels.device }}{{ else }}{{ if eq .Labels.component_kind
        "rdma-port" }}RDMA port {{ end }}{{ if eq .Labels.component_kind "rdma-nic" }}the NIC at {{ end
        }}{{ if eq .Labels.component_kind "pcie-port" }}the PCIe port at {{ end }}{{ if eq .Labels.component_kind
        "rule" }}the {{ end }}{{ or .Labels.component "the node" }}{{ end }}{{ end }} is in a drill: {{
        range $n, $_ := . | sortByLabel "reason" }}{{ if $n }}, {{ end }}{{ if eq .Labels.component_kind
        "rule" }}the rule {{ end }}{{ .Labels.reason }}{{ end }}{{ end }}
      description: Someone ran `gpuward inject`. It ends by itself.
      runbook: docs/runbooks.md#gpuwarddrill
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddrill
  - alert: GpuwardDeviceUnknown
    expr: |-
      (
        ((
            (max by (node, vendor, gpu, uuid) (gpuward_device_health{job="gpuward", state="unknown"}) == 1) * on (node, vendor, gpu, uuid) group_left (device) gpuward:device:info
            unless on (node, vendor, gpu, uuid) gpuward:device:written_off
            and on (node) gpuward_unknown_overdue{job="gpuward"} == 1
          )
          or on (node) (max by (node) (gpuward_unknown_overdue{job="gpuward"}) == 1 unless on (node) gpuward:node:lacks_a_silenced_card))
        unless on (node, uuid) gpuward_silence_active{job="gpuward", reason=~"", uuid!=""}
        unless on (node, device) label_replace(gpuward_silence_active{job="gpuward", reason=~"", uuid="", subject!=""}, "device", "$1", "subject", "(.+)")
        unless on (node) gpuward_silence_active{job="gpuward", reason=~"", subject=""}
        unless on (node) gpuward_fault_silenced{job="gpuward", severity="failed", reason="driver-unresponsive"}
        unless on (node) gpuward_paused{job="gpuward"} == 1
        unless on (node) gpuward:node:repair{phase=~"resetting|rebooting|proving"}
      ) unless on (node) gpuward:node:maintenance
    for: 5m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $labels.node }}: {{ if $labels.gpu }}{{ if eq $labels.vendor "hygon" }}DCU{{ else }}GPU{{ end
        }} {{ $labels.gpu }}{{ else if $labels.device }}the device at {{ $labels.device }}{{ else }}the
        node{{ end }} has had unknown health for longer than the start-up grace
      description: It is neither healthy nor failed, and no taint is added or lifted for it.
      runbook: docs/runbooks.md#gpuwarddeviceunknown
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddeviceunknown
  - alert: GpuwardTaintHeld
    expr: |-
      (
        group by (node) (gpuward_validation_awaited{job="gpuward", taint!="", check!="faults"})
        unless on (node) gpuward_paused{job="gpuward"} == 1
        unless on (node) gpuward:node:repair{phase=~"resetting|rebooting|proving"}
        unless on (node) gpuward:node:validation_explained
      ) unless on (node) gpuward:node:maintenance
    for: 20m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }} has no failed fault, and is still tainted'
      description: >-
        {{ range query (printf `gpuward_validation_awaited{job="gpuward", node=%q, taint!="", check!="faults"}`
        $labels.node) }}The {{ .Labels.taint }} taint waits for {{ .Labels.what }} (check {{ .Labels.check
        }}). {{ if eq .Labels.check "operator" }}Check its validator pod, or skip this check with `gpuward
        clear`.{{ else if eq .Labels.check "capacity" }}Restart its device plugin or DRA driver, or skip
        this check with `gpuward clear`.{{ else }}`gpuward status` on the node says what to do.{{ end
        }}{{ end }}
      runbook: docs/runbooks.md#gpuwardtaintheld
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardtaintheld
  - alert: GpuwardDriverUpgradeAtRisk
    expr: |-
      count by (daemon_set) (
        group by (node, daemon_set) (gpuward_driver_tolerates_taint{job="gpuward"} == 0)
        unless on (node) gpuward:node:maintenance
      )
    for: 15m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.daemon_set }} does not tolerate our taint, on {{ $value }} node(s)'
      description: While any of them is tainted, the GPU Operator upgrades the driver on none.
      runbook: docs/runbooks.md#gpuwarddriverupgradeatrisk
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddriverupgradeatrisk
  - alert: GpuwardValidationFailed
    expr: |-
      (
        max by (node) (gpuward_validation_state{job="gpuward", state="failed"}) == 1
        unless on (node) gpuward:fault{severity="failed"}
        unless on (node) gpuward_paused{job="gpuward"} == 1
        unless on (node) gpuward:node:repair{phase=~"resetting|rebooting|proving"}
        unless on (node) gpuward:node:validation_explained
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }}: its devices have failed validation'
      description: Its taints stay until it passes. `gpuward validate` names the check.
      runbook: docs/runbooks.md#gpuwardvalidationfailed
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardvalidationfailed
  - alert: GpuwardValidationStuck
    expr: |-
      (
        max by (node) (gpuward_validation_state{job="gpuward", state="pending"}) == 1
        and on (node) gpuward_device_up{job="gpuward"}
        unless on (node) gpuward_paused{job="gpuward"} == 1
        unless on (node) gpuward:node:repair{phase=~"resetting|rebooting|proving"}
        unless on (node) gpuward:node:validation_explained
      ) unless on (node) gpuward:node:maintenance
    for: 1h
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }}: its devices have awaited validation for an hour'
      description: Its taints stay until it passes. `gpuward validate` says what it waits for.
      runbook: docs/runbooks.md#gpuwardvalidationstuck
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardvalidationstuck
  - record: gpuward:node:enforces
    expr: |-
      max by (node) (
        gpuward_quarantine_mode{job="gpuward", mode="enforce"} or on (node) 0 * gpuward_quarantine_mode{job="gpuward"}
      )
      or (last_over_time(gpuward:node:enforces[15m] offset 1ms) and on (node) gpuward:agent:up)
  - alert: GpuwardQuarantineWithheld
    expr: |-
      (
        (group by (node, cause) (gpuward_quarantine_withheld{job="gpuward", dry_run="false", cause=~"budget|unchecked"} == 1)
          and on (node) (gpuward:fault{severity="failed", drill=""} unless (gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"} and on (node) gpuward:node:network_outage)))
        * on (node) group_left () (gpuward:node:failure_wave or gpuward:node:network_wave)
      ) unless on (node) gpuward:node:maintenance
    for: 5m
    labels:
      severity: warning
      needs_person: 'true'
      wave: '{{ $value | humanizeTimestamp }}'
    annotations:
      summary: >-
        {{ $labels.node }} is not tainted, though {{ range $n, $_ := query (printf `group by (vendor,
        gpu, device, component, component_kind) (gpuward:incident{node=%q, severity="failed"} or on (node)
        gpuward:fault{node=%q, severity="failed", drill=""})` $labels.node $labels.node) | sortByLabel
        "component" | sortByLabel "device" }}{{ if $n }}, {{ end }}{{ if .Labels.gpu }}{{ if eq .Labels.vendor
        "hygon" }}DCU{{ else }}GPU{{ end }} {{ .Labels.gpu }}{{ else if .Labels.device }}the device at
        {{ .Labels.device }}{{ else }}{{ if eq .Labels.component_kind "rdma-port" }}RDMA port {{ end }}{{
        if eq .Labels.component_kind "rdma-nic" }}the NIC at {{ end }}{{ if eq .Labels.component_kind
        "pcie-port" }}the PCIe port at {{ end }}{{ if eq .Labels.component_kind "rule" }}the {{ end }}{{
        or .Labels.component "the node" }}{{ end }}{{ end }} failed
      description: >-
        The budget {{ if eq $labels.cause "budget" }}is used up{{ else }}could not be checked{{ end }},
        so new work can still land there.{{ range query (printf `gpuward:incident{node=%q, severity="failed"}`
        $labels.node) | sortByLabel "incident" }} {{ .Labels.summary }}. Action: {{ .Labels.action }}.{{
        if .Labels.common }} Several cards fell together, so suspect their board.{{ else if .Labels.serial
        }} Card: serial {{ .Labels.serial }}{{ with .Labels.uuid }}, {{ . }}{{ end }}.{{ else if .Labels.uuid
        }} Card: {{ .Labels.uuid }}.{{ end }}{{ with query (printf `topk(5, group by (workload_namespace,
        workload_pod) (last_over_time(gpuward_incident_workload_info{job="gpuward", node=%q, incident=%q}[1d])))`
        .Labels.node .Labels.incident) }} Job: {{ range $n, $_ := . | sortByLabel "workload_pod" }}{{
        if $n }}, {{ end }}{{ .Labels.workload_namespace }}/{{ .Labels.workload_pod }}{{ end }}.{{ end
        }}{{ with .Labels.evidence }} Evidence: [{{ . }}].{{ end }}{{ end }}
      runbook: docs/runbooks.md#gpuwardquarantinewithheld
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardquarantinewithheld
  - alert: GpuwardBudgetExhausted
    expr: count(group by (node) (gpuward_quarantine_withheld{job="gpuward", dry_run="false", cause=~"budget"}
      == 1) and on (node) (gpuward:fault{severity="failed", drill=""} unless (gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}
      and on (node) gpuward:node:network_outage)) unless on (node) gpuward:node:maintenance)
    for: 3m
    labels:
      severity: warning
      needs_person: 'true'
    annotations:
      summary: The quarantine budget is used up, and {{ $value }} failed node(s) go untainted
      description: >-
        Among them: {{ range $n, $_ := query `topk(10, group by (node) (gpuward_quarantine_withheld{job="gpuward",
        dry_run="false", cause=~"budget"} == 1) and on (node) (gpuward:fault{severity="failed", drill=""}
        unless (gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"}
        and on (node) gpuward:node:network_outage)) unless on (node) gpuward:node:maintenance)` | sortByLabel
        "node" }}{{ if $n }}, {{ end }}{{ .Labels.node }}{{ end }}.
      runbook: docs/runbooks.md#gpuwardbudgetexhausted
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardbudgetexhausted
  - alert: GpuwardTaintMissing
    expr: |-
      (
        (
          group by (node) (gpuward:fault{severity="failed", drill=""} unless (gpuward:fault{reason=~"rdma-fabric-down|rdma-flapping|rdma-link-errors|rdma-port-down|rdma-rate"} and on (node) gpuward:node:network_outage))
          and on (node) gpuward_build_info{job="gpuward"}
          unless on (node) gpuward_quarantine_withheld{job="gpuward"} == 1
          unless on (node) (gpuward_quarantine_applied{job="gpuward"} or on (node) last_over_time(gpuward_quarantine_applied{job="gpuward"}[1h])) == 1
          unless on (node) gpuward:node:enforces == 0
        )
        * on (node) group_left () (gpuward:node:failure_wave or gpuward:node:network_wave)
      ) unless on (node) gpuward:node:maintenance
    for: 5m
    labels:
      severity: warning
      needs_person: 'true'
      wave: '{{ $value | humanizeTimestamp }}'
    annotations:
      summary: >-
        {{ $labels.node }} is not tainted, though {{ range $n, $_ := query (printf `group by (vendor,
        gpu, device, component, component_kind) (gpuward:incident{node=%q, severity="failed"} or on (node)
        gpuward:fault{node=%q, severity="failed", drill=""})` $labels.node $labels.node) | sortByLabel
        "component" | sortByLabel "device" }}{{ if $n }}, {{ end }}{{ if .Labels.gpu }}{{ if eq .Labels.vendor
        "hygon" }}DCU{{ else }}GPU{{ end }} {{ .Labels.gpu }}{{ else if .Labels.device }}the device at
        {{ .Labels.device }}{{ else }}{{ if eq .Labels.component_kind "rdma-port" }}RDMA port {{ end }}{{
        if eq .Labels.component_kind "rdma-nic" }}the NIC at {{ end }}{{ if eq .Labels.component_kind
        "pcie-port" }}the PCIe port at {{ end }}{{ if eq .Labels.component_kind "rule" }}the {{ end }}{{
        or .Labels.component "the node" }}{{ end }}{{ end }} failed
      description: >-
        The agent cannot write the taint, or is in no cluster, so new work can still land there.{{ range
        query (printf `gpuward:incident{node=%q, severity="failed"}` $labels.node) | sortByLabel "incident"
        }} {{ .Labels.summary }}. Action: {{ .Labels.action }}.{{ if .Labels.common }} Several cards fell
        together, so suspect their board.{{ else if .Labels.serial }} Card: serial {{ .Labels.serial }}{{
        with .Labels.uuid }}, {{ . }}{{ end }}.{{ else if .Labels.uuid }} Card: {{ .Labels.uuid }}.{{
        end }}{{ with query (printf `topk(5, group by (workload_namespace, workload_pod) (last_over_time(gpuward_incident_workload_info{job="gpuward",
        node=%q, incident=%q}[1d])))` .Labels.node .Labels.incident) }} Job: {{ range $n, $_ := . | sortByLabel
        "workload_pod" }}{{ if $n }}, {{ end }}{{ .Labels.workload_namespace }}/{{ .Labels.workload_pod
        }}{{ end }}.{{ end }}{{ with .Labels.evidence }} Evidence: [{{ . }}].{{ end }}{{ end }}
      runbook: docs/runbooks.md#gpuwardtaintmissing
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardtaintmissing
  - alert: GpuwardManyFailed
    expr: count by (wave, class) (group by (node, wave, class) (ALERTS{alertname="GpuwardDeviceFailed"}))
      >= 10
    labels:
      severity: critical
      needs_person: >-
        {{ if query (printf `ALERTS{alertname=~"GpuwardQuarantineWithheld|GpuwardTaintMissing", alertstate="firing",
        wave=%q}` $labels.wave) }}true{{ else }}false{{ end }}
    annotations:
      summary: >-
        {{ $value }} nodes failed at about the same time{{ with $labels.class }}, with trouble of the
        class {{ . }}{{ end }}
      description: >-
        Suspect a rollout, power or cooling before the cards. Among them: {{ range $n, $_ := query (printf
        `topk(10, group by (node) (ALERTS{alertname="GpuwardDeviceFailed", wave=%q, class=%q}))` $labels.wave
        $labels.class) | sortByLabel "node" }}{{ if $n }}, {{ end }}{{ .Labels.node }}{{ end }}.
      runbook: docs/runbooks.md#gpuwardmanyfailed
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardmanyfailed
  - alert: GpuwardRepairStopped
    expr: |-
      (
        gpuward:node:repair_stopped
      ) unless on (node) gpuward:node:maintenance
    labels:
      severity: critical
      needs_person: 'true'
    annotations:
      summary: '{{ $labels.node }}: its repair has stopped: {{ $labels.cause }}'
      description: >-
        `gpuward status` says what is in the way, and `gpuward repair` takes it up again.{{ range query
        (printf `gpuward:incident{node=%q, severity="failed"}` $labels.node) | sortByLabel "incident"
        }} {{ .Labels.summary }}. Action: {{ .Labels.action }}.{{ if .Labels.common }} Several cards fell
        together, so suspect their board.{{ else if .Labels.serial }} Card: serial {{ .Labels.serial }}{{
        with .Labels.uuid }}, {{ . }}{{ end }}.{{ else if .Labels.uuid }} Card: {{ .Labels.uuid }}.{{
        end }}{{ with query (printf `topk(5, group by (workload_namespace, workload_pod) (last_over_time(gpuward_incident_workload_info{job="gpuward",
        node=%q, incident=%q}[1d])))` .Labels.node .Labels.incident) }} Job: {{ range $n, $_ := . | sortByLabel
        "workload_pod" }}{{ if $n }}, {{ end }}{{ .Labels.workload_namespace }}/{{ .Labels.workload_pod
        }}{{ end }}.{{ end }}{{ with .Labels.evidence }} Evidence: [{{ . }}].{{ end }}{{ end }} {{ if
        query (printf `gpuward_quarantine_applied{job="gpuward", node=%q, dry_run="false"} == 1` $labels.node)
        }}It is quarantined.{{ else }}No quarantine is reported, so new work may land on it.{{ end }}
      runbook: docs/runbooks.md#gpuwardrepairstopped
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardrepairstopped
  - alert: GpuwardReplacementNeeded
    expr: |-
      (
        gpuward:node:replacement_needed
      ) unless on (node) gpuward:node:maintenance
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }} needs a new card or machine'
      description: >-
        Nothing on the node can mend it.{{ range query (printf `gpuward:incident{node=%q, severity="failed"}`
        $labels.node) | sortByLabel "incident" }} {{ .Labels.summary }}. Action: {{ .Labels.action }}.{{
        if .Labels.common }} Several cards fell together, so suspect their board.{{ else if .Labels.serial
        }} Card: serial {{ .Labels.serial }}{{ with .Labels.uuid }}, {{ . }}{{ end }}.{{ else if .Labels.uuid
        }} Card: {{ .Labels.uuid }}.{{ end }}{{ with query (printf `topk(5, group by (workload_namespace,
        workload_pod) (last_over_time(gpuward_incident_workload_info{job="gpuward", node=%q, incident=%q}[1d])))`
        .Labels.node .Labels.incident) }} Job: {{ range $n, $_ := . | sortByLabel "workload_pod" }}{{
        if $n }}, {{ end }}{{ .Labels.workload_namespace }}/{{ .Labels.workload_pod }}{{ end }}.{{ end
        }}{{ with .Labels.evidence }} Evidence: [{{ . }}].{{ end }}{{ end }} {{ if query (printf `gpuward_quarantine_applied{job="gpuward",
        node=%q, dry_run="false"} == 1` $labels.node) }}It is quarantined.{{ else }}No quarantine is reported,
        so new work may land on it.{{ end }}
      runbook: docs/runbooks.md#gpuwardreplacementneeded
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardreplacementneeded
  - alert: GpuwardRepairLeaseHeld
    expr: |-
      (
        group by (node) (gpuward:node:repair{phase=~"evicting|resetting|rebooting|proving"}) and on (node) gpuward:agent:up == 0
      ) unless on (node) gpuward:node:maintenance
    for: 45m
    labels:
      severity: critical
      needs_person: 'true'
    annotations:
      summary: '{{ $labels.node }} has not come back from its repair'
      description: It keeps its repair Lease, which other nodes' repairs may wait for, until it is back
        or its Node is deleted.
      runbook: docs/runbooks.md#gpuwardrepairleaseheld
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardrepairleaseheld
  - alert: GpuwardRepairsHalted
    expr: |-
      count(group by (node) (gpuward:node:repair{phase="queued"}) unless gpuward:node:maintenance)
      unless on () (gpuward:node:repair{phase=~"evicting|resetting|rebooting|proving"} and on (node) gpuward_build_info{job="gpuward"})
      unless on () increase(gpuward_repair_outcomes_total{job="gpuward"}[5m]) > 0
    for: 50m
    labels:
      severity: critical
      needs_person: 'true'
    annotations:
      summary: '{{ $value }} node(s) wait for a repair Lease, and none is being repaired'
      description: A node that has not come back may hold it. `gpuward fleet status` names the holder.
      runbook: docs/runbooks.md#gpuwardrepairshalted
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardrepairshalted
  - alert: GpuwardLoadTestCannotRun
    expr: |-
      (
        group by (node) (gpuward_validation_awaited{job="gpuward", check="load-test", taint!=""})
        and on (node) gpuward_load_test_result{job="gpuward", result="could-not-test"} == 1
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $labels.node }}: the load test is required, and cannot run on {{ range $n, $_ := query (printf
        `group by (vendor, gpu) (gpuward_load_test_result{job="gpuward", node=%q, result="could-not-test"}
        == 1)` $labels.node) | sortByLabel "gpu" }}{{ if $n }}, {{ end }}{{ if .Labels.gpu }}{{ if eq
        .Labels.vendor "hygon" }}DCU{{ else }}GPU{{ end }} {{ .Labels.gpu }}{{ else if .Labels.device
        }}the device at {{ .Labels.device }}{{ else }}the node{{ end }}{{ end }}
      description: That is no fault of the card, but the node's taints stay until it has passed. `gpuward
        status` says why it cannot run.
      runbook: docs/runbooks.md#gpuwardloadtestcannotrun
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardloadtestcannotrun
  - alert: GpuwardAgentDown
    expr: |-
      (
        gpuward:agent:up == 0 unless on (node) gpuward:node:repair{phase=~"resetting|rebooting|proving"}
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $labels.node }}: the agent cannot be scraped, so none of its devices is watched
      description: Its taints, and its alerts for faults, stay as they were.
      runbook: docs/runbooks.md#gpuwardagentdown
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentdown
  - alert: GpuwardFleetUnwatched
    expr: count((gpuward:agent:up unless on (node) (gpuward:node:maintenance or gpuward:node:repair{phase=~"resetting|rebooting|proving"}))
      == 0) >= 3 and avg((gpuward:agent:up unless on (node) (gpuward:node:maintenance or gpuward:node:repair{phase=~"resetting|rebooting|proving"})))
      < 0.5
    for: 8m
    labels:
      severity: critical
      needs_person: 'true'
    annotations:
      summary: '{{ $value }} agents, over half of the fleet, cannot be scraped'
      description: A device that fails on those nodes pages nobody.
      runbook: docs/runbooks.md#gpuwardfleetunwatched
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardfleetunwatched
  - alert: GpuwardAgentsAbsent
    expr: absent(up{job="gpuward"})
    for: 15m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: Prometheus has no gpuward target on any node
      description: The rules expect the agents to be scraped as job="gpuward".
      runbook: docs/runbooks.md#gpuwardagentsabsent
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentsabsent
  - alert: GpuwardAgentStale
    expr: |-
      (
        max by (node, vendor) (
          gpuward_device_up{job="gpuward"} unless on (node, vendor, gpu, uuid) gpuward:device:written_off
        ) == 0
        unless on (node) gpuward_fault_silenced{job="gpuward", severity="failed", reason="driver-unresponsive"}
        unless on (node) gpuward_paused{job="gpuward"} == 1
        unless on (node) gpuward:node:repair{phase=~"resetting|rebooting|proving"}
        unless on (node, vendor) gpuward:fault{severity="failed", drill=""}
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $labels.node }}: no {{ $labels.vendor }} device has given a reading for 10 minutes
      description: The agent answers, but the driver hangs, is unloaded or refuses access.
      runbook: docs/runbooks.md#gpuwardagentstale
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentstale
  - alert: GpuwardAgentPaused
    expr: |-
      (
        group by (node) (gpuward_paused{job="gpuward"} == 1) unless on (node) gpuward:node:repair{phase=~"resetting|rebooting|proving"}
      ) unless on (node) gpuward:node:maintenance
    for: 1h
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }}: the agent has been paused for an hour, and reads no device'
      description: A `gpuward resume` was forgotten, or a driver upgrade or MIG change is stuck.
      runbook: docs/runbooks.md#gpuwardagentpaused
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardagentpaused
  - alert: GpuwardKernelLogDown
    expr: |-
      (
        max by (node) (gpuward_kernel_log_up{job="gpuward"}) == 0
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }}: the agent cannot read the kernel log'
      description: It misses the faults that only the kernel reports, such as SXids.
      runbook: docs/runbooks.md#gpuwardkernellogdown
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardkernellogdown
  - alert: GpuwardRdmaUnreadable
    expr: |-
      (
        max by (node) (gpuward_rdma_readable{job="gpuward"}) == 0
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }}: the agent cannot read an RDMA device'
      description: A fault of its ports may go unseen. `gpuward status` names the device.
      runbook: docs/runbooks.md#gpuwardrdmaunreadable
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardrdmaunreadable
  - alert: GpuwardStateNotSaved
    expr: |-
      (
        max by (node) (gpuward_state_up{job="gpuward"}) == 0
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }}: the agent cannot save its state'
      description: Detection goes on, but a restart would lose history and the cards' records.
      runbook: docs/runbooks.md#gpuwardstatenotsaved
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardstatenotsaved
  - alert: GpuwardRuleUnknown
    expr: |-
      (
        max by (node, reason) (gpuward_rule_up{job="gpuward"}) == 0
        unless on (node, reason) gpuward_silence_active{job="gpuward"}
        unless on (node) gpuward_silence_active{job="gpuward", reason="", subject=""}
      ) unless on (node) gpuward:node:maintenance
    for: 15m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: >-
        {{ $labels.node }}: the rule {{ $labels.reason }} has had no result for 15 minutes
      description: Its command hangs, floods or cannot tell, so it neither raises nor clears its fault.
        `gpuward status` says why.
      runbook: docs/runbooks.md#gpuwardruleunknown
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardruleunknown
  - alert: GpuwardSettingsNotInForce
    expr: |-
      (
        max by (node) (gpuward_settings_up{job="gpuward"}) == 0
      ) unless on (node) gpuward:node:maintenance
    for: 15m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }}: an edit of the agent''s settings is not in force'
      description: It was refused, or needs a restart. The last good settings still apply, and `gpuward
        status` names the setting.
      runbook: docs/runbooks.md#gpuwardsettingsnotinforce
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardsettingsnotinforce
  - alert: GpuwardSinkFailing
    expr: |-
      (
        max by (node, sink) (gpuward_sink_up{job="gpuward"}) == 0
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }}: the agent cannot reach its {{ $labels.sink }} sink'
      description: >-
        {{ if eq $labels.sink "kubernetes" }}It can neither add nor lift a taint.{{ else }}Its other sinks,
        and its taints, are not affected.{{ end }}
      runbook: docs/runbooks.md#gpuwardsinkfailing
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardsinkfailing
  - alert: GpuwardSinkDropping
    expr: |-
      (
        max by (node, sink) (increase(gpuward_sink_dropped_total{job="gpuward"}[30m])) > 0
      ) unless on (node) gpuward:node:maintenance
    for: 10m
    labels:
      severity: warning
      needs_person: 'false'
    annotations:
      summary: '{{ $labels.node }}: the {{ $labels.sink }} sink has dropped events'
      description: '`gpuward events` on the node still has them.'
      runbook: docs/runbooks.md#gpuwardsinkdropping
      runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardsinkdropping
