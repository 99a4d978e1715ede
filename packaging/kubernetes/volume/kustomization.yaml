# A volume binds to one claim: for another namespace, use this again with a nameSuffix.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - volume.yaml
