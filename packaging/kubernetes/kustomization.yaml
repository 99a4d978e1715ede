# Servers and node mounts, on RDMA. For a cluster without it, use base/ alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
components:
  - rdma
