# For NVIDIA's device plugin where it was installed from its static manifest:
#   kubectl patch daemonset nvidia-device-plugin-daemonset -n kube-system --type json --patch-file THIS_FILE
- {op: add, path: /spec/template/spec/tolerations/-, value: {key: gpuward.io/unhealthy, operator: Exists}}
- {op: add, path: /spec/template/spec/tolerations/-, value: {key: gpuward.io/unvalidated, operator: Exists}}
- {op: add, path: /spec/template/spec/tolerations/-, value: {key: gpuward.io/maintenance, operator: Exists}}
