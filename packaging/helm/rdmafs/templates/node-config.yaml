{{- $nodes := .Values.nodes }}
{{- $source := include "rdmafs.origin" . }}
{{- if .Values.relays.enabled }}
{{- $source = printf "rdmafs-relays.%s.svc:7472:/%s" .Release.Namespace (include "rdmafs.exportPath" .) }}
{{- end }}
{{- $options := list (print "memory=" (trimSuffix "i" $nodes.memory)) }}
{{- with $nodes.resident }}
{{- $options = append $options (print "resident=" (trimSuffix "i" .)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: rdmafs-node
data:
  SOURCE: {{ quote $source }}
  OPTIONS: {{ append $options $nodes.options | compact | join "," | quote }}
