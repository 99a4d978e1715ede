# The name resolves to every ready server, and a mount takes them as replicas.
apiVersion: v1
kind: Service
metadata:
  name: rdmafs-servers
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: rdmafs-server
  ports:
    - name: rdmafs
      port: 7471
---
# One server on each node that has a copy of the models in /srv/models.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmafs-server
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmafs-server
  # One replica at a time, with a pause in which the mounts return to it.
  minReadySeconds: 5
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rdmafs-server
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9471"
    spec:
      nodeSelector:
        rdmafs/store: "true"
      # The RDMA ports have the node's addresses.
      hostNetwork: true
      automountServiceAccountToken: false
      containers:
        - name: server
          image: rdmafs
          command:
            - rdmafs-server
            - --config=/etc/rdmafs/config/server.json
            - --control=/run/rdmafs/server-pod.sock
          ports:
            - name: rdmafs
              containerPort: 7471
            - name: metrics
              containerPort: 9471
          readinessProbe:
            exec:
              command: [rdmafsctl, -s, /run/rdmafs/server-pod.sock, status, --check]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "1"
              memory: 9Gi # the arena in server.json, and a margin
          # Root, because Kubernetes gives capabilities to no other user.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - IPC_LOCK # to register the arena
                - LEASE # to hear of writers
                - DAC_READ_SEARCH # to read weights that have mode 0600
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: models
              mountPath: /srv/models
              readOnly: true
              mountPropagation: HostToContainer
            - name: state
              mountPath: /var/lib/rdmafs
            - name: run
              mountPath: /run/rdmafs
            - name: config
              mountPath: /etc/rdmafs/config
              readOnly: true
            - name: key
              mountPath: /etc/rdmafs/secret
              readOnly: true
      volumes:
        - name: models
          hostPath:
            path: /srv/models
            type: Directory
        - name: state
          hostPath:
            path: /var/lib/rdmafs
            type: DirectoryOrCreate
        - name: run
          emptyDir: {}
        - name: config
          configMap:
            name: rdmafs-server
        - name: key
          secret:
            secretName: rdmafs-key
            defaultMode: 0400
