# Values for the GPU Operator's chart. Our list replaces the chart's, so it repeats the defaults.
daemonsets:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: gpuward.io/unhealthy, operator: Exists}
    - {key: gpuward.io/unvalidated, operator: Exists}
    - {key: gpuward.io/maintenance, operator: Exists}
node-feature-discovery:
  worker:
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Equal, value: "", effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - {key: gpuward.io/unhealthy, operator: Exists}
      - {key: gpuward.io/unvalidated, operator: Exists}
      - {key: gpuward.io/maintenance, operator: Exists}
