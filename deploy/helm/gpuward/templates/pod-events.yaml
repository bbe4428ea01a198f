{{- /* An Event about a pod goes in the pod's namespace. Without this right, only those Events are lost. */}}
{{- $name := include "gpuward.name" . }}
{{- include "gpuward.grant" (dict "root" . "account" $name "name" (printf "%s-pod-events" $name)) }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
