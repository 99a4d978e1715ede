# Gives the servers an RDMA device. The name is the one that the cluster's device plugin
# advertises. The node pods are privileged, and see the devices without asking.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: DaemonSet
      name: rdmafs-server
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/resources/limits
        value:
          rdma/hca_shared_devices_a: 1
