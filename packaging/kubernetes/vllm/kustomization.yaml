# The driver must allow the namespace inference to mount the path llama.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: inference
resources:
  - namespace.yaml
  - pod.yaml
