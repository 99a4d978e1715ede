{{- if not .Values.source }}
{{- $keys := list }}
{{- range include "rdmafs.keyItems" . | fromJsonArray }}
{{- $keys = append $keys (print "/etc/rdmafs/secret/" .) }}
{{- end }}
{{- $config := dict "listen" (list "0.0.0.0") "key-file" $keys "state-dir" "/var/lib/rdmafs" }}
{{- $_ := set $config "memory" (trimSuffix "i" .Values.stores.memory) }}
{{- $_ := set $config "metrics" "0.0.0.0:9471" }}
{{- $_ := set $config "exports" (dict "models" "/srv/models") }}
{{- range $name, $value := .Values.stores.settings }}
{{- $name = replace "_" "-" $name }}
{{- if and (hasKey $config $name) (ne $name "listen") }}
{{- fail (printf "stores.settings has %s, which the chart sets from its other values: leave it out" $name) }}
{{- end }}
{{- $_ := set $config $name $value }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: rdmafs-server
data:
  server.json: |
    {{- toPrettyJson $config | nindent 4 }}
{{- end }}
