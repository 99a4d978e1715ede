{{- $nodes := .Values.nodes -}}
# Mounts the models at /mnt/rdmafs/models on each node that runs them, and gives pods volumes of it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmafs-node
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmafs-node
  # The new pod starts beside the old one and takes the mount over. So that it always fits, it
  # declares no port and requests nothing: rdmafs-reserve does that in its place.
  updateStrategy:
    rollingUpdate:
      maxSurge: {{ $nodes.updateAtOnce }}
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rdmafs-node
        rdmafs/reserved: "true"
      annotations:
        kubectl.kubernetes.io/default-container: mount
        prometheus.io/scrape: "true"
        prometheus.io/port: "9472"
        checksum/config: {{ include (print .Template.BasePath "/node-config.yaml") . | sha256sum | quote }}
    spec:
      {{- include "rdmafs.pod" (list . $nodes) | nindent 6 }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # To see that a waiting reader has been killed, and whether a pod still has a volume.
      hostPID: true
      # Longer than hold-mount waits for a successor while pods have volumes.
      terminationGracePeriodSeconds: 630
      # The mount lives as long as either of the first two containers does. None has a liveness
      # probe or a memory limit. All are privileged, which Bidirectional propagation needs, and
      # which brings /dev/fuse, /dev/infiniband and IPC_LOCK.
      containers:
        - name: mount
          image: {{ include "rdmafs.image" . }}
          command:
            - /usr/libexec/rdmafs/hold-mount
            - $(SOURCE)
            - /mnt/rdmafs/models
            - -o
            - key_file={{ include "rdmafs.keyFile" . }},metrics=0.0.0.0:9472
              {{- if $nodes.cacheDir }},cache_dir=/var/cache/rdmafs,cache_reserve={{ trimSuffix "i" $nodes.cacheReserve }}{{ end }}
            - -o
            # The next pod's worker asks this one whether the servers are down for it too.
            - role=worker,control=/run/rdmafs-node/$(POD).sock,handover=/run/rdmafs-node/models
            - -o
            - file_mode=0444,dir_mode=0555,faults=off,follow_blobs,$(OPTIONS)
          envFrom:
            - configMapRef:
                name: rdmafs-node
          env:
            - &pod
              name: POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
          # A pod is ready once its own worker has the mount, and after it has handed that on.
          # Servers do not count, since a rollout deletes unready pods without waiting.
          startupProbe:
            exec:
              command: &has-served
                - sh
                - -c
                - own=/run/rdmafs-node/$POD.sock; test -e $own.idle || rdmafsctl -s $own stats >/dev/null
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 1000000
          readinessProbe:
            exec:
              command: *has-served
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            requests:
              cpu: {{ quote $nodes.workerCpu }}
              memory: "0"
          securityContext:
            privileged: true
          volumeMounts:
            - name: mounts
              mountPath: /mnt/rdmafs
              mountPropagation: HostToContainer
            {{- if $nodes.cacheDir }}
            - name: cache
              mountPath: /var/cache/rdmafs
            {{- end }}
            - name: handover
              mountPath: /run/rdmafs-node
            {{- include "rdmafs.keyMount" . | nindent 12 }}
        - name: supervisor
          image: {{ include "rdmafs.image" . }}
          command:
            - /usr/libexec/rdmafs/hold-mount
            - $(SOURCE)
            - /mnt/rdmafs/models
            - -o
            - role=supervisor,handover=/run/rdmafs-node/models
              {{- if $nodes.cacheDir }},cache_dir=/var/cache/rdmafs{{ end }},$(OPTIONS)
          envFrom:
            - configMapRef:
                name: rdmafs-node
          resources: &nothing
            requests:
              cpu: "0"
              memory: "0"
          securityContext:
            privileged: true
          volumeMounts:
            - name: mounts
              mountPath: /mnt/rdmafs
              mountPropagation: Bidirectional
            - name: handover
              mountPath: /run/rdmafs-node
        - name: csi
          image: {{ include "rdmafs.image" . }}
          command:
            - rdmafs-csi
            - --config=/etc/rdmafs/config/csi.json
            - --node-id=$(NODE)
            - --socket={{ $nodes.kubeletDir }}/plugins_registry/csi.rdmafs.sock
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - *pod
          # It stays for as long as this pod's worker, so that pods can still give volumes back.
          lifecycle:
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - while rdmafsctl -s /run/rdmafs-node/$POD.sock stats >/dev/null; do sleep 1; done
          resources: *nothing
          securityContext:
            privileged: true
          volumeMounts:
            - name: mounts
              mountPath: /mnt/rdmafs
              mountPropagation: HostToContainer
            - name: handover
              mountPath: /run/rdmafs-node
            - name: plugins
              mountPath: {{ $nodes.kubeletDir }}/plugins_registry
            - name: pods
              mountPath: {{ $nodes.kubeletDir }}/pods
              mountPropagation: Bidirectional
            - name: config
              mountPath: /etc/rdmafs/config
              readOnly: true
      volumes:
        - name: mounts
          hostPath:
            path: /mnt/rdmafs
            type: DirectoryOrCreate
        {{- with $nodes.cacheDir }}
        - name: cache
          hostPath:
            path: {{ quote . }}
            type: DirectoryOrCreate
        {{- end }}
        - name: handover
          hostPath:
            path: /run/rdmafs-node
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: rdmafs-csi
        {{- include "rdmafs.keyVolume" . | nindent 8 }}
        - name: plugins
          hostPath:
            path: {{ $nodes.kubeletDir }}/plugins_registry
            type: Directory
        - name: pods
          hostPath:
            path: {{ $nodes.kubeletDir }}/pods
            type: Directory
---
# Keeps the scheduler from giving away what the node pod uses. It does nothing else.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmafs-reserve
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmafs-reserve
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 100%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rdmafs-reserve
    spec:
      {{- include "rdmafs.pod" (list . (pick $nodes "nodeSelector" "tolerations" | merge (dict "priorityClassName" "rdmafs"))) | nindent 6 }}
      # A node pod of earlier manifests has its own requests. Until it is gone, the only free room
      # on a full node would be that of a server that is being replaced.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: rdmafs-node
                matchExpressions:
                  - key: rdmafs/reserved
                    operator: DoesNotExist
      # So that it takes no pod address.
      hostNetwork: true
      terminationGracePeriodSeconds: 1
      containers:
        - name: reserve
          image: {{ include "rdmafs.image" . }}
          command: [sleep, infinity]
          resources:
            requests:
              cpu: {{ quote $nodes.cpu }}
              {{- $memory := add (include "rdmafs.mebibytes" $nodes.memory) (include "rdmafs.mebibytes" ($nodes.resident | default "")) 256 }}
              memory: {{ $memory }}Mi # the mount's `memory` and `resident`, and a margin
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
