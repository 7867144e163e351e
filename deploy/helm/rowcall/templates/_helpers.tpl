{{/* Short enough that "-shard-4095" and a StatefulSet's revision hash still fit in a label. */}}
{{- define "rowcall.name" -}}
{{- $name := contains "rowcall" .Release.Name | ternary .Release.Name (print .Release.Name "-rowcall") -}}
{{- if gt (len $name) 41 -}}
{{- $name = printf "%s-%s" (trunc 34 $name) (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "rowcall.peers" -}}
{{ include "rowcall.name" . }}-peers.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "rowcall.selector" -}}
app.kubernetes.io/name: rowcall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rowcall.labels" -}}
{{ include "rowcall.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "rowcall.lockedDown" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* Takes name, root and selector. */}}
{{- define "rowcall.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels: {{- include "rowcall.labels" .root | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- .selector | nindent 6 }}
{{- end }}
