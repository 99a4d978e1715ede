{{- if not .Values.key.secret }}
{{- $made := lookup "v1" "Secret" .Release.Namespace "rdmafs-key" }}
# An item keeps its value from one upgrade to the next, and a new item gets a random one.
apiVersion: v1
kind: Secret
metadata:
  name: rdmafs-key
data:
  {{- range include "rdmafs.keyItems" . | fromJsonArray }}
  {{ quote . }}: {{ dig "data" . "" $made | default (randBytes 32 | b64enc) }}
  {{- end }}
{{- end }}
