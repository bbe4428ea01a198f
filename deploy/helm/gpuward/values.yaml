# No image is published: docs/install.md shows how to build and push one.
image:
  repository: gpuward
  # If empty, the chart's appVersion.
  tag: ""
  # A digest such as sha256:..., which is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The agent's own settings, as in docs/settings.md. For example:
#   quarantine: {mode: observe, max_nodes: 5}
#   compat: {dcgm: {enabled: true}, dcu: {enabled: true}}
# A change of health, rdma, validation, load_test, repair, pools or quarantine, except its keys,
# restarts no agent.
settings: {}

# How a repair reboots a node. docs/repair.md says how to turn repairs on, with settings.repair.
repair:
  # systemctl: the agent runs the host's own `systemctl reboot`.
  # kured:     it creates kured's sentinel file, whose folder on the host is mounted writable.
  # none:      it cannot reboot, unless settings.repair gives it a way.
  # auto:      systemctl, if settings.repair.up_to reaches `reboot` and gives no other way.
  reboot: auto
  # As in kured's --reboot-sentinel.
  kuredSentinel: /var/run/reboot-required

# Scripts for `health.rules` and `validation.commands`. Each becomes the executable file
# /etc/gpuward/policy/NAME, and a change restarts no agent. As in --set-file scripts.scratch=scratch.sh
scripts: {}

# Takes the file of any `mqtt` or `otlp` setting that names one from a Secret. For example:
#   mqtt: {password_file: {name: broker, key: password}}
#   otlp: {headers_file: {name: collector, key: headers}}
secretFiles: {}

# TLS and basic auth, in Prometheus's web configuration format.
webConfig:
  # Secrets with the configuration and the files that it names. Each key becomes a file in
  # /etc/gpuward/web.
  secretNames: []
  # The key that holds the configuration.
  key: web-config.yaml
  # Set to false if the configuration has passwords but no certificate.
  tls: true
  # Set to true if it requires a client certificate, which the kubelet's probes do not have.
  tcpProbes: false

# A dcgm-exporter counters CSV, which turns settings.compat.dcgm on. Give `csv` or `configMap`.
dcgmCounters:
  # As in --set-file dcgmCounters.csv=counters.csv
  csv: ""
  configMap: {name: "", key: dcgm-metrics.csv}

nodes:
  # Run on every node. On a node with no accelerator, the agent writes nothing.
  all: false
  # Otherwise, run on each node that has any one of these labels. "*" matches any value, and null
  # removes a label from this list.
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
    # HAMi's labels.
    gpu: "on"
    hcu: "on"
    dcu: "on"
    # The agent's own label, which keeps it on a node that loses the others when its devices die.
    gpuward.io/health: "*"
  # Let the GPU Operator remove the agent during a driver upgrade or MIG change, on the nodes where
  # it sets nvidia.com/gpu.deploy.client.
  gpuOperatorClient: false
# A node must also have all of these labels.
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists

# Sized for 8 devices with every output on, as docs/install.md explains. A CPU limit would only delay
# readings and taints.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  # `auto` is 512Mi, which leaves room for validation commands and `kubectl exec`. It is 4Gi if
  # settings.validation.load_test is on, for the fleet or for any pool.
  limits: {memory: auto}

host:
  stateDir: /var/lib/gpuward
  kubeletDir: /var/lib/kubelet
  # Share the host's PID namespace, so that the agent can tell which pod a GPU process belongs to.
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

# Lets each agent change only its own Node. Needs Kubernetes 1.30.
admissionPolicy:
  enabled: true

# Who may use `gpuward --node` and `gpuward fleet`, as RBAC subjects. docs/workstation.md has the roles.
#   viewers: [{kind: Group, name: ml-engineers}]
#   operators: [{kind: User, name: ada}, {kind: ServiceAccount, name: bot, namespace: ops}]
access:
  viewers: []
  operators: []
  # Let both list the pods of every namespace, for `fleet job`. That shows their plain variables.
  everyPod: true

# A Service that leads to the agent on the caller's own node, for `gpuward validate --url`.
service:
  enabled: true

# With `auto`, these two are made if the cluster has the Prometheus Operator's CRD.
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
  # Where people can read docs/runbooks.md. Each alert's `runbook_url` is this, `#` and its name.
  # If empty, the copy that the agents serve at /runbooks, by the Service's name in the cluster.
  runbookUrl: ""

# One ConfigMap for each dashboard, for Grafana's sidecar.
dashboards:
  enabled: true
  # If empty, the release's namespace.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

networkPolicy:
  enabled: false
  # Peers that may reach the agent's ports. If empty, all may.
  from: []
  # Egress rules, which must cover DNS, the API server and any collector or broker.
  # If empty, egress is not limited.
  egress: []

# After an uninstall, a Job removes all that the agents wrote.
cleanup:
  enabled: true
  # Also remove the `unvalidated` taint. You add it to new nodes, but only an agent would lift it.
  liftUnvalidated: true
  # More tolerations for the Job. It already has those for gpuward's taints and nvidia.com/gpu.
  tolerations: []
