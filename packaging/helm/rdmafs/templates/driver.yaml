apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: csi.rdmafs
spec:
  attachRequired: false
  # The pod's namespace decides which paths it may mount.
  podInfoOnMount: true
  # After the death of a whole node pod, this gives restarted containers the new mount.
  requiresRepublish: true
  fsGroupPolicy: None
  volumeLifecycleModes: [Persistent, Ephemeral]
