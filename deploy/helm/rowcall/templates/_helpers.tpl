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

{{/* Helm reads a number in a values file as a float, which has 15 exact digits. */}}
{{- define "rowcall.image" -}}
{{- $tag := .Values.image.tag }}
{{- if kindIs "float64" $tag }}
{{- if ge $tag 1e15 }}
{{- fail "image.tag has too many digits for a number; put it in quotes" }}
{{- end }}
{{- $tag = int64 $tag }}
{{- end }}
{{- .Values.image.repository }}:{{ kindIs "int64" $tag | ternary $tag (default .Chart.AppVersion $tag) }}
{{- end }}

{{/*
Takes a volume's source. The kubelet gives every file of a volume to the pod's fsGroup unless the
source itself is read-only; a read-only mount is not enough. The listed kinds have no such field.
*/}}
{{- define "rowcall.readOnlyVolume" -}}
{{- $volume := deepCopy . }}
{{- range $source := omit $volume "configMap" "downwardAPI" "emptyDir" "ephemeral" "gitRepo" "hostPath" "image" "photonPersistentDisk" "projected" "secret" "vsphereVolume" }}
{{- $_ := set $source "readOnly" (dig "readOnly" true $source) }}
{{- end }}
{{- toYaml $volume }}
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
