{{- if .Values.admissionPolicy.enabled }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail (printf "the admission policy needs Kubernetes 1.30, and this is %s: set admissionPolicy.enabled=false to do without (docs/security.md says what that allows)" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- include "gpuward.policy" (list . "node" "" (list "nodes" "nodes/status")) }}
    # Parts of the Node, each before and after, and the keys in them that may differ.
    - name: parts
      expression: >-
        {
          'metadata': variables.things.map(n, dyn(n.metadata)),
          'labels': variables.things.map(n, dyn(n.metadata.?labels.orValue({}))),
          'annotations': variables.things.map(n, dyn(n.metadata.?annotations.orValue({}))),
          'spec': variables.things.map(n, dyn(n.?spec.orValue({}))),
          'status': variables.things.map(n, dyn(n.?status.orValue({})))
        }
    - name: ours
      expression: >-
        {
          'metadata': ['labels', 'annotations', 'resourceVersion', 'managedFields', 'generation'],
          'labels': [
            'gpuward.io/health', 'gpuward.io/validation', 'gpuward.io/vendor', 'gpuward.io/model',
            'gpuward.io/count', 'gpuward.io/memory-mib', 'gpuward.io/driver'
          ],
          'annotations': ['gpuward.io/faults', 'gpuward.io/record'],
          'spec': ['taints'],
          'status': ['conditions']
        }
    - name: touched
      expression: >-
        variables.parts.filter(part, !variables.parts[part].all(side, side.all(key,
          key in variables.ours[part] || variables.parts[part][0][?key] == variables.parts[part][1][?key]
        )))
    - name: taints
      expression: variables.parts.spec.map(spec, spec.?taints.orValue([]))
    - name: theirTaints
      expression: >-
        variables.taints.map(taints, taints.filter(taint,
          !(taint.key in ['gpuward.io/unhealthy', 'gpuward.io/degraded', 'gpuward.io/unvalidated'])
        ))
    - name: theirConditions
      expression: >-
        variables.parts.status.map(status,
          status.?conditions.orValue([]).filter(condition, condition.type != 'GPUUnhealthy')
        )
  validations:
    {{- include "gpuward.boundToken" . | nindent 4 }}
    - expression: request.operation == 'UPDATE' && request.name == variables.node
      message: an agent may change only its own Node
      reason: Forbidden
    - expression: size(variables.touched) == 0
      messageExpression: "'an agent may change only its own keys in the ' + variables.touched[0] + ' of its Node'"
      reason: Forbidden
    - expression: variables.theirTaints[0] == variables.theirTaints[1]
      message: an agent may change only its own taints
      reason: Forbidden
    - expression: >-
        variables.taints[1].all(taint, taint in variables.taints[0]
          || taint.key == 'gpuward.io/unhealthy' && taint.effect in {{ include "gpuward.effects" . }}
          || taint.key == 'gpuward.io/degraded' && taint.effect == 'PreferNoSchedule'
        )
      message: an agent may add only its own taints, with the effects that its settings give them
      reason: Forbidden
    - expression: variables.theirConditions[0] == variables.theirConditions[1]
      message: an agent may change only its own condition
      reason: Forbidden
{{- end }}
