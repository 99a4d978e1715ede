{{- if .Values.monitoring.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: rdmafs
  labels: {{ .Values.monitoring.labels | default dict | toJson }}
spec:
  selector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [rdmafs-server, rdmafs-relay, rdmafs-node]
  # Node pods can declare no port, so each pod's comes from its annotation.
  podMetricsEndpoints:
    - relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name]
          regex: server|relay|mount
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_prometheus_io_port]
          separator: ":"
          targetLabel: __address__
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: rdmafs
  labels: {{ .Values.monitoring.labels | default dict | toJson }}
spec:
  {{- .Files.Get "alerts.yml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
