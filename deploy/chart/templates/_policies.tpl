{{/* The Secret with the counter store's credentials, if there is one. */}}
{{- define "weft.counterSecret" -}}
{{- $store := .Values.policies.counterStore }}
{{- $store.deploy | ternary "weft-counters" $store.secret.name }}
{{- end }}

{{/* The proxy's flags for traffic policies. */}}
{{- define "weft.policyArgs" -}}
{{- $store := .Values.policies.counterStore }}
{{- if and $store.deploy (or $store.url $store.secret.name) }}
{{- fail "set policies.counterStore.deploy, or its url and secret, not both" }}
{{- end }}
{{- if and $store.secret.name (not $store.url) }}
{{- fail "policies.counterStore.secret has no effect without policies.counterStore.url" }}
{{- end }}
{{- if regexMatch "://[^/]*:.*@" $store.url }}
{{- fail "policies.counterStore.url holds a password, which anyone who may list pods would see; put it in policies.counterStore.secret" }}
{{- end }}
{{- $flags := dict "external-names" .Values.policies.externalNames }}
{{- with .Values.policies.otlpEndpoint }}{{ $_ := set $flags "otlp-endpoint" . }}{{ end }}
{{- with $store.deploy | ternary (printf "redis://weft-counters.%s.svc:10679" .Release.Namespace) $store.url }}
{{- $flags = merge $flags (dict "counter-store" . "counter-store-timeout" $store.timeout "counter-store-on-failure" $store.onFailure) }}
{{- end }}
{{- if $store.deploy }}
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
