apiVersion: v2
name: trainrate
description: Measures how fast GPU nodes train neural networks, and gives each a verdict
type: application
version: 0.1.0
appVersion: "0.1.0"
# gRPC probes.
kubeVersion: ">=1.27.0-0"
