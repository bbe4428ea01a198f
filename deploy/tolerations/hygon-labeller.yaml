# Values for the hcu-label-node chart. Our list replaces the chart's, so it repeats the defaults.
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: gpuward.io/unhealthy, operator: Exists}
  - {key: gpuward.io/unvalidated, operator: Exists}
  - {key: gpuward.io/maintenance, operator: Exists}
