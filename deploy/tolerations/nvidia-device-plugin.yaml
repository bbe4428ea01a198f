# Values for the chart of NVIDIA's device plugin, where it is installed without the GPU Operator.
# Our list replaces the chart's, so it repeats the defaults.
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  - {key: gpuward.io/unhealthy, operator: Exists}
  - {key: gpuward.io/unvalidated, operator: Exists}
  - {key: gpuward.io/maintenance, operator: Exists}
nfd:
  worker:
    tolerations:
      - {key: node-role.kubernetes.io/master, operator: Equal, value: "", effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Equal, value: present, effect: NoSchedule}
      - {key: gpuward.io/unhealthy, operator: Exists}
      - {key: gpuward.io/unvalidated, operator: Exists}
      - {key: gpuward.io/maintenance, operator: Exists}
