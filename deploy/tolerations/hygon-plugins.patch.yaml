# Hygon's device plugins and DRA driver have no value for tolerations, so their DaemonSets are patched:
#   kubectl patch daemonset hcu-device-plugin -n NAMESPACE --type json --patch-file THIS_FILE
- {op: add, path: /spec/template/spec/tolerations/-, value: {key: gpuward.io/unhealthy, operator: Exists}}
- {op: add, path: /spec/template/spec/tolerations/-, value: {key: gpuward.io/unvalidated, operator: Exists}}
- {op: add, path: /spec/template/spec/tolerations/-, value: {key: gpuward.io/maintenance, operator: Exists}}
