# Routing that pages only when a person is needed now, by the label `needs_person`. A failure on a
# node that is quarantined, or only observed, is a ticket. Use it in place of alertmanager.yaml,
# whose comments explain the rest.
# Written by `python -m dashboards`, from alertmanager.yaml and alerts/routing.py.
route:
  receiver: platform-ticket
  routes:
  - matchers: [alertname =~ "Gpuward.*"]
    receiver: platform-ticket
    group_by: [cluster, alertname]
    group_wait: 1m
    group_interval: 15m
    repeat_interval: 24h
    routes:
    - matchers: [needs_person = "true"]
      receiver: platform-page
      group_by: [cluster, alertname, node, wave, class]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 4h
      routes:
      - matchers: [alertname = "GpuwardBudgetExhausted"]
        group_wait: 3m
    - matchers: [drill = "true"]
      receiver: drills
      group_by: [cluster, alertname, node, device]
      group_wait: 10s
      group_interval: 1m
    - matchers: [alertname =~ "GpuwardApplicationXid|GpuwardDeviceIdle", namespace != ""]
      receiver: workload-owners
      group_by: [cluster, alertname, namespace]
      group_wait: 2m
    - matchers: [alertname = "GpuwardNetworkFailed"]
      receiver: platform-ticket
      group_by: [cluster, alertname, wave, incident]
      group_wait: 2m
      group_interval: 5m
      repeat_interval: 120h
    - matchers: [alertname = "GpuwardNetworkOutage"]
      group_by: [cluster, alertname, wave]
    - matchers: [alertname = "GpuwardManyDegraded"]
      group_by: [cluster, alertname, wave, class]
    - matchers: [severity = "critical"]
      receiver: platform-ticket
      group_by: [cluster, alertname, wave, incident]
      group_wait: 30s
      group_interval: 5m
      repeat_interval: 120h
      routes:
      - matchers: [alertname = "GpuwardManyFailed"]
        group_by: [cluster, alertname, wave, class]
      - matchers: [alertname =~ "GpuwardRepairStopped|GpuwardRepairLeaseHeld"]
        group_by: [cluster, alertname, node]
    - matchers: [alertname = "GpuwardReplacementNeeded"]
      group_by: [cluster, alertname, node]
    - matchers: [alertname =~ "GpuwardDeviceDegraded|GpuwardNetworkDegraded"]
      group_by: [cluster, alertname, incident]
inhibit_rules:
- source_matchers: [alertname = "GpuwardManyFailed"]
  target_matchers: [alertname = "GpuwardDeviceFailed"]
  equal: [cluster, wave, class]
- source_matchers: [alertname = "GpuwardManyDegraded"]
  target_matchers: [alertname = "GpuwardDeviceDegraded"]
  equal: [cluster, wave, class]
- source_matchers: [alertname = "GpuwardDeviceFailed"]
  target_matchers: [alertname =~ "Gpuward.*", severity != "critical", device != "", drill = ""]
  equal: [cluster, node, device]
- source_matchers: [alertname = "GpuwardDeviceFailed"]
  target_matchers: [alertname = "GpuwardDeviceDegraded", component_kind !~ "|rule"]
  equal: [cluster, node, component, component_kind]
- source_matchers: [alertname = "GpuwardDeviceDegraded"]
  target_matchers: [alertname =~ "GpuwardDeviceHot|GpuwardCorrectedEccRising"]
  equal: [cluster, node, device]
- source_matchers: [alertname = "GpuwardDeviceFailed"]
  target_matchers: [alertname =~ "GpuwardAgentDown|GpuwardAgentPaused"]
  equal: [cluster, node]
- source_matchers: [alertname = "GpuwardAgentStale"]
  target_matchers: [alertname = "GpuwardDeviceUnknown"]
  equal: [cluster, node, vendor]
- source_matchers: [alertname =~ "GpuwardAgentStale|GpuwardDeviceUnknown|GpuwardTaintHeld"]
  target_matchers: [alertname =~ "GpuwardValidationFailed|GpuwardValidationStuck"]
  equal: [cluster, node]
- source_matchers: [alertname = "GpuwardLoadTestCannotRun"]
  target_matchers: [alertname =~ "GpuwardTaintHeld|GpuwardValidationFailed|GpuwardValidationStuck"]
  equal: [cluster, node]
- source_matchers: [alertname = "GpuwardRepairLeaseHeld"]
  target_matchers: [alertname = "GpuwardRepairsHalted"]
  equal: [cluster]
- source_matchers: [alertname = "GpuwardFleetUnwatched"]
  target_matchers: [alertname = "GpuwardAgentDown"]
  equal: [cluster]
- source_matchers: [alertname = "GpuwardSinkFailing"]
  target_matchers: [alertname = "GpuwardSinkDropping"]
  equal: [cluster, node, sink]
- source_matchers: [alertname = "GpuwardQuarantineWithheld", cause = "budget"]
  target_matchers: [alertname = "GpuwardBudgetExhausted"]
  equal: [cluster]
- source_matchers: [alertname = "GpuwardManyFailed", needs_person = "true"]
  target_matchers: [alertname =~ "GpuwardQuarantineWithheld|GpuwardTaintMissing"]
  equal: [cluster, wave]
receivers:
- name: platform-page
  webhook_configs:
  - {url: 'http://127.0.0.1:5001/platform-page'}
- name: platform-ticket
  webhook_configs:
  - {url: 'http://127.0.0.1:5001/platform-ticket'}
- name: workload-owners
  webhook_configs:
  - {url: 'http://127.0.0.1:5001/workload-owners', send_resolved: false}
- name: drills
  webhook_configs:
  - {url: 'http://127.0.0.1:5001/drills'}
