{{- if .Values.metrics.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "rowcall.name" . }}
  labels:
    {{- include "rowcall.labels" . | nindent 4 }}
    {{- with .Values.metrics.podMonitorLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels: {{- include "rowcall.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
