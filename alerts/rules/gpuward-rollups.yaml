# Written by `python -m dashboards`, from alerts/*.py.
groups:
- name: gpuward-rollups
  rules:
  - record: gpuward:fleet:devices
    expr: sum by (vendor, state) (max by (node, gpu, uuid, vendor, state) (gpuward_device_health{job="gpuward"}))
  - record: gpuward:fleet:devices_lost
    expr: |-
      sum by (vendor) (max by (node, vendor, gpu, uuid) (
          gpuward_device_health{job="gpuward", state="failed"}
          or gpuward_device_health{job="gpuward"} and on (node) gpuward_quarantine_applied{job="gpuward", dry_run="false"} == 1
        ))
  - record: gpuward:fleet:devices_silent
    expr: sum by (vendor) (max by (node, gpu, uuid, vendor) (1 - gpuward_device_up{job="gpuward"}))
  - record: gpuward:fleet:inventory
    expr: sum by (vendor, model, driver) (max by (node, gpu, uuid, vendor, model, driver) (gpuward_device_info{job="gpuward"}))
  - record: gpuward:fleet:utilization_ratio
    expr: avg by (vendor) (max by (node, gpu, uuid, vendor) (gpuward_utilization_ratio{job="gpuward"}))
  - record: gpuward:fleet:power_watts
    expr: sum by (vendor) (max by (node, gpu, uuid, vendor) (gpuward_power_watts{job="gpuward"}))
  - record: gpuward:fleet:sample_age_seconds
    expr: max by (vendor) (max by (node, gpu, uuid, vendor) (gpuward_sample_age_seconds{job="gpuward"}))
  - record: gpuward:fleet:xids:rate5m
    expr: sum by (vendor) (max by (node, gpu, uuid, vendor) (rate(gpuward_xids_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:read_errors:rate5m
    expr: sum by (vendor) (max by (node, gpu, uuid, vendor) (rate(gpuward_read_errors_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:readings_dropped:rate5m
    expr: sum by (vendor) (max by (node, gpu, uuid, vendor) (rate(gpuward_readings_dropped_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:faults
    expr: count by (reason, drill) (gpuward:fault)
  - record: gpuward:fleet:faults_by_kind
    expr: |-
      count by (component_kind) (label_replace(
          gpuward:fault{drill=""}, "component_kind", "accelerator or node", "component_kind", ""
        ))
  - record: gpuward:fleet:ports_down
    expr: sum(max by (node, device, port, member) ((1 - gpuward_rdma_port_up{job="gpuward"} and on (node,
      device, port, member) gpuward_rdma_port_expected{job="gpuward"} == 1)))
  - record: gpuward:fleet:rdma_bytes:rate5m
    expr: sum by (direction) (max by (node, device, port, member, direction) (rate(gpuward_rdma_bytes_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:fabric_managers_down
    expr: sum(max by (node) (1 - gpuward_fabric_manager_up{job="gpuward"}))
  - record: gpuward:fleet:rules_unknown
    expr: sum by (reason) (max by (node, reason) (1 - gpuward_rule_up{job="gpuward"}))
  - record: gpuward:fleet:settings_not_in_force
    expr: sum(max by (node) (1 - gpuward_settings_up{job="gpuward"}))
  - record: gpuward:fleet:quarantined
    expr: sum by (dry_run) (max by (node, dry_run) (gpuward_quarantine_applied{job="gpuward"}))
  - record: gpuward:fleet:withheld
    expr: sum by (dry_run, cause) (max by (node, dry_run, cause) (gpuward_quarantine_withheld{job="gpuward"}))
  - record: gpuward:fleet:budget_nodes
    expr: max(max by (node) (gpuward_quarantine_budget_nodes{job="gpuward"}))
  - record: gpuward:fleet:modes
    expr: sum by (mode) (max by (node, mode) (gpuward_quarantine_mode{job="gpuward"}))
  - record: gpuward:fleet:repairs
    expr: sum by (phase) (max by (node, phase) (gpuward:node:repair))
  - record: gpuward:fleet:repair_acts:increase1h
    expr: sum by (act) (max by (node, act) (increase(gpuward_repair_acts_total{job="gpuward"}[1h])))
  - record: gpuward:fleet:agents_down
    expr: sum(max by (node) (1 - gpuward:agent:up))
  - record: gpuward:fleet:versions
    expr: sum by (version) (max by (node, version) (gpuward_build_info{job="gpuward"}))
  - record: gpuward:fleet:sinks_down
    expr: sum by (sink) (max by (node, sink) (1 - gpuward_sink_up{job="gpuward"}))
  - record: gpuward:fleet:sink_errors:rate5m
    expr: sum by (sink) (max by (node, sink) (rate(gpuward_sink_errors_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:sink_dropped:rate5m
    expr: sum by (sink) (max by (node, sink) (rate(gpuward_sink_dropped_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:sampler_crashes:rate5m
    expr: sum by (vendor) (max by (node, vendor) (rate(gpuward_sampler_crashes_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:kernel_log_overruns:rate5m
    expr: sum(max by (node) (rate(gpuward_kernel_log_overruns_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:agent_cpu:max
    expr: max(max by (node) (rate(gpuward_agent_cpu_seconds_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:agent_cpu:avg
    expr: avg(max by (node) (rate(gpuward_agent_cpu_seconds_total{job="gpuward"}[5m])))
  - record: gpuward:fleet:agent_memory_bytes:max
    expr: max(max by (node) (gpuward_agent_resident_memory_bytes{job="gpuward"}))
  - record: gpuward:fleet:agent_memory_bytes:avg
    expr: avg(max by (node) (gpuward_agent_resident_memory_bytes{job="gpuward"}))
  - record: gpuward:agent:problem
    expr: |-
      label_replace(group by (node) (gpuward:agent:up == 0), "problem", "agent down", "", "")
      or label_replace(group by (node) (gpuward_device_up{job="gpuward"} == 0), "problem", "no readings", "", "")
      or label_replace(group by (node) (gpuward_unknown_overdue{job="gpuward"} == 1), "problem", "unknown too long", "", "")
      or label_replace(group by (node) (gpuward_paused{job="gpuward"} == 1), "problem", "paused", "", "")
      or label_replace(group by (node) (gpuward_kernel_log_up{job="gpuward"} == 0), "problem", "kernel log unread", "", "")
      or label_replace(group by (node) (gpuward_rdma_readable{job="gpuward"} == 0), "problem", "RDMA unread", "", "")
      or label_replace(group by (node) (gpuward_kubelet_up{job="gpuward"} == 0), "problem", "kubelet silent", "", "")
      or label_replace(group by (node) (gpuward_state_up{job="gpuward"} == 0), "problem", "state not saved", "", "")
      or label_replace(group by (node) (gpuward_rule_up{job="gpuward"} == 0), "problem", "rule unknown", "", "")
      or label_replace(group by (node) (gpuward_settings_up{job="gpuward"} == 0), "problem", "settings not in force", "", "")
      or label_replace(group by (node) (gpuward_state_files_set_aside{job="gpuward"} > 0), "problem", "corrupt state set aside", "", "")
      or group by (node, problem) (label_replace(gpuward_sink_up{job="gpuward"} == 0, "problem", "$1 unreachable", "sink", "(.*)"))
  - record: gpuward:namespace:held_devices
    expr: sum by (workload_namespace, vendor) (gpuward:holder:held_devices)
  - record: gpuward:namespace:busy_devices
    expr: sum by (workload_namespace, vendor) (gpuward:holder:busy_devices)
  - record: gpuward:namespace:measured_devices
    expr: sum by (workload_namespace, vendor) (gpuward:holder:held_devices and gpuward:holder:busy_devices)
  - record: gpuward:namespace:idle_devices
    expr: sum by (workload_namespace, vendor) (gpuward:holder:idle_devices or 0 * gpuward:holder:busy_devices)
  - record: gpuward:namespace:power_watts
    expr: sum by (workload_namespace, vendor) (gpuward:holder:power_watts)
