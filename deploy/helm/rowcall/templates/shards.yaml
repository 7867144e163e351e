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

{{- $ready := dict }}
{{- if $first }}
{{- $ready = include "rowcall.readyPods" . | fromJson }}
{{- end }}
{{- range $shard := until (int .Values.shards) }}
{{- $name := printf "%s-shard-%d" (include "rowcall.name" $) $shard }}
{{- $selector := printf "%s\napp.kubernetes.io/component: shard\nrowcall/shard: \"%d\"" (include "rowcall.selector" $) $shard }}
{{- $pod := include "rowcall.pod" (dict "root" $ "selector" $selector "resources" $.Values.resources "shard" $shard) }}
{{- /* An upgrade that leaves this as it is stops no pod. */}}
{{- $checksum := print $pod (int $.Values.replicas) | sha256sum }}
{{- $set := lookup "apps/v1" "StatefulSet" $.Release.Namespace $name }}
{{- if and $set (ne $checksum (dig "metadata" "annotations" "rowcall/checksum" "" $set)) }}
{{- include "rowcall.keepLastReplica" (dict "installed" $set "replicas" $.Values.replicas "ready" $ready) }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "rowcall.labels" $ | nindent 4 }}
  annotations:
    rowcall/layout: {{ quote $layout }}
    rowcall/checksum: {{ quote $checksum }}
spec:
  serviceName: {{ include "rowcall.name" $ }}-peers
  replicas: {{ $.Values.replicas }}
  # A replica that cannot start must not keep the others from starting. Kubernetes refuses to change
  # this field of an installed release.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    {{- $pod | nindent 4 }}
---
{{ include "rowcall.disruptionBudget" (dict "root" $ "name" $name "selector" $selector) }}
{{- end }}
