apiVersion: v2
name: rdmafs
description: Read-only volumes of model weights, loaded from stores over RDMA or TCP
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
