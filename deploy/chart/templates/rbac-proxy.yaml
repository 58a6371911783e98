{{- /* What the proxy needs beyond a node's rights. It shares the agent's pod, and so its account. */}}
{{- if .Values.proxy.enabled }}
{{ include "weft.grant" (list . "proxy" "weft-proxy" "") }}
rules:
  - apiGroups: [""]
    resources: [configmaps{{ if not .Values.secrets.namespaces }}, secrets{{ end }}]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes, services]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [create, patch, delete]
  {{- if not .Values.loadBalancer.ranges }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [create, patch]
  {{- end }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [create]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [referencegrants]
    verbs: [list, watch]
  {{- range $group, $resources := dict
    "gateway.networking.k8s.io" (list "gatewayclasses" "gateways" "listenersets" "httproutes" "grpcroutes" "tlsroutes" "tcproutes" "udproutes" "backendtlspolicies")
    "gateway.networking.x-k8s.io" (list "xbackendtrafficpolicies")
    "gateway.envoyproxy.io" (list "backendtrafficpolicies" "securitypolicies" "clienttrafficpolicies" "envoyextensionpolicies")
    "kuadrant.io" (list "ratelimitpolicies" "authpolicies") }}
  - apiGroups: [{{ $group }}]
    resources: [{{ join ", " $resources }}]
    verbs: [list, watch]
  - apiGroups: [{{ $group }}]
    resources: [{{ join "/status, " $resources }}/status]
    verbs: [patch]
  {{- end }}
{{ include "weft.grant" (list . "proxy" "weft-proxy" .Release.Namespace) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [weft-session-key]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [weft-gateway]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
{{- range .Values.secrets.namespaces }}
{{ include "weft.grant" (list $ "proxy" "weft-proxy-secrets" .) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
{{- end }}
{{- end }}
