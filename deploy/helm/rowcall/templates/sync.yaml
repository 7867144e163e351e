{{- if .Values.repository.s3.path }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rowcall.name" . }}-sync
  labels: {{- include "rowcall.labels" . | nindent 4 }}
data:
  sync.sh: | {{- .Files.Get "files/sync.sh" | nindent 4 }}
{{- end }}
