rule_files: [../rules/gpuward-health.yaml, ../rules/gpuward-workloads.yaml]
group_eval_order: [gpuward-health, gpuward-workloads]
tests:
  - name: of two pods on one device only the idle one is named, and a busy small slice is not
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", pci="0000:a1:00.0"}'
        values: 1x120
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="notebook", workload_container="main"}'
        values: 1x120
      - series: 'gpuward_workload_allocated_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="notebook", workload_container="main"}'
        values: 0+30x120
      - series: 'gpuward_workload_busy_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="notebook", workload_container="main"}'
        values: 0+0x120
      - series: 'gpuward_workload_utilization_ratio{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="notebook", workload_container="main"}'
        values: 0x120
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="web", workload_pod="serve", workload_container="main"}'
        values: 1x120
      - series: 'gpuward_workload_allocated_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="web", workload_pod="serve", workload_container="main"}'
        values: 0+30x120
      - series: 'gpuward_workload_busy_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="web", workload_pod="serve", workload_container="main"}'
        values: 0+20x120
      - series: 'gpuward_workload_utilization_ratio{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="web", workload_pod="serve", workload_container="main"}'
        values: 0.3x120
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", workload_namespace="ml", workload_pod="small", workload_container="main"}'
        values: 1x120
      - series: 'gpuward_workload_allocated_seconds_total{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", workload_namespace="ml", workload_pod="small", workload_container="main"}'
        values: 0+0.6x120
      - series: 'gpuward_workload_busy_seconds_total{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", workload_namespace="ml", workload_pod="small", workload_container="main"}'
        values: 0+0.3x120
      - series: 'gpuward_workload_utilization_ratio{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", workload_namespace="ml", workload_pod="small", workload_container="main"}'
        values: 0.005x120
    alert_rule_test:
      - {eval_time: 59m, alertname: GpuwardDeviceIdle, exp_alerts: []}
      - eval_time: 65m
        alertname: GpuwardDeviceIdle
        exp_alerts:
          - exp_labels: {severity: info, node: "a", vendor: "nvidia", gpu: "3", uuid: "GPU-3", device: "0000:3b:00", namespace: ml, workload_namespace: ml, workload_pod: notebook, needs_person: "false"}
            exp_annotations:
              summary: 'a: GPU 3 has been held but idle for an hour, by ml/notebook'
              description: 'The pod uses under 1% of what it holds.'
              runbook: docs/runbooks.md#gpuwarddeviceidle
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwarddeviceidle

  - name: use that is unknown, or no longer known, is not idleness
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", pci="0000:3c:00.0"}'
        values: 1x120
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="mig", workload_container="main"}'
        values: 1x120
      - series: 'gpuward_workload_allocated_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="mig", workload_container="main"}'
        values: 0+60x120
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", workload_namespace="ml", workload_pod="lost", workload_container="main"}'
        values: 1x120
      - series: 'gpuward_workload_allocated_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", workload_namespace="ml", workload_pod="lost", workload_container="main"}'
        values: 0+60x120
      - series: 'gpuward_workload_busy_seconds_total{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", workload_namespace="ml", workload_pod="lost", workload_container="main"}'
        values: 0+0x120
      - series: 'gpuward_workload_utilization_ratio{job="gpuward", node="a", vendor="nvidia", gpu="4", uuid="GPU-4", workload_namespace="ml", workload_pod="lost", workload_container="main"}'
        values: 0 0 stale
    alert_rule_test:
      - {eval_time: 70m, alertname: GpuwardDeviceIdle, exp_alerts: []}

  - name: a first Xid tells the pod that crashed, though it is gone, and not the next one
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 0x4 2x40
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", xid="31"}'
        values: _x5 1x40
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", xid="43"}'
        values: _x5 1x40
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="crashed", workload_container="main"}'
        values: 1x4 stale
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="web", workload_pod="next", workload_container="main"}'
        values: _x6 1x40
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuwardApplicationXid, exp_alerts: []}
      - eval_time: 10m
        alertname: GpuwardApplicationXid
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", vendor: "nvidia", gpu: "3", uuid: "GPU-3", device: "0000:3b:00", namespace: ml, workload_namespace: ml, workload_pod: crashed, needs_person: "false"}
            exp_annotations:
              summary: 'a: GPU 3 had Xid 31, 43 while ml/crashed held it'
              description: 'The code can cause this, and so can a failure on another node of the job: `gpuward fleet job NAMESPACE/POD` tells which. It taints nothing, and every pod that held the device is told.'
              runbook: docs/runbooks.md#gpuwardapplicationxid
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardapplicationxid
      - {eval_time: 21m, alertname: GpuwardApplicationXid, exp_alerts: []}

  - name: a repeat tells each pod that shares the device, once
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 1x4 2x9
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", xid="13"}'
        values: 1x4 2x9
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="one", workload_container="main"}'
        values: 1x120
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="ml", workload_pod="one", workload_container="sidecar"}'
        values: 1x120
      - series: 'gpuward_allocation_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", workload_namespace="web", workload_pod="two", workload_container="main"}'
        values: 1x120
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuwardApplicationXid, exp_alerts: []}
      - eval_time: 5m
        alertname: GpuwardApplicationXid
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", vendor: "nvidia", gpu: "3", uuid: "GPU-3", device: "0000:3b:00", namespace: ml, workload_namespace: ml, workload_pod: one, needs_person: "false"}
            exp_annotations:
              summary: 'a: GPU 3 had Xid 13 while ml/one held it'
              description: 'The code can cause this, and so can a failure on another node of the job: `gpuward fleet job NAMESPACE/POD` tells which. It taints nothing, and every pod that held the device is told.'
              runbook: docs/runbooks.md#gpuwardapplicationxid
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardapplicationxid
          - exp_labels: {severity: warning, node: "a", vendor: "nvidia", gpu: "3", uuid: "GPU-3", device: "0000:3b:00", namespace: web, workload_namespace: web, workload_pod: two, needs_person: "false"}
            exp_annotations:
              summary: 'a: GPU 3 had Xid 13 while web/two held it'
              description: 'The code can cause this, and so can a failure on another node of the job: `gpuward fleet job NAMESPACE/POD` tells which. It taints nothing, and every pod that held the device is told.'
              runbook: docs/runbooks.md#gpuwardapplicationxid
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardapplicationxid

  - name: codes are each vendor's own, and a device that no pod holds has no namespace
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", pci="0000:a1:00.0"}'
        values: 1x120
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 0x4 2x9
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", xid="79"}'
        values: _x5 1x9
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", xid="81"}'
        values: _x5 1x9
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0"}'
        values: 0x4 2x9
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", xid="81"}'
        values: _x5 1x9
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="hygon", gpu="0", uuid="DCU-0", xid="13"}'
        values: _x5 1x9
    alert_rule_test:
      - eval_time: 6m
        alertname: GpuwardApplicationXid
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", vendor: "hygon", gpu: "0", uuid: "DCU-0", device: "0000:a1:00", needs_person: "false"}
            exp_annotations:
              summary: 'a: DCU 0 had Xid 81'
              description: 'The code can cause this, and so can a failure on another node of the job: `gpuward fleet job NAMESPACE/POD` tells which. It taints nothing, and every pod that held the device is told.'
              runbook: docs/runbooks.md#gpuwardapplicationxid
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardapplicationxid

  - name: old counts are not revived when scraping begins, or by a new pod after a gap
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pod="old"}'
        values: _x2 4x3 stale
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", xid="31", pod="old"}'
        values: _x2 4x3 stale
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pod="new"}'
        values: _x9 4x9
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", xid="31", pod="new"}'
        values: _x9 4x9
    alert_rule_test:
      - {eval_time: 12m, alertname: GpuwardApplicationXid, exp_alerts: []}

  - name: after a reboot the same count is a new Xid
    interval: 1m
    input_series:
      - series: 'gpuward_device_info{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", pci="0000:3b:00.0"}'
        values: 1x120
      - series: 'gpuward_xids_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3"}'
        values: 1x3 stale _ 0 0 1x5
      - series: 'gpuward_xid_errors_total{job="gpuward", node="a", vendor="nvidia", gpu="3", uuid="GPU-3", xid="31"}'
        values: 1x3 stale _x3 1x5
    alert_rule_test:
      - {eval_time: 7m, alertname: GpuwardApplicationXid, exp_alerts: []}
      - eval_time: 8m
        alertname: GpuwardApplicationXid
        exp_alerts:
          - exp_labels: {severity: warning, node: "a", vendor: "nvidia", gpu: "3", uuid: "GPU-3", device: "0000:3b:00", needs_person: "false"}
            exp_annotations:
              summary: 'a: GPU 3 had Xid 31'
              description: 'The code can cause this, and so can a failure on another node of the job: `gpuward fleet job NAMESPACE/POD` tells which. It taints nothing, and every pod that held the device is told.'
              runbook: docs/runbooks.md#gpuwardapplicationxid
              runbook_url: http://gpuward.gpuward.svc:9400/runbooks#gpuwardapplicationxid
