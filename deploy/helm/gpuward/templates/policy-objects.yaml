{{- if .Values.admissionPolicy.enabled }}
{{- include "gpuward.policy" (list . "slot" "coordination.k8s.io" (list "leases") (printf "!%s" (include "gpuward.isAnswer" .)) (printf "!%s" (include "gpuward.isCardRecord" .)) (printf "!%s" (include "gpuward.isRepairLease" .))) }}
  validations:
    {{- include "gpuward.boundToken" . | nindent 4 }}
    # By name and not by uid: an agent frees the slot of a deleted Node that had its name.
    - expression: >-
        variables.versions.all(lease, lease.?spec.?holderIdentity.orValue('') == variables.node
          && lease.metadata.?labels[?'gpuward.io/budget'].hasValue()
        )
      message: an agent may take and give back only its own budget slot
      reason: Forbidden
    # Any other Lease could block a slot without being counted, or outlive its Node.
    - expression: >-
        object == null || !has(object.metadata.finalizers)
          && object.metadata.?ownerReferences.orValue([]).map(o, [o.apiVersion, o.kind, o.name]) == [['v1', 'Node', variables.node]]
          && object.metadata.?labels[?'gpuward.io/pool'].orValue('').matches(
            object.metadata.labels['gpuward.io/budget'].startsWith('pool-') ? '^[-a-z0-9]+$' : '^(all|[0-9a-f]{16})$'
          )
          && object.metadata.name.matches(
            '^gpuward-' + {
              'enforce': 'slot', 'observe': 'observed', 'pool-enforce': 'pool-slot', 'pool-observe': 'pool-observed'
            }[?object.metadata.labels['gpuward.io/budget']].orValue('$')
            + '-' + object.metadata.labels['gpuward.io/pool'] + '-[0-9]+$'
          )
      message: a budget slot must be named as it is labelled, and be owned by its Node alone
      reason: Forbidden

{{- include "gpuward.policy" (list . "devices" "resource.k8s.io" (list "devicetaintrules")) }}
  validations:
    {{- include "gpuward.boundToken" . | nindent 4 }}
    - expression: >-
        variables.versions.all(rule, rule.spec.?deviceSelector.?pool.orValue('') == variables.node
          && rule.spec.deviceSelector.?device.orValue('') != ''
        )
      message: an agent may taint only single devices in its own pool
      reason: Forbidden
    # A rule that the agent deletes may have any taint key, since the setting may have changed.
    - expression: >-
        variables.versions.all(rule, rule.metadata.name.startsWith('gpuward-')
          && rule.metadata.?labels[?'gpuward.io/node'].hasValue()
        ) && (object == null || 'unhealthy=' + object.spec.taint.key in {{ include "gpuward.keyEntries" . }})
      message: an agent may make and delete only its own DeviceTaintRules
      reason: Forbidden
    - expression: >-
        object == null || !has(object.metadata.finalizers)
          && object.spec.taint.effect in {{ include "gpuward.effects" . }}
      message: a DeviceTaintRule must have the effect that the settings give it, and no finalizer
      reason: Forbidden

{{- include "gpuward.policy" (list . "events" "" (list "events")) }}
  validations:
    {{- include "gpuward.boundToken" . | nindent 4 }}
    - expression: >-
        variables.versions.all(event, event.?source.?component.orValue('') == 'gpuward'
          && event.?reportingComponent.orValue('') in ['', 'gpuward']
          && (event.involvedObject.?kind.orValue('') == 'Pod'
            || event.involvedObject.?kind.orValue('') == 'Node'
              && event.involvedObject.?name.orValue('') == variables.node
              && request.namespace == 'default'
          )
        )
      message: an agent may report only on its own Node and on pods, and in its own name
      reason: Forbidden
    # A policy cannot look up where a pod runs. So the Event must say which Node's agent made it.
    - expression: >-
        variables.versions.all(event, event.involvedObject.?kind.orValue('') != 'Pod'
          || event.?source.?host.orValue('') == variables.node
            && event.?reportingInstance.orValue('') in ['', variables.node]
            && event.?reason.orValue('') == 'GPUIncident'
            && event.metadata.name.matches('^gpuward-pod-[0-9a-f]{16}$')
            && size(event.?message.orValue('')) <= 1024
            && !has(event.metadata.finalizers)
        )
      message: an agent's Event on a pod must be a short GPUIncident that names the agent's Node
      reason: Forbidden
{{- end }}
