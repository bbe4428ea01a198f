# Values for the chart of NVIDIA's DRA driver. Our list replaces the chart's, so it repeats the defaults.
kubeletPlugin:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: gpuward.io/unhealthy, operator: Exists}
    - {key: gpuward.io/unvalidated, operator: Exists}
    - {key: gpuward.io/maintenance, operator: Exists}
