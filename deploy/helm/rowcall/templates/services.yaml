# For the public API: ready servers only.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rowcall.name" . }}
  labels: {{- include "rowcall.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "rowcall.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ if .Values.gateways.replicas }}gateway{{ else }}shard{{ end }}
  ports:
    - {name: grpc, port: 7400, targetPort: grpc}
---
# For peers and C++ Routers: the address of every shard server, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rowcall.name" . }}-peers
  labels: {{- include "rowcall.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "rowcall.selector" . | nindent 4 }}
    app.kubernetes.io/component: shard
  ports:
    - {name: grpc, port: 7400, targetPort: grpc}
