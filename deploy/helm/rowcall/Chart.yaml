apiVersion: v2
name: rowcall
description: Sharded embedding lookups over gRPC
type: application
version: 0.1.0
appVersion: 0.1.0
# For gRPC probes.
kubeVersion: ">=1.27.0-0"
