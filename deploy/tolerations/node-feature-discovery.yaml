# Values for Node Feature Discovery's chart, where it is installed on its own.
worker:
  tolerations:
    - {key: gpuward.io/unhealthy, operator: Exists}
    - {key: gpuward.io/unvalidated, operator: Exists}
    - {key: gpuward.io/maintenance, operator: Exists}
