# Build the image from the Dockerfile and push it to a registry of your own.
image:
  repository: rowcall
  tag: ""  # The chart's appVersion by default. Quote one such as "1.0" or "007".
  pullPolicy: IfNotPresent
imagePullSecrets: []

# These three are fixed for the life of a release.
# docs/guides/operations.md says how to change them.
shards: 3
strategy: mod
mirrorBelow: 8MiB

# Servers for each shard.
replicas: 2

# Threads and the limit on tables follow these limits.
resources:
  requests: {cpu: "1", memory: 4Gi}
  limits: {memory: 4Gi}

# Give either a volume or an S3 path.
repository:
  # A volume that every pod can mount, such as `persistentVolumeClaim: {claimName: models}`.
  # It is mounted read-only, and user 10001 must be able to read its files.
  volume: {}
  subPath: ""
  # Each pod keeps a copy of the whole repository on its node's disk.
  s3:
    path: ""  # BUCKET/PREFIX
    provider: AWS  # As rclone names it: AWS, Ceph, Minio, Other...
    endpoint: ""
    region: ""
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, the pod's own
    # cloud identity is used.
    secretName: ""
    intervalSeconds: 10
    image: docker.io/rclone/rclone:1.73
    resources:
      requests: {cpu: 100m, memory: 256Mi}

# Tables on each pod's own disk; see docs/reference/storage.md.
storage:
  default: memory  # Or disk.
  tables: {}  # Exceptions by name, such as `users: disk`.
  cacheSize: ""  # Such as 16GiB. By default a quarter of the limit on tables.
  # With a class, each pod gets a volume of that size, which goes when the pod does. Choose a class
  # of local SSDs. Without one, the tables lie in an emptyDir on the node's own disk.
  className: ""
  size: ""  # Such as 500Gi: room for two versions of a shard.

# Servers that hold nothing and take the public API's work off the shards. If there are any, the
# release's Service leads to them.
gateways:
  replicas: 0
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {memory: 2Gi}

tls:
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes. Turns TLS on.
  secretName: ""
  # The name in the certificate; by default the peers' Service, NAME-peers.NAMESPACE.svc.
  serverName: ""
  requireClientCert: false
token:
  # A Secret whose key "tokens" has the bearer tokens, one a line.
  secretName: ""

metrics:
  # For the Prometheus Operator. Without it, pods have prometheus.io annotations.
  podMonitor: false
  podMonitorLabels: {}

logFormat: json
# Long enough for the Service's proxies to stop sending to a pod.
drainSeconds: 5
# More flags for every server, such as --max-ids=1000000.
extraArgs: []

# Whether a shard's replicas must be on different nodes: required, preferred or none.
antiAffinity: preferred
serviceAccountName: ""
priorityClassName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
