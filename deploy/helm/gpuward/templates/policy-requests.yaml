{{- /* For the requests of `--node`, and their answers. agent/gpuward/cluster/requests has the format. */}}
{{- if .Values.admissionPolicy.enabled }}
{{- $agent := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "gpuward.name" .) }}

{{- include "gpuward.policy" (list . "answers" "coordination.k8s.io" (list "leases") (include "gpuward.isAnswer" .)) }}
  validations:
    {{- include "gpuward.boundToken" . | nindent 4 }}
    - expression: variables.versions.all(lease, lease.?spec.?holderIdentity.orValue('') == variables.node)
      message: an agent may answer only for its own Node
      reason: Forbidden
    # With another label it could pass for a slot of the budget, or a card's record.
    - expression: >-
        object == null || !has(object.metadata.finalizers)
          && object.metadata.?labels.orValue({}).map(key, key).filter(key, key.startsWith('gpuward.io/')) == ['gpuward.io/caller']
          && object.metadata.?ownerReferences.orValue([]).map(o, [o.apiVersion, o.kind]) == [['v1', 'PodTemplate']]
      message: an answer must have only its caller's label, and be owned by its request alone
      reason: Forbidden

{{- include "gpuward.policyStart" (list . "requests" "" (list "podtemplates")) }}
  matchConditions:
    - name: in-the-agents-namespace
      expression: request.namespace == '{{ .Release.Namespace }}'
  variables:
    - name: user
      expression: request.userInfo.username
    - name: isAgent
      expression: variables.user == '{{ $agent }}'
    - name: thing
      expression: "oldObject == null ? dyn(object) : dyn(oldObject)"
    - name: isRequest
      expression: >-
        [dyn(oldObject), dyn(object)].exists(version, version != null && version.metadata.?labels[?'gpuward.io/request-for'].hasValue())
    - name: isAuthor
      expression: variables.thing.metadata.?annotations[?'gpuward.io/by'].orValue('') == variables.user
    # Operators, admins, and the controllers that collect garbage and empty a namespace.
    - name: mayTidy
      expression: >-
        ['patch', 'deletecollection'].exists(verb,
          authorizer.group('').resource('podtemplates').namespace(request.namespace).check(verb).allowed())
  validations:
    - expression: variables.isRequest || variables.mayTidy
      message: the viewer's role is for requests, and for no other PodTemplate
      reason: Forbidden
    - expression: >-
        !variables.isAgent || object == null && oldObject.metadata.?ownerReferences.orValue([]).map(o, o.name)
          == request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])
      message: an agent may only delete requests, and only its own Node's
      reason: Forbidden
    - expression: >-
        !variables.isRequest || request.operation != 'CREATE' || variables.isAuthor
      messageExpression: "'a request must name its real author, ' + variables.user + ', in gpuward.io/by'"
      reason: Forbidden
    - expression: >-
        !variables.isRequest || request.operation != 'CREATE' || !has(object.metadata.finalizers)
          && object.metadata.?ownerReferences.orValue([]).map(o, [o.apiVersion, o.kind]) == [['v1', 'Node']]
          && !('gpuward.io/token' in object.metadata.annotations)
          && object.metadata.annotations.all(key, size(object.metadata.annotations[key]) <= 8192)
      message: a request must be owned by its Node alone, be unconfirmed and small, and have no finalizer
      reason: Forbidden
    - expression: >-
        !variables.isRequest || request.operation != 'UPDATE'
          || object.metadata.?labels[?'gpuward.io/request-for'] == oldObject.metadata.?labels[?'gpuward.io/request-for']
          && ['command', 'by', 'why'].all(name,
            object.metadata.?annotations[?('gpuward.io/' + name)] == oldObject.metadata.?annotations[?('gpuward.io/' + name)])
          && (variables.isAuthor
            || object.metadata.?annotations[?'gpuward.io/token'] == oldObject.metadata.?annotations[?'gpuward.io/token'])
      message: a request cannot be edited, and only its author may confirm it
      reason: Forbidden
    - expression: request.operation != 'DELETE' || variables.isAuthor || variables.isAgent || variables.mayTidy
      message: a viewer may delete only its own requests
      reason: Forbidden
{{- end }}
