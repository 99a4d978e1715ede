# From the chart: in a checkout, change packaging/helm/rdmafs and run make manifests.
# A DaemonSet has no scale, so only a whole number in minAvailable works.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rdmafs-server
spec:
  minAvailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmafs-server
---
# The name resolves to every server, and a mount takes them as replicas.
apiVersion: v1
kind: Service
metadata:
  name: rdmafs-servers
spec:
  clusterIP: None
  # A mount forgets a server that leaves the name, and may find it again only half a minute later.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: rdmafs-server
  ports:
    - name: rdmafs
      port: 7471
---
# One server on each node that has a copy of the models.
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
      automountServiceAccountToken: false
      nodeSelector:
        rdmafs/store: "true"
      tolerations:
        - operator: Exists
      priorityClassName: "rdmafs-store"
      # The RDMA ports have the node's addresses.
      hostNetwork: true
      containers:
        - name: server
          image: "rdmafs"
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
          # With --force it does not wait for mounts that have no other server.
          lifecycle:
            preStop:
              exec:
                command: [rdmafsctl, -s, /run/rdmafs/server-pod.sock, drain, --force, --timeout, 20s]
          resources:
            requests:
              cpu: "1"
              memory: 9216Mi # the arena, and a margin
          # It registers the arena, hears of writers, and reads weights that have mode 0600.
          # Root, because Kubernetes gives capabilities to no other user.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [IPC_LOCK, LEASE, DAC_READ_SEARCH]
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
            path: "/srv/models"
            type: Directory
        - name: state
          hostPath:
            path: /var/lib/rdmafs
            type: DirectoryOrCreate
        # On the node, so that sync and publish can have the server prepare files.
        - name: run
          hostPath:
            path: /run/rdmafs-store
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: rdmafs-server
        - name: key
          secret:
            secretName: "rdmafs-key"
            defaultMode: 0400
