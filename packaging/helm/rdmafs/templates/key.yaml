{{- if not .Values.key.secret }}
{{- /* Every cluster has this class, so without it the chart is only being rendered. */}}
{{- if lookup "scheduling.k8s.io/v1" "PriorityClass" "" "system-node-critical" }}
{{- $secret := lookup "v1" "Secret" .Release.Namespace "rdmafs-key" }}
{{- $made := $secret.data | default dict }}
{{- $items := include "rdmafs.keyItems" . | fromJsonArray }}
{{- $use := .Values.key.use }}
{{- $used := dig "metadata" "annotations" "rdmafs/key-in-use" $use $secret }}
{{- if and .Release.IsUpgrade $made (not (hasKey $made $use)) }}
{{- fail (printf "key.use is %s, but the servers accept only %s: keep one of those, and to rotate, first set key.also=%s" $use (keys $made | sortAlpha | join " and ") $use) }}
{{- else if and .Release.IsUpgrade (not (has $used $items)) }}
{{- fail (printf "clients use %s until their pods are replaced: set key.also=%s, and drop it in the next upgrade" $used $used) }}
{{- end }}
# An item keeps its value from one upgrade to the next, and a new item gets a random one.
apiVersion: v1
kind: Secret
metadata:
  name: rdmafs-key
  annotations:
    # Helm would otherwise delete it when key.secret comes to name it.
    helm.sh/resource-policy: keep
    rdmafs/key-in-use: {{ quote $use }}
data:
  {{- range $items }}
  {{ quote . }}: {{ get $made . | default (randBytes 32 | b64enc) }}
  {{- end }}
{{- else }}
# Rendering makes no key, because each time it would be another. Make it once yourself:
#   rdmafsctl keygen | kubectl -n {{ .Release.Namespace }} create secret generic rdmafs-key --from-file={{ .Values.key.use }}=/dev/stdin
{{- end }}
{{- end }}
