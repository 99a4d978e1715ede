# The Secret rdmafs-key is not here: create it with kubectl, so that no key is checked in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rdmafs
resources:
  - namespace.yaml
  - servers.yaml
  - nodes.yaml
images:
  - name: rdmafs
    newName: registry.example/rdmafs # where you pushed it
    newTag: 0.1.0
# A change to either of these rolls the pods that use it.
configMapGenerator:
  - name: rdmafs-server
    files:
      - server.json
  - name: rdmafs-node
    literals:
      - SOURCE=rdmafs-servers.rdmafs.svc:/models
      - OPTIONS=memory=1G
