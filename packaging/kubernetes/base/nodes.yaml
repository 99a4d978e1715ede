# Mounts the models at /mnt/rdmafs/models on each node that runs them.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmafs-node
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmafs-node
  # The new pod starts beside the old one and takes the mount over. So the container declares no
  # port: on the host's network, that would keep the two off one node.
  updateStrategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rdmafs-node
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9472"
    spec:
      nodeSelector:
        rdmafs/mount: "true"
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # To see that a waiting reader has been killed.
      hostPID: true
      automountServiceAccountToken: false
      # Longer than hold-mount waits for a successor.
      terminationGracePeriodSeconds: 40
      containers:
        - name: mount
          image: rdmafs
          command:
            - /usr/libexec/rdmafs/hold-mount
            - $(SOURCE)
            - /mnt/rdmafs/models
            - -o
            - key_file=/etc/rdmafs/secret/key,cache_dir=/var/cache/rdmafs,metrics=0.0.0.0:9472
            - -o
            - control=/run/rdmafs/control,handover=/run/rdmafs-node/models
            - -o
            - file_mode=0444,dir_mode=0555,faults=off,$(OPTIONS)
          envFrom:
            - configMapRef:
                name: rdmafs-node
          # The control socket is the pod's own, so a new pod is not ready until it has the mount.
          # From then on an outage of the servers leaves it ready: a rollout deletes unready pods
          # without waiting. There is no liveness probe, as a restart would break open files.
          startupProbe:
            exec:
              command: [rdmafsctl, -s, /run/rdmafs/control, status, --check, --allow-offline]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1000000
          readinessProbe:
            exec:
              command: [rdmafsctl, -s, /run/rdmafs/control, stats]
            periodSeconds: 10
            timeoutSeconds: 10
          # No memory limit: an OOM kill would take the supervisor with the worker.
          resources:
            requests:
              cpu: "1"
              memory: 1280Mi # `memory` in OPTIONS, and a margin
          # Bidirectional propagation needs this. It brings /dev/fuse, /dev/infiniband and IPC_LOCK.
          securityContext:
            privileged: true
          volumeMounts:
            - name: mounts
              mountPath: /mnt/rdmafs
              mountPropagation: Bidirectional
            - name: cache
              mountPath: /var/cache/rdmafs
            - name: handover
              mountPath: /run/rdmafs-node
            - name: run
              mountPath: /run/rdmafs
            - name: key
              mountPath: /etc/rdmafs/secret
              readOnly: true
      volumes:
        - name: mounts
          hostPath:
            path: /mnt/rdmafs
            type: DirectoryOrCreate
        - name: cache
          hostPath:
            path: /var/cache/rdmafs
            type: DirectoryOrCreate
        - name: handover
          hostPath:
            path: /run/rdmafs-node
            type: DirectoryOrCreate
        - name: run
          emptyDir: {}
        - name: key
          secret:
            secretName: rdmafs-key
            defaultMode: 0400
