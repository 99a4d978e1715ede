# From the chart: in a checkout, change packaging/helm/rdmafs and run make manifests.
# The Secret rdmafs-key is not here: create it with kubectl, so that no key is checked in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rdmafs
resources:
  - namespace.yaml
  - priority.yaml
  - servers.yaml
  - nodes.yaml
  - driver.yaml
images:
  - name: rdmafs
    newName: registry.example/rdmafs # where you pushed it
    newTag: 0.1.0
configMapGenerator:
  # A change to either of the first two rolls the pods that use it.
  - name: rdmafs-server
    files:
      - server.json
  - name: rdmafs-node
    literals:
      - SOURCE=rdmafs-servers.rdmafs.svc:/models
      - OPTIONS=memory=1G
  # Which namespace may mount which paths. The driver reads it again when it changes.
  - name: rdmafs-csi
    files:
      - csi.json
    options:
      disableNameSuffixHash: true
