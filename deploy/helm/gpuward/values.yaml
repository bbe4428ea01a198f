# No image is published: docs/install.md shows how to build and push one.
image:
  repository: gpuward
  # Unset: the chart's appVersion.
  tag: ""
  # As in sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The agent's own settings, as in docs/settings.md. For example:
#   quarantine: {mode: observe, max_nodes: 5}
#   compat: {dcgm: {enabled: true}, dcu: {enabled: true}}
settings: {}

# Any of the `mqtt` and `otlp` settings that name a file, from a Secret. For example:
#   mqtt: {password_file: {name: broker, key: password}}
#   otlp: {headers_file: {name: collector, key: headers}}
secretFiles: {}

# TLS and basic auth, in Prometheus's web configuration format.
webConfig:
  # Their keys all become files in /etc/gpuward/web: the configuration, and what it names.
  secretNames: []
  key: web-config.yaml
  # false if the configuration has passwords but no certificate.
  tls: true
  # For one that demands a client certificate, which the kubelet's probes do not have.
  tcpProbes: false

# A dcgm-exporter counters CSV, which turns settings.compat.dcgm on. Give one or the other.
dcgmCounters:
  # As in --set-file dcgmCounters.csv=counters.csv
  csv: ""
  configMap: {name: "", key: dcgm-metrics.csv}

nodes:
  # Run on every node. On one with no accelerator the agent writes nothing.
  all: false
  # Otherwise, on a node with any one of these. "*" is any value, and null drops a label.
  anyLabel:
    nvidia.com/gpu.present: "true"
    feature.node.kubernetes.io/pci-10de.present: "true"
    feature.node.kubernetes.io/pci-0300_10de.present: "true"
    feature.node.kubernetes.io/pci-0302_10de.present: "true"
    cloud.google.com/gke-accelerator: "*"
    hygon.com/hcu: "true"
    hygon.com/dcu: "true"
    feature.node.kubernetes.io/pci-0380_1d94.present: "true"
    feature.node.kubernetes.io/pci-0b40_1d94.present: "true"
    # HAMi's.
    gpu: "on"
    hcu: "on"
    dcu: "on"
    # The agent's own, so that it stays when dead devices take the other labels with them.
    gpuward.io/health: "*"
  # Where the GPU Operator sets nvidia.com/gpu.deploy.client, leave while that is paused.
  gpuOperatorClient: false
# And only on nodes with all of these.
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists

# For 8 devices with every output on: docs/install.md has the sums. The memory limit leaves room
# for validation commands and `kubectl exec`. A CPU limit would only delay readings and taints.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

host:
  stateDir: /var/lib/gpuward
  kubeletDir: /var/lib/kubelet
  # The host's PID namespace, which tells whose a GPU process is.
  pid: true

priorityClassName: system-node-critical
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 10%}
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Confines each agent to its own node. Needs Kubernetes 1.30.
admissionPolicy:
  enabled: true

# Reaches the agent on the caller's own node, for `gpuward validate --url`.
service:
  enabled: true

# `auto`: where the cluster has the Prometheus Operator's CRD.
podMonitor:
  enabled: auto
  # Whatever your Prometheus selects on, as in {release: kube-prometheus-stack}.
  labels: {}
  interval: 15s
  # With false, dcgm-exporter's `pod` is stored as `exported_pod`, as under the GPU Operator.
  honorLabels: true
  # Further fields of each endpoint, such as tlsConfig, basicAuth and metricRelabelings.
  endpoint: {}
prometheusRule:
  enabled: auto
  labels: {}

# One ConfigMap each, for Grafana's sidecar.
dashboards:
  enabled: true
  # Unset: the release's.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

networkPolicy:
  enabled: false
  # Peers that may reach the agent's ports. Empty: any.
  from: []
  # Egress rules, which must cover DNS, the API server and your sinks. Empty: no limit.
  egress: []

# After an uninstall, a Job removes all that the agents wrote.
cleanup:
  enabled: true
  # And the `unvalidated` taint, which is yours, but which only an agent would have lifted.
  liftUnvalidated: true
  # Beside those for gpuward's own taints and nvidia.com/gpu.
  tolerations: []
