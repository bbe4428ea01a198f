{{- /*
The Job that removes what the agents wrote. It runs after they have lost their permissions, so that
none can put a taint back. All of this exists only while an uninstall runs.
*/}}
{{- if .Values.cleanup.enabled }}
{{- $name := printf "%s-cleanup" (include "gpuward.name" .) }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $keys := include "gpuward.taintKeys" . | fromYaml }}
{{- $job := dict "root" . "account" $name "annotations" $hook -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuward.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}

{{- include "gpuward.grant" (merge (dict "name" $name) $job) }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, delete]}
  # These tell which Nodes belong to another release, and must be left alone.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuward-fleet], verbs: [get]}

{{- include "gpuward.grant" (merge (dict "name" $name "namespace" .Release.Namespace) $job) }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuward-fleet], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [list, delete]}

{{- include "gpuward.grant" (merge (dict "name" (printf "%s-events" $name) "namespace" "default") $job) }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [list, delete]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuward.labels" . | nindent 4 }}
  annotations: {{- merge (dict "helm.sh/hook-weight" "1") $hook | toYaml | nindent 4 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpuward-cleanup}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      # Every node may have a taint that the Job is to remove. Other taints keep it off dead nodes.
      tolerations:
        {{- range list "gpuward.io/unhealthy" "gpuward.io/unvalidated" "gpuward.io/maintenance" $keys.unhealthy $keys.unvalidated "nvidia.com/gpu" | uniq }}
        - {key: {{ quote . }}, operator: Exists}
        {{- end }}
        {{- with .Values.cleanup.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: cleanup
          {{- include "gpuward.image" . | nindent 10 }}
          args: [fleet, cleanup, --release={{ .Release.Name }}{{ if .Values.cleanup.liftUnvalidated }}, --lift-unvalidated{{ end }}]
          env:
            - {name: GPUWARD_KUBERNETES__NAMESPACE, value: {{ quote .Release.Namespace }}}
            {{- range $role, $key := $keys }}
            - {name: GPUWARD_QUARANTINE__KEYS__{{ upper $role }}, value: {{ quote $key }}}
            {{- end }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          {{- with include "gpuward.resources" (list . false) }}
          resources: {{- . | nindent 12 }}
          {{- end }}
          securityContext:
            runAsNonRoot: true
            {{- /* OpenShift picks a user from the namespace's range, and refuses any other. */}}
            {{- if not (include "gpuward.onOpenShift" .) }}
            runAsUser: 65534
            {{- end }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
{{- end }}
