{{/* Not empty if the chart runs the counter store. */}}
{{- define "weft.ownStore" -}}
{{- $store := .Values.policies.counterStore }}
{{- if and $store.deploy .Values.proxy.enabled (not $store.url) }}true{{ end }}
{{- end }}

{{/* The Secret with the counter store's credentials, if there is one. */}}
{{- define "weft.counterSecret" -}}
{{- if include "weft.ownStore" . }}weft-counters{{ else }}{{ .Values.policies.counterStore.secret.name }}{{ end }}
{{- end }}

{{/* The proxy's flags for traffic policies. */}}
{{- define "weft.policyArgs" -}}
{{- $store := .Values.policies.counterStore }}
{{- $own := include "weft.ownStore" . | empty | not }}
{{- if and $store.secret.name (not $store.url) }}
{{- fail "policies.counterStore.secret has no effect without policies.counterStore.url" }}
{{- end }}
{{- if regexMatch "://[^/]*:.*@" $store.url }}
{{- fail "policies.counterStore.url holds a password, which anyone who may list pods would see; put it in policies.counterStore.secret" }}
{{- end }}
{{- $flags := dict "external-names" .Values.policies.externalNames }}
{{- with .Values.policies.otlpEndpoint }}{{ $_ := set $flags "otlp-endpoint" . }}{{ end }}
{{- with $own | ternary (printf "redis://weft-counters.%s.svc:10679" .Release.Namespace) $store.url }}
{{- $onFailure := $store.onFailure | default ($own | ternary "local" "") }}
{{- $flags = merge $flags (dict "counter-store" . "counter-store-timeout" $store.timeout "counter-store-on-failure" $onFailure) }}
{{- end }}
{{- if $own }}
{{- $_ := set $flags "counter-store-password-file" "/etc/weft/counters/password" }}
{{- else if $store.secret.name }}
{{- range $flag, $key := dict "password" "passwordKey" "sentinel-password" "sentinelPasswordKey" "ca" "caKey" "cert" "certKey" "key" "keyKey" }}
{{- with get $store.secret $key }}{{ $_ := set $flags (printf "counter-store-%s-file" $flag) (print "/etc/weft/counters/" .) }}{{ end }}
{{- end }}
{{- end }}
{{- range $flag, $value := $flags }}
- {{ printf "--%s=%v" $flag $value | toJson }}
{{- end }}
{{- range $name, $header := .Values.policies.attributes }}
- {{ printf "--policy-attribute=%s=%s" $name $header | toJson }}
{{- end }}
{{- range .Values.policies.dnsServers }}
- {{ print "--dns-server=" . | toJson }}
{{- end }}
{{- end }}
