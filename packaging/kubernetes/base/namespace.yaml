apiVersion: v1
kind: Namespace
metadata:
  name: rdmafs
  labels:
    pod-security.kubernetes.io/enforce: privileged
