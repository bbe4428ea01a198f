{{- if .Values.admissionPolicy.enabled }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail (printf "the admission policy needs Kubernetes 1.30, and this is %s: set admissionPolicy.enabled=false to do without (docs/security.md says what that allows)" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- include "gpuward.policy" (list . "node" "" (list "nodes" "nodes/status")) }}
    # Parts of the Node, each before and after the request. `ours` has the keys in them that may change.
    - name: parts
      expression: >-
        {
          'metadata': variables.versions.map(n, dyn(n.metadata)),
          'labels': variables.versions.map(n, dyn(n.metadata.?labels.orValue({}))),
          'annotations': variables.versions.map(n, dyn(n.metadata.?annotations.orValue({}))),
          'spec': variables.versions.map(n, dyn(n.?spec.orValue({}))),
          'status': variables.versions.map(n, dyn(n.?status.orValue({})))
        }
    # The labels that a reset may pause. agent/gpuward/cluster/repair/operands.py has the same.
    - name: operands
      expression: >-
        {{ include "gpuward.operandLabels" . }}
    - name: ours
      expression: >-
        {
          'metadata': ['labels', 'annotations', 'resourceVersion', 'managedFields', 'generation'],
          'labels': [
            'gpuward.io/health', 'gpuward.io/validation', 'gpuward.io/vendor', 'gpuward.io/model',
            'gpuward.io/count', 'gpuward.io/memory-mib', 'gpuward.io/driver'
          ] + variables.operands,
          'annotations': [
            'gpuward.io/faults', 'gpuward.io/record', 'gpuward.io/writer', 'gpuward.io/taint-keys',
            'gpuward.io/repair'
          ],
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
    # The annotation's entries, each ROLE=KEY, before and after.
    - name: listedKeys
      expression: >-
        variables.parts.annotations.map(annotations,
          annotations[?'gpuward.io/taint-keys'].orValue('').split(',').filter(entry, entry != '')
        )
    # A key from an earlier setting stays the agent's for as long as the Node lists it.
    - name: ourKeys
      expression: >-
        {{ include "gpuward.keyEntries" . }} + variables.listedKeys[0]
    - name: theirTaints
      expression: >-
        variables.taints.map(taints, taints.filter(taint, taint.key != 'gpuward.io/maintenance'
          && !['unhealthy=', 'degraded=', 'unvalidated='].exists(role, role + taint.key in variables.ourKeys)
        ))
    - name: theirConditions
      expression: >-
        variables.parts.status.map(status,
          status.?conditions.orValue([]).filter(condition,
            !(condition.type in ['GPUUnhealthy', 'GPUReplacementNeeded']) && !(
              condition.type in {{ include "gpuward.karpenterConditions" . | fromYaml | values | sortAlpha | toJson }}
              && condition.?reason.orValue('') == 'GPUReplacementNeeded'
            )
          )
        )
    - name: conditionTypes
      expression: >-
        variables.parts.status.map(status, status.?conditions.orValue([]).map(condition, condition.type))
  validations:
    {{- include "gpuward.boundToken" . | nindent 4 }}
    - expression: request.operation == 'UPDATE' && request.name == variables.node
      message: an agent may change only its own Node
      reason: Forbidden
    - expression: size(variables.touched) == 0
      messageExpression: "'an agent may change only its own keys in the ' + variables.touched[0] + ' of its Node'"
      reason: Forbidden
    # Otherwise an agent could list the key of someone else's taint, and lift that taint with its next write.
    - expression: variables.listedKeys[1].all(entry, entry in variables.ourKeys)
      message: an agent may list only the taint keys that its settings give it
      reason: Forbidden
    - expression: variables.theirTaints[0] == variables.theirTaints[1]
      message: an agent may change only its own taints
      reason: Forbidden
    - expression: >-
        variables.taints[1].all(taint, taint in variables.taints[0]
          || 'unhealthy=' + taint.key in variables.ourKeys && taint.effect in {{ include "gpuward.effects" . }}
          || 'degraded=' + taint.key in variables.ourKeys && taint.effect == 'PreferNoSchedule'
          || taint.key == 'gpuward.io/maintenance' && taint.effect == 'NoSchedule'
        )
      message: an agent may add only its own taints, with the effects that its settings give them
      reason: Forbidden
    - expression: variables.theirConditions[0] == variables.theirConditions[1]
      message: an agent may change only its own condition
      reason: Forbidden
    # It may remove Karpenter's after the setting has changed, but add only what the setting names.
    - expression: >-
        variables.conditionTypes[1].all(kind, kind in variables.conditionTypes[0] || kind in {{ include "gpuward.conditions" . }})
      message: an agent may add only its own conditions, and Karpenter's only with repair.karpenter
      reason: Forbidden
    - expression: >-
        variables.operands.all(key, variables.parts.labels[0][?key] == variables.parts.labels[1][?key]
          || variables.parts.labels.map(labels, labels[?key].orValue('')) in [
            ['true', 'paused-for-gpuward'],
            ['paused-for-gpuward', 'true'],
            ['paused-for-gpuward_paused-for-driver-upgrade', 'paused-for-driver-upgrade']
          ]
        )
      message: an agent may only pause an operand of the GPU Operator, and undo its own pause
      reason: Forbidden
{{- end }}
