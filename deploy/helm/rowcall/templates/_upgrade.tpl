{{/* The names of the namespace's pods that are ready and not stopping, as a JSON object's keys. */}}
{{- define "rowcall.readyPods" -}}
{{- $ready := dict }}
{{- range $pod := (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- range dig "status" "conditions" list $pod }}
{{- if and (eq .type "Ready") (eq .status "True") (not $pod.metadata.deletionTimestamp) }}
{{- $_ := set $ready $pod.metadata.name true }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $ready }}
{{- end }}

{{/*
Fails if changing a StatefulSet could leave it with no ready pod. Takes installed, replicas and ready.

With parallel pod management, the controller at once stops the surplus pods and the highest that
stays, whatever state the lower ones are in. It then waits for that one, so only this step is unsafe.
A shard of one replica cannot avoid a restart, so its pod 0 counts as staying.
*/}}
{{- define "rowcall.keepLastReplica" -}}
{{- $name := .installed.metadata.name }}
{{- $staying := list }}
{{- $stopping := list }}
{{- range $replica := until (int .installed.spec.replicas) }}
{{- $pod := printf "%s-%d" $name $replica }}
{{- if hasKey $.ready $pod }}
{{- if lt $replica (max 1 (sub $.replicas 1)) }}
{{- $staying = append $staying $pod }}
{{- else }}
{{- $stopping = append $stopping $pod }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $stopping (not $staying) }}
{{- fail (printf "this upgrade could stop %s and leave the shard with no ready replica; try again when %s-0 is ready or, if it never will be, upgrade with replicas=%d so that a new replica starts first" (join " and " $stopping) $name (add1 .installed.spec.replicas)) }}
{{- end }}
{{- end }}
