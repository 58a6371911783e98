{{- /* What every agent may do. admission.yaml narrows the changes further. */}}
{{- range include "weft.agents" . | fromJsonArray }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "weft.labels" $ | nindent 4 }}
{{- end }}
{{ include "weft.grant" (list . "node" "weft-agent" "") }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, services, namespaces]
    verbs: [list, watch]
  # A node asks for its ports into VPCs in an annotation.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs, networkpolicies]
    verbs: [list, watch]
  # Weft does not enforce these. The leader's Events and "weft doctor" say so.
  - apiGroups: [policy.networking.k8s.io]
    resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
    verbs: [list]
  - apiGroups: [kubeovn.io]
    resources: [vpcs, subnets, ippools, ips, bgp-confs]
    verbs: [list, watch]
  # For "weft bugreport".
  - apiGroups: [kubeovn.io]
    resources: [vpc-egress-gateways, ovn-eips, ovn-snat-rules, ovn-fips, ovn-dnat-rules, provider-networks, vlans,
      vpc-nat-gateways, iptables-eips, iptables-fip-rules, iptables-dnat-rules, iptables-snat-rules]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # An agent refuses to start while Kube-OVN, in whichever namespace, renews this.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-ovn-controller]
    verbs: [list]
{{ include "weft.grant" (list . "node" "weft-agent" .Release.Namespace) }}
rules:
  # The leader keeps each egress gateway's plan in a ConfigMap, and the nodes add their reports to it.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [weft-leader]
    verbs: [list, watch]
{{ include "weft.grant" (list . "node" "weft-agent" "weft-secrets") }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [weft-bgp-passwords]
    verbs: [list, watch]
