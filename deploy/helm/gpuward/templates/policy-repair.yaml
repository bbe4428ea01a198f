{{- define "gpuward.isRepairLease" -}}
(object == null ? oldObject : object).metadata.name.startsWith('gpuward-repair-')
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{- /* It is there with repairs off too, since a person can ask for one. */}}
{{- include "gpuward.policy" (list . "repair" "coordination.k8s.io" (list "leases") (include "gpuward.isRepairLease" .)) }}
  validations:
    {{- include "gpuward.boundToken" . | nindent 4 }}
    - expression: variables.versions.all(lease, lease.?spec.?holderIdentity.orValue('') == variables.node)
      message: an agent may take and give back only its own repair Lease
      reason: Forbidden
    # Any other Lease could block a repair without being counted, pass for a slot, or outlive its Node.
    - expression: >-
        object == null || !has(object.metadata.finalizers)
          && object.metadata.name.matches('^gpuward-repair-[0-9]+$')
          && object.metadata.?labels.orValue({}).filter(key, key.startsWith('gpuward.io/')) == ['gpuward.io/repair']
          && object.metadata.?ownerReferences.orValue([]).map(o, [o.apiVersion, o.kind, o.name]) == [['v1', 'Node', variables.node]]
      message: a repair Lease must be numbered and labelled as one, and be owned by its Node alone
      reason: Forbidden

{{- if include "gpuward.evicts" . }}
{{- /*
An Eviction names a pod and no node. So this policy takes the namespace's pods as its parameters,
and runs once for each. That slows everyone's evictions a little, so it is made only where needed.
*/}}
{{- $name := printf "%s-eviction" (include "gpuward.name" .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "gpuward.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  # With Deny, anyone's eviction in an empty namespace would be refused, and not be told "not found".
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "gpuward.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - name: by-an-agent
      expression: {{ include "gpuward.isAnAgent" . }}
  variables:
    - name: node
      expression: {{ include "gpuward.nodeOfToken" . }}
  validations:
    {{- include "gpuward.boundToken" . | nindent 4 }}
    - expression: params.metadata.name != request.name || params.spec.?nodeName.orValue('') == variables.node
      message: an agent may evict only the pods of its own Node
      reason: Forbidden
    # A shorter grace would be a forced deletion by another name.
    - expression: "!object.?deleteOptions.?gracePeriodSeconds.hasValue()"
      message: an agent must leave a pod its own grace period
      reason: Forbidden
{{- end }}
{{- end }}
