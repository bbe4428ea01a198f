{{- $name := include "gpuward.name" . }}
{{- $agent := dict "root" . "account" $name -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuward.labels" . | nindent 4 }}

{{- include "gpuward.grant" (merge (dict "name" $name) $agent) }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch, create, delete]}
  {{- if include "gpuward.evicts" . }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}

{{- include "gpuward.grant" (merge (dict "name" $name "namespace" .Release.Namespace) $agent) }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuward-fleet], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch, delete]}
  {{- if include "gpuward.onOpenShift" . }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}

{{- /* Events about a Node are accepted only in `default`. */}}
{{- include "gpuward.grant" (merge (dict "name" (printf "%s-events" $name) "namespace" "default") $agent) }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
