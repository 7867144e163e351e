{{- if .Values.gateways.replicas }}
{{- $name := print (include "rowcall.name" .) "-gateway" }}
{{- $selector := print (include "rowcall.selector" .) "\napp.kubernetes.io/component: gateway" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "rowcall.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.gateways.replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    {{- include "rowcall.pod" (dict "root" . "selector" $selector "resources" .Values.gateways.resources) | nindent 4 }}
---
{{ include "rowcall.disruptionBudget" (dict "root" . "name" $name "selector" $selector) }}
{{- end }}
