{{- if eq (empty .Values.repository.volume) (empty .Values.repository.s3.path) }}
{{- fail "set exactly one of repository.volume and repository.s3.path" }}
{{- end }}
{{- if and .Values.tls.requireClientCert (not .Values.tls.secretName) }}
{{- fail "tls.requireClientCert needs tls.secretName" }}
{{- end }}

{{- /* Servers of different layouts refuse each other, so rolling from one to another is an outage. */}}
{{- $layout := printf "shards=%v strategy=%v mirrorBelow=%v" .Values.shards .Values.strategy .Values.mirrorBelow }}
{{- $first := lookup "apps/v1" "StatefulSet" .Release.Namespace (print (include "rowcall.name" .) "-shard-0") }}
{{- $installed := dig "metadata" "annotations" "rowcall/layout" $layout $first }}
{{- if ne $installed $layout }}
{{- fail (printf "this release has %s, which cannot change to %s in place; install a second release and switch to it" $installed $layout) }}
{{- end }}

{{- range $shard := until (int .Values.shards) }}
{{- $name := printf "%s-shard-%d" (include "rowcall.name" $) $shard }}
{{- $selector := printf "%s\napp.kubernetes.io/component: shard\nrowcall/shard: \"%d\"" (include "rowcall.selector" $) $shard }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "rowcall.labels" $ | nindent 4 }}
  annotations:
    rowcall/layout: {{ quote $layout }}
spec:
  serviceName: {{ include "rowcall.name" $ }}-peers
  replicas: {{ $.Values.replicas }}
  # Servers agree on a version before they are ready, so none may wait for another to be.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    {{- include "rowcall.pod" (dict "root" $ "selector" $selector "resources" $.Values.resources "shard" $shard) | nindent 4 }}
---
{{ include "rowcall.disruptionBudget" (dict "root" $ "name" $name "selector" $selector) }}
{{- end }}
