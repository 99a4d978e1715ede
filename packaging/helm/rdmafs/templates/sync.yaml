{{- if .Values.sync.from }}
{{- $sync := .Values.sync }}
{{- $place := pick .Values.stores "tolerations" | merge (dict "priorityClassName" "rdmafs") }}
{{- $_ := set $place "nodeSelector" (merge dict ($sync.nodeSelector | default dict) (.Values.stores.nodeSelector | default dict)) -}}
# Keeps a store a copy of another. It is apart from the server, which may not write to the models.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmafs-sync
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmafs-sync
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 100%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rdmafs-sync
    spec:
      {{- include "rdmafs.pod" (list . $place) | nindent 6 }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: sync
          image: {{ include "rdmafs.image" . }}
          command:
            - rdmafsctl
            - -s
            - /run/rdmafs/server-pod.sock
            - sync
            - --progress
            - --every
            - {{ quote $sync.every }}
            {{- if $sync.delete }}
            - --delete
            {{- end }}
            - -o
            - key_file={{ include "rdmafs.keyFile" . }}
            - {{ quote $sync.from }}
            - /srv/models
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
            {{- with .Values.rdmaResource }}
            limits:
              {{ . }}: 1
            {{- end }}
          # It registers its buffers, and keeps the owners and modes of the source.
          {{- include "rdmafs.confined" (list "IPC_LOCK" "CHOWN" "DAC_OVERRIDE" "FOWNER" "FSETID") | nindent 10 }}
          volumeMounts:
            - name: models
              mountPath: /srv/models
              mountPropagation: HostToContainer
            - name: run
              mountPath: /run/rdmafs
            {{- include "rdmafs.keyMount" . | nindent 12 }}
      volumes:
        - name: models
          hostPath:
            path: {{ quote .Values.stores.path }}
            type: Directory
        - name: run
          hostPath:
            path: /run/rdmafs-store
            type: DirectoryOrCreate
        {{- include "rdmafs.keyVolume" . | nindent 8 }}
{{- end }}
