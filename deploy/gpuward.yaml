# Written by scripts/write_deploy.py from the Helm chart. docs/install.md says how to use it.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuward
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuward
  namespace: "gpuward"
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuward
  namespace: "gpuward"
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuward-policy
  namespace: "gpuward"
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
data:
  settings.yaml: |
    {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward-viewer
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward-operator
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward-pod-events
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward-pod-events
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuward-pod-events}
subjects:
  - {kind: ServiceAccount, name: gpuward, namespace: "gpuward"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuward}
subjects:
  - {kind: ServiceAccount, name: gpuward, namespace: "gpuward"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward-viewer
  namespace: gpuward
rules:
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, create, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuward-fleet, gpuward-policy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward-operator
  namespace: gpuward
rules:
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, create, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuward-fleet, gpuward-policy], verbs: [get]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuward-fleet], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward
  namespace: gpuward
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuward-fleet], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, watch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward-events
  namespace: default
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward
  namespace: gpuward
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuward}
subjects:
  - {kind: ServiceAccount, name: gpuward, namespace: "gpuward"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: gpuward
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/version: 0.1.0
  name: gpuward-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuward-events}
subjects:
  - {kind: ServiceAccount, name: gpuward, namespace: "gpuward"}
---
apiVersion: v1
kind: Service
metadata:
  name: gpuward
  namespace: "gpuward"
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  internalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
  ports:
    - {name: metrics, port: 9400, targetPort: metrics}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuward
  namespace: "gpuward"
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuward
      app.kubernetes.io/instance: "gpuward"
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  minReadySeconds: 10
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: gpuward
        app.kubernetes.io/name: gpuward
        app.kubernetes.io/version: 0.1.0
    spec:
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{"key":"cloud.google.com/gke-accelerator","operator":"Exists"}]
              - matchExpressions: [{"key":"dcu","operator":"In","values":["on"]}]
              - matchExpressions: [{"key":"feature.node.kubernetes.io/pci-0300_10de.present","operator":"In","values":["true"]}]
              - matchExpressions: [{"key":"feature.node.kubernetes.io/pci-0302_10de.present","operator":"In","values":["true"]}]
              - matchExpressions: [{"key":"feature.node.kubernetes.io/pci-0380_1d94.present","operator":"In","values":["true"]}]
              - matchExpressions: [{"key":"feature.node.kubernetes.io/pci-0b40_1d94.present","operator":"In","values":["true"]}]
              - matchExpressions: [{"key":"feature.node.kubernetes.io/pci-10de.present","operator":"In","values":["true"]}]
              - matchExpressions: [{"key":"gpu","operator":"In","values":["on"]}]
              - matchExpressions: [{"key":"gpuward.io/health","operator":"Exists"}]
              - matchExpressions: [{"key":"hcu","operator":"In","values":["on"]}]
              - matchExpressions: [{"key":"hygon.com/dcu","operator":"In","values":["true"]}]
              - matchExpressions: [{"key":"hygon.com/hcu","operator":"In","values":["true"]}]
              - matchExpressions: [{"key":"nvidia.com/gpu.present","operator":"In","values":["true"]}]
      serviceAccountName: gpuward
      hostPID: true
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: "gpuward:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [run, --config=/etc/gpuward/policy/settings.yaml]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # Keeps NVIDIA's runtime hook out, since one bad GPU can make it fail.
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
            # So that `kubectl exec POD -- gpuward doctor` sees what the agent sees.
            - name: GPUWARD_CONFIG
              value: /etc/gpuward/policy/settings.yaml
            - name: GPUWARD_HOST__KERNEL_LOG
              value: "/host/dev/kmsg"
            - name: GPUWARD_HOST__PROCFS
              value: "/host/proc"
            - name: GPUWARD_HOST__ROOT
              value: "/host"
            - name: GPUWARD_HOST__SYSFS
              value: "/host/sys"
            - name: GPUWARD_HOST__VALIDATIONS
              value: "/host/run/nvidia/validations"
            - name: GPUWARD_HTTP__LISTEN
              value: ":9400"
            - name: GPUWARD_KUBERNETES__NAMESPACE
              value: "gpuward"
          ports:
            - {name: metrics, containerPort: 9400}
          startupProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            timeoutSeconds: 5
            periodSeconds: 20
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTP}
            timeoutSeconds: 5
            periodSeconds: 10
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: state, mountPath: /var/lib/gpuward}
            - {name: tmp, mountPath: /tmp}
            - {name: policy, mountPath: /etc/gpuward/policy, readOnly: true}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: DirectoryOrCreate}
        - name: state
          hostPath: {path: "/var/lib/gpuward", type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        # It lists no items, so that a new script changes nothing here. The mode is r-xr-xr-x.
        - name: policy
          configMap: {name: gpuward-policy, defaultMode: 365}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuward-cards
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["coordination.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["leases"]
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:gpuward:gpuward'
    - name: narrowed-0
      expression: "(object == null ? oldObject : object).metadata.name.startsWith('gpuward-card-')"
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: versions
      expression: "[dyn(oldObject), dyn(object)].filter(version, version != null)"
  validations:
    - expression: variables.node != ''
      message: an agent needs a token that is bound to its pod
      reason: Forbidden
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuward-node
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["nodes","nodes/status"]
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:gpuward:gpuward'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: versions
      expression: "[dyn(oldObject), dyn(object)].filter(version, version != null)"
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
        ["nvidia.com/gpu.deploy.device-plugin","nvidia.com/gpu.deploy.dcgm","nvidia.com/gpu.deploy.dcgm-exporter","nvidia.com/gpu.deploy.gpu-feature-discovery","nvidia.com/gpu.deploy.dcgm-dra","nvidia.com/gpu.deploy.dcgm-exporter-dra","nvidia.com/gpu.deploy.client"]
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
        ["degraded=gpuward.io/degraded","unhealthy=gpuward.io/unhealthy","unvalidated=gpuward.io/unvalidated"] + variables.listedKeys[0]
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
              condition.type in ["AcceleratedHardwareReady","kubernetes.azure.com/NodeHealthy"]
              && condition.?reason.orValue('') == 'GPUReplacementNeeded'
            )
          )
        )
    - name: conditionTypes
      expression: >-
        variables.parts.status.map(status, status.?conditions.orValue([]).map(condition, condition.type))
  validations:
    - expression: variables.node != ''
      message: an agent needs a token that is bound to its pod
      reason: Forbidden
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
          || 'unhealthy=' + taint.key in variables.ourKeys && taint.effect in ["NoSchedule"]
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
        variables.conditionTypes[1].all(kind, kind in variables.conditionTypes[0] || kind in ["GPUUnhealthy","GPUReplacementNeeded"])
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuward-slot
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["coordination.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["leases"]
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:gpuward:gpuward'
    - name: narrowed-0
      expression: "!(object == null ? oldObject : object).metadata.name.startsWith('gpuward-answer-')"
    - name: narrowed-1
      expression: "!(object == null ? oldObject : object).metadata.name.startsWith('gpuward-card-')"
    - name: narrowed-2
      expression: "!(object == null ? oldObject : object).metadata.name.startsWith('gpuward-repair-')"
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: versions
      expression: "[dyn(oldObject), dyn(object)].filter(version, version != null)"
  validations:
    - expression: variables.node != ''
      message: an agent needs a token that is bound to its pod
      reason: Forbidden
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuward-devices
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["resource.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["devicetaintrules"]
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:gpuward:gpuward'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: versions
      expression: "[dyn(oldObject), dyn(object)].filter(version, version != null)"
  validations:
    - expression: variables.node != ''
      message: an agent needs a token that is bound to its pod
      reason: Forbidden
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
        ) && (object == null || 'unhealthy=' + object.spec.taint.key in ["degraded=gpuward.io/degraded","unhealthy=gpuward.io/unhealthy","unvalidated=gpuward.io/unvalidated"])
      message: an agent may make and delete only its own DeviceTaintRules
      reason: Forbidden
    - expression: >-
        object == null || !has(object.metadata.finalizers)
          && object.spec.taint.effect in ["NoSchedule"]
      message: a DeviceTaintRule must have the effect that the settings give it, and no finalizer
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuward-events
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["events"]
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:gpuward:gpuward'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: versions
      expression: "[dyn(oldObject), dyn(object)].filter(version, version != null)"
  validations:
    - expression: variables.node != ''
      message: an agent needs a token that is bound to its pod
      reason: Forbidden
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuward-repair
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["coordination.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["leases"]
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:gpuward:gpuward'
    - name: narrowed-0
      expression: "(object == null ? oldObject : object).metadata.name.startsWith('gpuward-repair-')"
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: versions
      expression: "[dyn(oldObject), dyn(object)].filter(version, version != null)"
  validations:
    - expression: variables.node != ''
      message: an agent needs a token that is bound to its pod
      reason: Forbidden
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuward-answers
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["coordination.k8s.io"]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["leases"]
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:gpuward:gpuward'
    - name: narrowed-0
      expression: "(object == null ? oldObject : object).metadata.name.startsWith('gpuward-answer-')"
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: versions
      expression: "[dyn(oldObject), dyn(object)].filter(version, version != null)"
  validations:
    - expression: variables.node != ''
      message: an agent needs a token that is bound to its pod
      reason: Forbidden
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuward-requests
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["podtemplates"]
  matchConditions:
    - name: in-the-agents-namespace
      expression: request.namespace == 'gpuward'
  variables:
    - name: user
      expression: request.userInfo.username
    - name: isAgent
      expression: variables.user == 'system:serviceaccount:gpuward:gpuward'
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuward-cards
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: gpuward-cards
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuward-node
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: gpuward-node
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuward-slot
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: gpuward-slot
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuward-devices
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: gpuward-devices
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuward-events
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: gpuward-events
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuward-repair
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: gpuward-repair
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuward-answers
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: gpuward-answers
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuward-requests
  labels:
    app.kubernetes.io/name: gpuward
    app.kubernetes.io/instance: "gpuward"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: gpuward-requests
  validationActions: [Deny]
