{{/* A server's pod. Takes root, selector, resources and, but for a gateway, shard. */}}
{{- define "rowcall.pod" -}}
{{- $values := .root.Values }}
{{- $isShard := hasKey . "shard" }}
{{- $syncs := and $isShard $values.repository.s3.path }}
{{- /* An upgrade with --reuse-values may lack these. */}}
{{- $storage := $values.storage | default dict }}
{{- $onDisk := and $isShard (has "disk" (append (values ($storage.tables | default dict)) $storage.default)) }}
{{- /* The kubelet's gRPC probes cannot use TLS. */}}
{{- $probePort := $values.tls.secretName | empty | ternary 7400 7402 -}}
metadata:
  labels: {{- .selector | nindent 4 }}
  annotations:
    {{- if not $values.metrics.podMonitor }}
    prometheus.io/scrape: "true"
    prometheus.io/port: "7401"
    {{- end }}
    kubectl.kubernetes.io/default-container: server
    {{- with $values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  automountServiceAccountToken: false
  # They would set ROWCALL_* variables.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add $values.drainSeconds 10 }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile:
      type: RuntimeDefault
  {{- range $key := list "imagePullSecrets" "nodeSelector" "priorityClassName" "serviceAccountName" "tolerations" }}
  {{- with get $values $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (fromYaml .selector)) }}
  {{- if eq $values.antiAffinity "required" }}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {{ toJson $apart }}
  {{- else if eq $values.antiAffinity "preferred" }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm: {{ toJson $apart }}
  {{- end }}
  {{- if $syncs }}
  initContainers:
    - name: first-sync
      {{- include "rowcall.sync" (dict "s3" $values.repository.s3) | nindent 6 }}
  {{- end }}
  containers:
    - name: server
      image: {{ include "rowcall.image" .root | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args:
        - --listen=0.0.0.0:7400
        - --metrics-listen=0.0.0.0:7401
        - --peers={{ include "rowcall.peers" .root }}:7400
        - --drain-time={{ int64 $values.drainSeconds }}s
        - --log-format={{ $values.logFormat }}
        {{- if $isShard }}
        - --repository=/data
        - --shard={{ .shard }}/{{ $values.shards }}
        - --strategy={{ $values.strategy }}
        - --mirror-below={{ $values.mirrorBelow }}
        {{- end }}
        {{- if $onDisk }}
        - --storage={{ $storage.default | default "memory" }}
        {{- range $table, $where := $storage.tables }}
        - {{ print "--storage=" $table "=" $where | quote }}
        {{- end }}
        - --storage-dir=/storage
        {{- with $storage.cacheSize }}
        - --cache-size={{ . }}
        {{- end }}
        {{- end }}
        {{- if $values.tls.secretName }}
        - --health-listen=0.0.0.0:{{ $probePort }}
        - --tls-cert=/etc/rowcall/tls/tls.crt
        - --tls-key=/etc/rowcall/tls/tls.key
        - --tls-ca=/etc/rowcall/tls/ca.crt
        {{- with $values.tls.serverName }}
        - --tls-server-name={{ . }}
        {{- end }}
        {{- end }}
        {{- if $values.tls.requireClientCert }}
        - --require-client-cert
        {{- end }}
        {{- if $values.token.secretName }}
        - --token-file=/etc/rowcall/token/tokens
        {{- end }}
        {{- range $values.extraArgs }}
        - {{ quote . }}
        {{- end }}
      ports:
        - {name: grpc, containerPort: 7400}
        - {name: metrics, containerPort: 7401}
      # A server is alive from the moment it listens, however long its load takes.
      livenessProbe:
        grpc: {port: {{ $probePort }}, service: liveness}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        grpc: {port: {{ $probePort }}}
        {{- if $isShard }}
        # Cluster DNS caches for up to 30 s, and routers must find this pod before an upgrade or an
        # eviction takes its sibling. Evictions would ignore minReadySeconds.
        initialDelaySeconds: 30
        {{- end }}
        periodSeconds: 2
        timeoutSeconds: 2
      resources: {{ toJson .resources }}
      {{- include "rowcall.lockedDown" . | nindent 6 }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $onDisk }}
        - {name: storage, mountPath: /storage}
        {{- end }}
        {{- if $isShard }}
        - name: repository
          mountPath: /data
          readOnly: true
          {{- if and $values.repository.subPath (not $syncs) }}
          subPath: {{ quote $values.repository.subPath }}
          {{- end }}
        {{- end }}
        {{- range $kind := list "tls" "token" }}
        {{- if (get $values $kind).secretName }}
        - {name: {{ $kind }}, mountPath: /etc/rowcall/{{ $kind }}, readOnly: true}
        {{- end }}
        {{- end }}
    {{- if $syncs }}
    - name: sync
      {{- include "rowcall.sync" (dict "s3" $values.repository.s3 "repeat" true) | nindent 6 }}
    {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- if and $onDisk $storage.className }}
    - name: storage
      ephemeral:
        volumeClaimTemplate:
          spec:
            accessModes: [ReadWriteOnce]
            storageClassName: {{ quote $storage.className }}
            resources:
              requests:
                storage: {{ required "storage.className needs storage.size" $storage.size | quote }}
    {{- else if $onDisk }}
    {{- if $storage.size }}
    {{- fail "storage.size needs storage.className; an emptyDir has the room that its node has" }}
    {{- end }}
    - {name: storage, emptyDir: {}}
    {{- end }}
    {{- if $syncs }}
    - {name: repository, emptyDir: {}}
    - name: scripts
      configMap:
        name: {{ include "rowcall.name" .root }}-sync
    {{- else if $isShard }}
    - name: repository
      {{- include "rowcall.readOnlyVolume" $values.repository.volume | nindent 6 }}
    {{- end }}
    {{- range $kind := list "tls" "token" }}
    {{- with (get $values $kind).secretName }}
    - name: {{ $kind }}
      secret: {secretName: {{ quote . }}, defaultMode: 0440}
    {{- end }}
    {{- end }}
{{- end }}

{{/* A container that copies the repository from S3. Takes s3 and repeat. */}}
{{- define "rowcall.sync" -}}
image: {{ quote .s3.image }}
command:
  - sh
  - /scripts/sync.sh
  - {{ print ":s3:" (trimPrefix "s3://" .s3.path) | quote }}
  - /data
  {{- if .repeat }}
  - {{ int64 .s3.intervalSeconds | quote }}
  {{- end }}
env:
  - {name: RCLONE_CONFIG, value: /dev/null}
  - {name: RCLONE_S3_PROVIDER, value: {{ quote .s3.provider }}}
  - {name: RCLONE_S3_ENDPOINT, value: {{ quote .s3.endpoint }}}
  - {name: RCLONE_S3_REGION, value: {{ quote .s3.region }}}
  {{- with .s3.secretName }}
  - name: RCLONE_S3_ACCESS_KEY_ID
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: AWS_ACCESS_KEY_ID}
  - name: RCLONE_S3_SECRET_ACCESS_KEY
    valueFrom:
      secretKeyRef: {name: {{ quote . }}, key: AWS_SECRET_ACCESS_KEY}
  {{- else }}
  - {name: RCLONE_S3_ENV_AUTH, value: "true"}
  {{- end }}
resources: {{ toJson .s3.resources }}
{{ include "rowcall.lockedDown" . }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: repository, mountPath: /data}
  - {name: scripts, mountPath: /scripts, readOnly: true}
{{- end }}
