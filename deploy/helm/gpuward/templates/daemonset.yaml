{{- /*
Before a driver upgrade, the GPU Operator waits only for pods that have its client label in their
nodeSelector. It never sets that label on a DCU node. So with nodes.gpuOperatorClient there are two
DaemonSets: one for the nodes that have the label, and one for the rest.
*/}}
{{- $client := "nvidia.com/gpu.deploy.client" }}
{{- $nodes := .Values.nodes }}
{{- $alternatives := list }}
{{- range $key, $value := $nodes.anyLabel }}
{{- if eq (toString $value) "*" }}
{{- $alternatives = append $alternatives (list (dict "key" $key "operator" "Exists")) }}
{{- else if not (kindIs "invalid" $value) }}
{{- $alternatives = append $alternatives (list (dict "key" $key "operator" "In" "values" (list (toString $value)))) }}
{{- end }}
{{- end }}
{{- if $nodes.all }}
{{- $alternatives = list list }}
{{- else if not $alternatives }}
{{- fail "nodes.anyLabel is empty, so no node would get an agent: add a label, or set nodes.all" }}
{{- end }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- with .Values.dcgmCounters.csv }}{{ $_ := set $annotations "gpuward.io/counters" (sha256sum .) }}{{ end }}

{{- range $component := ternary (list "agent" "client") (list "agent") $nodes.gpuOperatorClient }}
{{- $nodeSelector := deepCopy ($.Values.nodeSelector | default dict) }}
{{- $also := list }}
{{- if eq $component "client" }}
{{- $_ := set $nodeSelector $client "true" }}
{{- else if $nodes.gpuOperatorClient }}
{{- $also = list (dict "key" $client "operator" "DoesNotExist") }}
{{- end }}
{{- $labels := merge (dict "app.kubernetes.io/component" $component) ($.Values.podLabels | default dict) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuward.name" $ }}{{ if eq $component "client" }}-client{{ end }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "gpuward.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "gpuward.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  updateStrategy: {{- toYaml (ternary (pick $.Values.updateStrategy "type") $.Values.updateStrategy (eq $.Values.updateStrategy.type "OnDelete")) | nindent 4 }}
  minReadySeconds: 10
  template:
    metadata:
      labels: {{- include "gpuward.labelsWith" (list $ $labels) | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- with $nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if or $also (not $nodes.all) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $alternatives }}
              - matchExpressions: {{ concat . $also | toJson }}
              {{- end }}
      {{- end }}
      {{- include "gpuward.pod" $ | nindent 6 }}
{{- end }}
