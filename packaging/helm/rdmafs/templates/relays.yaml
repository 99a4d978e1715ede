{{- if .Values.relays.enabled }}
{{- $relays := .Values.relays }}
{{- $export := include "rdmafs.exportPath" . | splitList "/" | first }}
{{- $servers := (include "rdmafs.origin" . | splitn ":/" 2)._0 }}
{{- $options := list (print "key_file=" (include "rdmafs.keyFile" .)) }}
{{- if $relays.cacheDir }}
{{- $options = append $options (print "cache_dir=/var/cache/rdmafs,cache_reserve=" (trimSuffix "i" .Values.nodes.cacheReserve)) }}
{{- end }}
{{- $place := pick .Values.nodes "nodeSelector" "tolerations" | merge (pick $relays "priorityClassName") -}}
# The name resolves to every ready relay. Its ports differ from those of a store on the same node.
apiVersion: v1
kind: Service
metadata:
  name: rdmafs-relays
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: rdmafs-relay
  ports:
    - name: rdmafs
      port: 7472
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmafs-relay
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmafs-relay
  minReadySeconds: 5
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.nodes.updateAtOnce }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rdmafs-relay
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9473"
    spec:
      {{- include "rdmafs.pod" (list . $place) | nindent 6 }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: relay
          image: {{ include "rdmafs.image" . }}
          command:
            - rdmafs-server
            - --listen=0.0.0.0:7472
            - --metrics=0.0.0.0:9473
            - --control=/run/rdmafs/server-pod.sock
            - --memory={{ trimSuffix "i" $relays.memory }}
            {{- range include "rdmafs.keyItems" . | fromJsonArray }}
            - --key-file=/etc/rdmafs/secret/{{ . }}
            {{- end }}
            - {{ printf "--relay=%s=%s:/%s" $export $servers $export | quote }}
            - {{ append $options $relays.options | compact | join "," | print "--relay-options=" | quote }}
          ports:
            - name: rdmafs
              containerPort: 7472
            - name: metrics
              containerPort: 9473
          {{- include "rdmafs.serverLife" . | nindent 10 }}
          {{- include "rdmafs.serverResources" (list . $relays) | nindent 10 }}
          {{- include "rdmafs.confined" (list "IPC_LOCK") | nindent 10 }}
          volumeMounts:
            - name: run
              mountPath: /run/rdmafs
            {{- if $relays.cacheDir }}
            - name: cache
              mountPath: /var/cache/rdmafs
            {{- end }}
            {{- include "rdmafs.keyMount" . | nindent 12 }}
      volumes:
        - name: run
          emptyDir: {}
        {{- with $relays.cacheDir }}
        - name: cache
          hostPath:
            path: {{ quote . }}
            type: DirectoryOrCreate
        {{- end }}
        {{- include "rdmafs.keyVolume" . | nindent 8 }}
{{- end }}
