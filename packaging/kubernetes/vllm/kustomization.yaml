apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: inference
resources:
  - namespace.yaml
  - ../volume
  - pod.yaml
configMapGenerator:
  - name: vllm
    literals:
      - MODEL=/mnt/rdmafs/models/llama
