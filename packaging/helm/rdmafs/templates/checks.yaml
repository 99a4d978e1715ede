{{- /* Mistakes that the schema cannot explain. */ -}}
{{- range $name, $source := dict "source" .Values.source "sync.from" .Values.sync.from }}
{{- if and $source (not (regexMatch "^[^/ ]+:/[^/]" $source)) }}
{{- fail (printf "%s is %q: expected SERVER[,SERVER...]:/EXPORT, such as store1:/models" $name $source) }}
{{- end }}
{{- end }}
{{- if and .Values.source (not .Values.key.secret) }}
{{- fail "source needs key.secret: the name of a Secret that has those servers' key" }}
{{- end }}
{{- if and .Values.source .Values.sync.from }}
{{- fail "sync is for the chart's own stores, and with source it runs none: unset one of the two" }}
{{- end }}
{{- if and .Values.sync.from (not .Values.sync.nodeSelector) }}
{{- fail "sync needs sync.nodeSelector, or the store that you publish to would be overwritten too" }}
{{- end }}
{{- if and .Values.relays.cacheDir (eq .Values.relays.cacheDir (.Values.nodes.cacheDir | default "")) }}
{{- fail "relays.cacheDir must differ from nodes.cacheDir: a cache has one user at a time" }}
{{- end }}
{{- range $namespace, $paths := .Values.access }}
{{- range $paths }}
{{- if regexMatch "(^|/)\\.\\.?(/|$)|[*?]" . }}
{{- fail (printf "access of %s has the path %q: name a directory without ., .. or wildcards, which allows all below it, or / for the whole store" $namespace .) }}
{{- end }}
{{- end }}
{{- end }}
{{- $owners := dict "memory" "nodes.memory" "resident" "nodes.resident" "cache_dir" "nodes.cacheDir" "cache_reserve" "nodes.cacheReserve" "key_file" "key.use" }}
{{- range .Values.nodes.options | default "" | splitList "," }}
{{- $name := splitList "=" . | first | replace "-" "_" }}
{{- with get $owners $name }}
{{- fail (printf "nodes.options has %s: set %s instead" $name .) }}
{{- end }}
{{- if eq $name "follow_symlinks" }}
{{- fail "nodes.options has follow_symlinks, with which the driver cannot check or resolve links: leave it out" }}
{{- end }}
{{- if has $name (list "role" "control" "handover" "metrics") }}
{{- fail (printf "nodes.options has %s, which the chart must set itself: leave it out" $name) }}
{{- end }}
{{- end }}
