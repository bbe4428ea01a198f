{{- /* A binding, then the start of its admission policy. Takes the list (root, the name's ending, API group, resources). */}}
{{- define "gpuward.policyStart" }}
{{- $root := first . }}
{{- $name := printf "%s-%s" (include "gpuward.name" $root) (index . 1) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "gpuward.labels" $root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "gpuward.labels" $root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [{{ index . 2 | quote }}]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: {{ index . 3 | toJson }}
{{- end }}

{{- /*
The start of a policy for what agents write: the caller adds more variables, and `validations`.
Takes the same list. Any further items are expressions that narrow it to some objects.
`node` is the Node of the pod that the token is bound to, and `versions` is the object before
and after the request.
*/}}
{{- define "gpuward.policy" }}
{{- $root := first . }}
{{- include "gpuward.policyStart" . }}
  matchConditions:
    - name: by-an-agent
      expression: {{ include "gpuward.isAnAgent" $root }}
    {{- range $number, $expression := slice . 4 }}
    - name: narrowed-{{ $number }}
      expression: {{ quote $expression }}
    {{- end }}
  variables:
    - name: node
      expression: {{ include "gpuward.nodeOfToken" $root }}
    - name: versions
      expression: "[dyn(oldObject), dyn(object)].filter(version, version != null)"
{{- end }}

{{- define "gpuward.isAnAgent" -}}
request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpuward.name" . }}'
{{- end }}

{{- define "gpuward.nodeOfToken" -}}
request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
{{- end }}

{{- define "gpuward.isAnswer" -}}
(object == null ? oldObject : object).metadata.name.startsWith('gpuward-answer-')
{{- end }}

{{- define "gpuward.boundToken" -}}
- expression: variables.node != ''
  message: an agent needs a token that is bound to its pod
  reason: Forbidden
{{- end }}

{{- /* The effects that an `unhealthy` taint may have, in the fleet or in any pool. NoSchedule is always one:
a drill uses it, and so does DRA in place of PreferNoSchedule. */}}
{{- define "gpuward.effects" -}}
{{- $effects := list "NoSchedule" }}
{{- range include "gpuward.allSettings" . | fromJsonArray }}
{{- $effects = append $effects ((.quarantine | default dict).effect | default "NoSchedule") }}
{{- end }}
{{- uniq $effects | toJson }}
{{- end }}

{{- /* The default and the configured taint keys, each as ROLE=KEY, in a list for CEL. */}}
{{- define "gpuward.keyEntries" -}}
{{- $entries := list }}
{{- range $role, $key := include "gpuward.taintKeys" . | fromYaml }}
{{- $entries = concat $entries (list (printf "%s=gpuward.io/%s" $role $role) (printf "%s=%s" $role $key)) }}
{{- end }}
{{- uniq $entries | toJson }}
{{- end }}
