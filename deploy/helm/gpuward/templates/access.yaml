{{- /*
The roles for people: a ClusterRole and a Role for each. docs/security.md says what each right is for.
The operator has all that the viewer has.
*/}}
{{- range $role := list "viewer" "operator" }}
{{- $name := printf "%s-%s" (include "gpuward.name" $) $role }}
{{- $people := dict "root" $ "name" $name "subjects" (get ($.Values.access | default dict) (printf "%ss" $role) | default list) }}

{{- include "gpuward.grant" $people }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list]}
  {{- if dig "everyPod" true ($.Values.access | default dict) }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- end }}
  {{- if eq $role "operator" }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}

{{- include "gpuward.grant" (merge (dict "namespace" $.Release.Namespace) $people) }}
rules:
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, create, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuward-fleet, {{ include "gpuward.name" $ }}-policy], verbs: [get]}
  {{- if eq $role "operator" }}
  - {apiGroups: [""], resources: [podtemplates], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuward-fleet], verbs: [create, patch]}
  {{- end }}
{{- end }}
