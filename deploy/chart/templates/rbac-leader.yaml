{{- /* What the leader's pods need beyond a node's rights. */}}
{{ include "weft.grant" (list . "leader" "weft-leader" "") }}
rules:
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces/status]
    verbs: [update]
  # Without these, anyone may have written an unconfined egress gateway.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [weft-egress]
    verbs: [list, watch]
  {{- if or .Values.loadBalancer.ranges (eq .Values.services "bpf") }}
  - apiGroups: [""]
    resources: [services/status]
    verbs: [update]
  {{- end }}
  {{- if eq .Values.services "bpf" }}
  # These name the Services that the API server calls.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [list, watch]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list, watch]
  - apiGroups: [kubeovn.io]
    resources: [ips]
    verbs: [get, create, update, delete]
  - apiGroups: [kubeovn.io]
    resources: [vpcs, subnets]
    verbs: [create]
  {{- $egress := list "vpc-egress-gateways" "ovn-eips" "ovn-snat-rules" "provider-networks" "vlans" }}
  {{- $egress = concat $egress (list "ovn-fips" "ovn-dnat-rules" "vpc-nat-gateways" "iptables-eips") }}
  {{- $egress = concat $egress (list "iptables-fip-rules" "iptables-dnat-rules" "iptables-snat-rules") }}
  - apiGroups: [kubeovn.io]
    resources: {{ toJson $egress }}
    verbs: [list, watch]
  # The objects themselves are updated for their finalizers and defaults.
  {{- range concat (list "vpcs" "subnets" "ippools" "bgp-confs") $egress }}
  - apiGroups: [kubeovn.io]
    resources: [{{ . }}, {{ . }}/status]
    verbs: [update]
  {{- end }}
  {{- if .Values.proxy.enabled }}
  # It works out which Secrets and ConfigMaps the proxies need.
  - apiGroups: [""]
    resources: [configmaps{{ if not .Values.secrets.namespaces }}, secrets{{ end }}]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [referencegrants]
    verbs: [list, watch]
  {{- range $group, $resources := include "weft.proxyKinds" . | fromJson }}
  - apiGroups: [{{ $group }}]
    resources: {{ without $resources "httproutes" "grpcroutes" "tlsroutes" "tcproutes" "udproutes" | toJson }}
    verbs: [list, watch]
  {{- end }}
  {{- range .Values.secrets.namespaces }}
{{ include "weft.grant" (list $ "leader" "weft-leader-secrets" .) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  {{- end }}
  {{- end }}
{{ include "weft.grant" (list . "leader" "weft-leader" "weft-secrets") }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, update, delete]
{{ include "weft.grant" (list . "leader" "weft-leader" .Release.Namespace) }}
rules:
  # BGP's passwords, and the proxies' session key.
  - apiGroups: [""]
    resources: [secrets]
    {{- if or .Values.secrets.namespaces .Values.secrets.bgpPasswords }}
    resourceNames: {{ append (.Values.secrets.bgpPasswords | default list) "weft-session-key" | toJson }}
    {{- end }}
    verbs: [list, watch]
  {{- if .Values.proxy.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  {{- end }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [weft-leader]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, update, delete]
