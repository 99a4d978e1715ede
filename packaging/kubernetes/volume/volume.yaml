# The directory above the mount, so that a pod also sees a mount that is made after it starts.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: rdmafs
spec:
  storageClassName: rdmafs
  accessModes: [ReadOnlyMany]
  persistentVolumeReclaimPolicy: Retain
  capacity:
    storage: 1Pi # required, and means nothing here
  hostPath:
    path: /mnt/rdmafs
    type: DirectoryOrCreate
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - key: rdmafs/mount
              operator: In
              values: ["true"]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rdmafs
spec:
  storageClassName: rdmafs
  volumeName: rdmafs
  accessModes: [ReadOnlyMany]
  resources:
    requests:
      storage: 1Pi
