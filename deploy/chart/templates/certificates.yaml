{{- /*
Each identity has a certificate that signs itself, so there is no authority's key to guard, and each
party trusts a list. The list also has every identity's previous and next certificate, so that a
rotation needs no order. Only weft-ovn-keys, which no pod mounts, has the next keys.
*/}}
{{- $tls := .Values.ovn.tls }}
{{- if and .Values.ovn.central.nodes $tls.enabled $tls.create }}
{{- $keys := dig "data" dict (lookup "v1" "Secret" .Release.Namespace "weft-ovn-keys") | deepCopy }}
{{- if and $keys (ne (get $keys "format" | b64dec) "1") }}
{{- fail "the Secret weft-ovn-keys is in another version's format; install that version, or delete the Secret to have new certificates made" }}
{{- end }}
{{- $generation := int $tls.generation }}
{{- $stored := get $keys "generation" | b64dec | int }}
{{- /* A lower number, as when the value is left out again, changes nothing. */}}
{{- $steps := empty $keys | ternary 2 (gt $generation $stored | ternary 1 0) }}
{{- $_ := set $keys "format" (b64enc "1") }}
{{- $_ := set $keys "generation" (max $generation $stored | toString | b64enc) }}
{{- range $identity := list "central" "leader" "node" }}
{{- range until $steps }}
{{- $new := genCAWithKey (printf "weft-ovn-%s-%s" $identity (randAlphaNum 8)) 3650 (genPrivateKey "ecdsa") }}
{{- $_ := set $keys (print $identity ".previous.crt") (get $keys (print $identity ".crt")) }}
{{- range $suffix, $pem := dict "crt" $new.Cert "key" $new.Key }}
{{- $_ := set $keys (print $identity "." $suffix) (get $keys (print $identity ".next." $suffix)) }}
{{- $_ := set $keys (print $identity ".next." $suffix) (b64enc $pem) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: weft-ovn-keys
  namespace: {{ .Release.Namespace }}
  labels: {{- include "weft.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data: {{- toYaml $keys | nindent 2 }}
{{- /* Each Secret's own identity, then those that it trusts. */}}
{{- range $name, $identities := dict
  "northbound" (list "central" "central" "leader")
  "southbound" (list "central" "central" "leader" "node")
  "leader" (list "leader" "central")
  "node" (list "node" "central") }}
{{- $trusted := "" }}
{{- range $identity := rest $identities }}
{{- range list ".previous.crt" ".crt" ".next.crt" }}{{ $trusted = print $trusted (get $keys (print $identity .) | b64dec) }}{{ end }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: weft-ovn-{{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "weft.labels" $ | nindent 4 }}
data:
  tls.crt: {{ get $keys (print (first $identities) ".crt") }}
  tls.key: {{ get $keys (print (first $identities) ".key") }}
  ca.crt: {{ b64enc $trusted }}
{{- end }}
{{- end }}
