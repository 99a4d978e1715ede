{{- $store := dict "mount" "/mnt/rdmafs/models" "namespaces" (.Values.access | default dict) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: rdmafs-csi
data:
  csi.json: |
    {{- dict "version" 1 "stores" (dict "models" $store) | toPrettyJson | nindent 4 }}
