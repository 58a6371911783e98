{{/*
The agents' DaemonSets, as a JSON list. There is one unless a node selector confines the leader or
the proxy. A pod has one account, so each mix of roles then needs a DaemonSet of its own.
"terms" are the alternatives of its node affinity. While uninstalling there are none.
*/}}
{{- define "weft.agents" -}}
{{- $agents := list (dict "name" "weft-agent" "leader" false "proxy" false "terms" (list list)) }}
{{- $selectors := dict "leader" .Values.leader.nodeSelector }}
{{- if .Values.proxy.enabled }}
{{- $_ := set $selectors "proxy" .Values.proxy.nodeSelector }}
{{- else if .Values.proxy.nodeSelector }}
{{- fail "proxy.nodeSelector has no effect without proxy.enabled" }}
{{- end }}
{{- range $role, $selector := $selectors }}
{{- $split := list }}
{{- range $agent := $agents }}
{{- $with := set (deepCopy $agent) $role true }}
{{- if $selector }}
{{- $inside := list }}
{{- $outside := list }}
{{- range $term := $agent.terms }}
{{- $all := $term }}
{{- range $key, $value := $selector }}
{{- $all = append $all (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- $outside = append $outside (append $term (dict "key" $key "operator" "NotIn" "values" (list $value))) }}
{{- end }}
{{- $inside = append $inside $all }}
{{- end }}
{{- $_ := set $with "name" (print $agent.name "-" $role) }}
{{- $_ := set $with "terms" $inside }}
{{- $split = append $split (set $agent "terms" $outside) }}
{{- end }}
{{- $split = append $split $with }}
{{- end }}
{{- $agents = $split }}
{{- end }}
{{- .Values.uninstall | ternary list $agents | toJson }}
{{- end }}

{{/* The accounts that hold a role, as a JSON list. Takes the root context and "node", "leader", "proxy" or "uninstall". */}}
{{- define "weft.accounts" -}}
{{- $names := list }}
{{- range include "weft.agents" (first .) | fromJsonArray }}
{{- if or (eq (last $) "node") (get . (last $)) }}{{ $names = append $names .name }}{{ end }}
{{- end }}
{{- if and (first .).Values.uninstall (eq (last .) "uninstall") }}{{ $names = list "weft-uninstall" }}{{ end }}
{{- toJson $names }}
{{- end }}

{{/*
A binding and the head of its role, which the rules follow. Takes the root context, a role as
above, the objects' name, and their namespace or "" for the whole cluster.
*/}}
{{- define "weft.grant" -}}
{{- $root := first . }}
{{- $name := index . 2 }}
{{- $namespace := index . 3 }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "weft.labels" $root | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  {{- range include "weft.accounts" (slice . 0 2) | fromJsonArray }}
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ $root.Release.Namespace }}}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
{{- end }}

{{/* A node selector as the agent's flags take it. */}}
{{- define "weft.selector" -}}
{{- $pairs := list }}
{{- range $key, $value := . }}{{ $pairs = append $pairs (print $key "=" $value) }}{{ end }}
{{- join "," $pairs }}
{{- end }}
