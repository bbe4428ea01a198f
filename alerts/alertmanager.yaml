# Routing for gpuward's alerts. Point the four receivers at your own pager, queue and chat, or
# copy the child route, the inhibit rules and the receivers into the configuration that you have.
# It pages for every failure. alertmanager-by-need.yaml pages only when a person is needed now.
route:
  receiver: platform-ticket
  routes:
    - matchers: ['alertname =~ "Gpuward.*"']
      receiver: platform-ticket
      # Not by node, so that a burst across the fleet is one notification.
      group_by: [cluster, alertname]
      group_wait: 1m
      group_interval: 15m
      repeat_interval: 24h
      routes:
        - matchers: ['drill = "true"']
          receiver: drills
          group_by: [cluster, alertname, node, device]
          group_wait: 10s
          group_interval: 1m
        # `namespace` is the workload's. To tell one team, add a route for its namespaces here.
        - matchers: ['alertname =~ "GpuwardApplicationXid|GpuwardDeviceIdle"', 'namespace != ""']
          receiver: workload-owners
          group_by: [cluster, alertname, namespace]
          # Long enough for the device's failure to arrive, if that is what killed the job.
          group_wait: 2m
        # A switch's nodes report its reboot over a minute or so, and the one page should list all.
        - matchers: ['alertname = "GpuwardNetworkFailed"']
          receiver: platform-page
          group_by: [cluster, alertname, wave, incident]
          group_wait: 2m
          group_interval: 5m
          repeat_interval: 120h
        - matchers: ['alertname = "GpuwardNetworkOutage"']
          group_by: [cluster, alertname, wave]
        - matchers: ['alertname = "GpuwardManyDegraded"']
          group_by: [cluster, alertname, wave, class]
        - matchers: ['severity = "critical"']
          receiver: platform-page
          # Each incident is a group of its own, and so a page of its own.
          group_by: [cluster, alertname, wave, incident]
          group_wait: 30s
          group_interval: 5m
          # The longest that works: by default, Alertmanager forgets what it has sent after 120h.
          repeat_interval: 120h
          routes:
            - matchers: ['alertname = "GpuwardManyFailed"']
              group_by: [cluster, alertname, wave, class]
            - matchers: ['alertname =~ "GpuwardRepairStopped|GpuwardRepairLeaseHeld"']
              group_by: [cluster, alertname, node]
        - matchers: ['alertname = "GpuwardReplacementNeeded"']
          group_by: [cluster, alertname, node]
        - matchers: ['alertname =~ "GpuwardDeviceDegraded|GpuwardNetworkDegraded"']
          group_by: [cluster, alertname, incident]

inhibit_rules:
  # Ten or more nodes with the same kind of trouble at once are one notification.
  - source_matchers: ['alertname = "GpuwardManyFailed"']
    target_matchers: ['alertname = "GpuwardDeviceFailed"']
    equal: [cluster, wave, class]
  - source_matchers: ['alertname = "GpuwardManyDegraded"']
    target_matchers: ['alertname = "GpuwardDeviceDegraded"']
    equal: [cluster, wave, class]
  # The failure has paged, and its page says that the node is not quarantined.
  - source_matchers: ['alertname =~ "GpuwardDeviceFailed|GpuwardNetworkFailed"']
    target_matchers: ['alertname = "GpuwardTaintMissing"']
    equal: [cluster, node]
  # `device` is the PCI slot. An alert about the whole node has none, and is not inhibited here.
  - source_matchers: ['alertname = "GpuwardDeviceFailed"']
    target_matchers: ['alertname =~ "Gpuward.*"', 'severity != "critical"', 'device != ""', 'drill = ""']
    equal: [cluster, node, device]
  # The same for a component. Not for the site's rules, which have nothing to do with each other.
  - source_matchers: ['alertname = "GpuwardDeviceFailed"']
    target_matchers: ['alertname = "GpuwardDeviceDegraded"', 'component_kind !~ "|rule"']
    equal: [cluster, node, component, component_kind]
  - source_matchers: ['alertname = "GpuwardDeviceDegraded"']
    target_matchers: ['alertname =~ "GpuwardDeviceHot|GpuwardCorrectedEccRising"']
    equal: [cluster, node, device]
  # These two are expected during a repair, which pauses the agent and reboots the node.
  - source_matchers: ['alertname = "GpuwardDeviceFailed"']
    target_matchers: ['alertname =~ "GpuwardAgentDown|GpuwardAgentPaused"']
    equal: [cluster, node]
  - source_matchers: ['alertname = "GpuwardAgentStale"']
    target_matchers: ['alertname = "GpuwardDeviceUnknown"']
    equal: [cluster, node, vendor]
  - source_matchers: ['alertname =~ "GpuwardAgentStale|GpuwardDeviceUnknown|GpuwardTaintHeld"']
    target_matchers: ['alertname =~ "GpuwardValidationFailed|GpuwardValidationStuck"']
    equal: [cluster, node]
  - source_matchers: ['alertname = "GpuwardLoadTestCannotRun"']
    target_matchers: ['alertname =~ "GpuwardTaintHeld|GpuwardValidationFailed|GpuwardValidationStuck"']
    equal: [cluster, node]
  - source_matchers: ['alertname = "GpuwardRepairLeaseHeld"']
    target_matchers: ['alertname = "GpuwardRepairsHalted"']
    equal: [cluster]
  - source_matchers: ['alertname = "GpuwardBudgetExhausted"']
    target_matchers: ['alertname = "GpuwardQuarantineWithheld"', 'cause = "budget"']
    equal: [cluster]
  - source_matchers: ['alertname = "GpuwardFleetUnwatched"']
    target_matchers: ['alertname = "GpuwardAgentDown"']
    equal: [cluster]
  - source_matchers: ['alertname = "GpuwardSinkFailing"']
    target_matchers: ['alertname = "GpuwardSinkDropping"']
    equal: [cluster, node, sink]

# Until they are changed these addresses fail, which Alertmanager logs and counts.
receivers:
  - name: platform-page
    webhook_configs: [{url: "http://127.0.0.1:5001/platform-page"}]
  - name: platform-ticket
    webhook_configs: [{url: "http://127.0.0.1:5001/platform-ticket"}]
  # An Xid's alert always ends by itself, so its end is not sent.
  - name: workload-owners
    webhook_configs: [{url: "http://127.0.0.1:5001/workload-owners", send_resolved: false}]
  - name: drills
    webhook_configs: [{url: "http://127.0.0.1:5001/drills"}]
