{{- define "rdmafs.image" -}}
{{ required "Set image to where you pushed it, as in --set image=registry.example/rdmafs:0.1.0" .Values.image | quote }}
{{- end }}

{{- /* A size of the values as a number of MiB; an empty one is 0. */ -}}
{{- define "rdmafs.mebibytes" -}}
{{ mul (regexFind "^[0-9]+" . | int64) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "[MGT]i$" .) | default 0) }}
{{- end }}

{{- /* The stores' SERVERS:/EXPORT[/SUBDIR]. */ -}}
{{- define "rdmafs.origin" -}}
{{ .Values.source | default (printf "rdmafs-servers.%s.svc:/models" .Release.Namespace) }}
{{- end }}

{{- /* The origin's EXPORT[/SUBDIR]. Relays show it under the same name, because a mount can be taken
over only with the same one. */ -}}
{{- define "rdmafs.exportPath" -}}
{{ (include "rdmafs.origin" . | splitn ":/" 2)._1 }}
{{- end }}

{{- define "rdmafs.keyFile" -}}
/etc/rdmafs/secret/{{ .Values.key.use }}
{{- end }}

{{- /* The items that servers accept, as JSON. Sorted, so that swapping the two restarts no store. */ -}}
{{- define "rdmafs.keyItems" -}}
{{ list .Values.key.use .Values.key.also | compact | uniq | sortAlpha | toJson }}
{{- end }}

{{- define "rdmafs.keyMount" -}}
- name: key
  mountPath: /etc/rdmafs/secret
  readOnly: true
{{- end }}

{{- define "rdmafs.keyVolume" -}}
- name: key
  secret:
    secretName: {{ .Values.key.secret | default "rdmafs-key" | quote }}
    defaultMode: 0400
{{- end }}

{{- /* What every pod has. Takes the root, and the section of the values that places the pod. */ -}}
{{- define "rdmafs.pod" -}}
{{- $root := index . 0 }}
{{- $section := index . 1 -}}
automountServiceAccountToken: false
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ if kindIs "map" . }}{{ quote .name }}{{ else }}{{ quote . }}{{ end }}
  {{- end }}
{{- end }}
{{- with $section.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $section.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $section.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- /* Takes the list of capabilities. */ -}}
{{- define "rdmafs.confined" -}}
# Root, because Kubernetes gives capabilities to no other user.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [{{ join ", " . }}]
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{- /* Takes the root, and the section of the values for a store or a relay. */ -}}
{{- define "rdmafs.serverResources" -}}
{{- $arena := include "rdmafs.mebibytes" (index . 1).memory -}}
resources:
  requests:
    cpu: {{ quote (index . 1).cpu }}
    memory: {{ add $arena (max 512 (div $arena 8)) }}Mi # the arena, and a margin
  {{- with (index . 0).Values.rdmaResource }}
  limits:
    {{ . }}: 1
  {{- end }}
{{- end }}

{{- /* The probe and the hook of a store's or a relay's server. */ -}}
{{- define "rdmafs.serverLife" -}}
readinessProbe:
  exec:
    command: [rdmafsctl, -s, /run/rdmafs/server-pod.sock, status, --check]
  periodSeconds: 5
  timeoutSeconds: 5
# With --force it does not wait for mounts that have no other server.
lifecycle:
  preStop:
    exec:
      command: [rdmafsctl, -s, /run/rdmafs/server-pod.sock, drain, --force, --timeout, 20s]
{{- end }}
