{{- /* The agent's pod spec, except for the choice of nodes. docs/security.md gives each privilege's reason. */}}
{{- define "gpuward.pod" -}}
{{- $counters := .Values.dcgmCounters }}
{{- $policyFile := printf "%s/settings.yaml" (include "gpuward.policyFolder" .) }}
{{- $hasCounters := or $counters.csv $counters.configMap.name -}}
serviceAccountName: {{ include "gpuward.name" . }}
hostPID: {{ .Values.host.pid }}
enableServiceLinks: false
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
containers:
  - name: agent
    {{- include "gpuward.image" . | nindent 4 }}
    args: [run, --config={{ $policyFile }}]
    env:
      - name: NODE_NAME
        valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
      # Keeps NVIDIA's runtime hook out, since one bad GPU can make it fail.
      - name: NVIDIA_VISIBLE_DEVICES
        value: void
      # So that `kubectl exec POD -- gpuward doctor` sees what the agent sees.
      - name: GPUWARD_CONFIG
        value: {{ $policyFile }}
      {{- include "gpuward.variables" . | trim | nindent 6 }}
      {{- with .Values.extraEnv }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    ports:
      {{- range $name, $port := include "gpuward.ports" . | fromYaml }}
      - {name: {{ $name }}, containerPort: {{ $port }}}
      {{- end }}
    startupProbe:
      {{- include "gpuward.probe" (list . "/healthz") | nindent 6 }}
      periodSeconds: 2
      failureThreshold: 90
    livenessProbe:
      {{- include "gpuward.probe" (list . "/healthz") | nindent 6 }}
      periodSeconds: 20
      failureThreshold: 6
    readinessProbe:
      {{- include "gpuward.probe" (list . "/readyz") | nindent 6 }}
      periodSeconds: 10
    {{- with include "gpuward.resources" (list . (include "gpuward.loadTests" .)) }}
    resources: {{- . | nindent 6 }}
    {{- end }}
    securityContext:
      privileged: true
      runAsUser: 0
      readOnlyRootFilesystem: true
    volumeMounts:
      - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
      - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
      - {name: state, mountPath: /var/lib/gpuward}
      - {name: tmp, mountPath: /tmp}
      - {name: policy, mountPath: {{ include "gpuward.policyFolder" . }}, readOnly: true}
      {{- if eq (include "gpuward.reboot" .) "kured" }}
      - {name: kured, mountPath: {{ include "gpuward.kuredFolder" . }}}
      {{- end }}
      {{- if .Values.secretFiles }}
      - {name: secrets, mountPath: /etc/gpuward/secrets, readOnly: true}
      {{- end }}
      {{- if .Values.webConfig.secretNames }}
      - {name: web, mountPath: /etc/gpuward/web, readOnly: true}
      {{- end }}
      {{- if $hasCounters }}
      - {name: counters, mountPath: /etc/gpuward/counters, readOnly: true}
      {{- end }}
      {{- with .Values.extraVolumeMounts }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
volumes:
  - name: host
    hostPath: {path: /, type: Directory}
  - name: pod-resources
    hostPath: {path: {{ printf "%s/pod-resources" .Values.host.kubeletDir | clean | quote }}, type: DirectoryOrCreate}
  - name: state
    hostPath: {path: {{ quote .Values.host.stateDir }}, type: DirectoryOrCreate}
  - name: tmp
    emptyDir: {}
  # It lists no items, so that a new script changes nothing here. The mode is r-xr-xr-x.
  - name: policy
    configMap: {name: {{ include "gpuward.name" . }}-policy, defaultMode: 365}
  {{- if eq (include "gpuward.reboot" .) "kured" }}
  - name: kured
    hostPath: {path: {{ include "gpuward.kuredSentinel" . | dir | quote }}, type: DirectoryOrCreate}
  {{- end }}
  {{- with .Values.secretFiles }}
  - name: secrets
    projected:
      defaultMode: 256
      sources:
        {{- range $section, $files := . }}
        {{- range $key, $from := $files }}
        - secret:
            name: {{ quote $from.name }}
            items: [{key: {{ quote $from.key }}, path: {{ $section }}/{{ $key }}}]
        {{- end }}
        {{- end }}
  {{- end }}
  {{- with .Values.webConfig.secretNames }}
  - name: web
    projected:
      defaultMode: 256
      sources:
        {{- range . }}
        - secret: {name: {{ quote . }}}
        {{- end }}
  {{- end }}
  {{- if $hasCounters }}
  - name: counters
    configMap:
      name: {{ $counters.configMap.name | default (printf "%s-counters" (include "gpuward.name" .)) | quote }}
      items: [{key: {{ quote $counters.configMap.key }}, path: counters.csv}]
  {{- end }}
  {{- with .Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- /* Not empty if validation may run load tests on any node. */}}
{{- define "gpuward.loadTests" -}}
{{- range include "gpuward.allSettings" . | fromJsonArray }}
{{- if has (.validation | default dict).load_test (list "auto" "required") }}yes{{ end }}
{{- end }}
{{- end }}

{{- /* `resources`, with `auto` worked out. Takes the list (root, whether the pod runs load tests). */}}
{{- define "gpuward.resources" -}}
{{- with (first .).Values.resources }}
{{- $resources := deepCopy . }}
{{- if eq (toString (.limits | default dict).memory) "auto" }}
{{- $_ := set $resources.limits "memory" (ternary "512Mi" "4Gi" (empty (last $))) }}
{{- end }}
{{- toYaml $resources }}
{{- end }}
{{- end }}

{{- define "gpuward.scheme" -}}
{{- if and .Values.webConfig.secretNames .Values.webConfig.tls }}https{{ else }}http{{ end }}
{{- end }}

{{- /* One probe. Takes the list (root, path). The agent's own process answers, and never calls a driver. */}}
{{- define "gpuward.probe" -}}
{{- if (first .).Values.webConfig.tcpProbes -}}
tcpSocket: {port: metrics}
{{- else -}}
httpGet: {path: {{ last . }}, port: metrics, scheme: {{ include "gpuward.scheme" (first .) | upper }}}
{{- end }}
timeoutSeconds: 5
{{- end }}
