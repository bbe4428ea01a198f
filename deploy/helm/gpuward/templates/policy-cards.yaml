{{- /* For the cards' records. agent/gpuward/cluster/card_leases.py has the format. */}}
{{- define "gpuward.isCardRecord" -}}
(object == null ? oldObject : object).metadata.name.startsWith('gpuward-card-')
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{- include "gpuward.policy" (list . "cards" "coordination.k8s.io" (list "leases") (include "gpuward.isCardRecord" .)) }}
  validations:
    {{- include "gpuward.boundToken" . | nindent 4 }}
    # It may delete any record, since nothing else would remove those of a node that has gone.
    - expression: >-
        object == null || variables.versions.all(lease, lease.?spec.?holderIdentity.orValue('') == variables.node)
      message: an agent may write a card's record only in its own Node's name
      reason: Forbidden
    # With another label it could pass for a slot of the budget, and with none escape being counted.
    - expression: >-
        object == null || !has(object.metadata.finalizers) && !has(object.metadata.ownerReferences)
          && object.metadata.?labels[?'gpuward.io/card'].hasValue()
          && object.metadata.labels.all(key, !key.startsWith('gpuward.io/') || key in ['gpuward.io/card', 'gpuward.io/node'])
          && size(object.metadata.?annotations[?'gpuward.io/card-record'].orValue('')) <= 32768
      message: a card's record must be labelled as one and be small, with no owner or finalizer
      reason: Forbidden
{{- end }}
