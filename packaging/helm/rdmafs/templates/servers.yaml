{{- if not .Values.source }}
{{- $stores := .Values.stores -}}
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
{{- if $stores.minAvailable }}
---
# A DaemonSet has no scale, so only a whole number in minAvailable works.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rdmafs-server
spec:
  minAvailable: {{ $stores.minAvailable }}
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmafs-server
{{- end }}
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
        checksum/config: {{ include (print .Template.BasePath "/server-config.yaml") . | sha256sum | quote }}
    spec:
      {{- include "rdmafs.pod" (list . $stores) | nindent 6 }}
      # The RDMA ports have the node's addresses.
      hostNetwork: true
      containers:
        - name: server
          image: {{ include "rdmafs.image" . }}
          command:
            - rdmafs-server
            - --config=/etc/rdmafs/config/server.json
            - --control=/run/rdmafs/server-pod.sock
          ports:
            - name: rdmafs
              containerPort: 7471
            - name: metrics
              containerPort: 9471
          {{- include "rdmafs.serverLife" . | nindent 10 }}
          {{- include "rdmafs.serverResources" (list . $stores) | nindent 10 }}
          # It registers the arena, hears of writers, and reads weights that have mode 0600.
          {{- include "rdmafs.confined" (list "IPC_LOCK" "LEASE" "DAC_READ_SEARCH") | nindent 10 }}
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
            {{- include "rdmafs.keyMount" . | nindent 12 }}
      volumes:
        - name: models
          hostPath:
            path: {{ quote $stores.path }}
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
        {{- include "rdmafs.keyVolume" . | nindent 8 }}
{{- end }}
