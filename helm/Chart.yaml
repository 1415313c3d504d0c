apiVersion: v2
name: slurm-hetero
description: Interference-aware node and device placement for Slurm
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0" # for TCP and UDP on one LoadBalancer
