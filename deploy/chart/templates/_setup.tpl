{{/* Not empty if "weft setup" makes OVN's certificates. */}}
{{- define "weft.makesCertificates" -}}
{{- if and .Values.ovn.central.nodes .Values.ovn.tls.enabled .Values.ovn.tls.create }}true{{ end }}
{{- end }}

{{/* The Secrets that "weft setup" makes, as a JSON list. */}}
{{- define "weft.madeSecrets" -}}
{{- $names := list }}
{{- if include "weft.makesCertificates" . }}
{{- $names = list "weft-ovn-keys" "weft-ovn-northbound" "weft-ovn-southbound" "weft-ovn-leader" "weft-ovn-node" }}
{{- end }}
{{- if include "weft.ownStore" . }}{{ $names = append $names "weft-counters" }}{{ end }}
{{- toJson $names }}
{{- end }}

{{/* The DaemonSets whose pods the operator replaces, as a JSON list. */}}
{{- define "weft.onDelete" -}}
{{- list (.Values.ovs.enabled | ternary "weft-ovs" "") (empty .Values.ovn.central.nodes | ternary "" "weft-ovn-central") | compact | toJson }}
{{- end }}

{{/* An account, its role and their binding. Takes the root context, their name, their annotations, and the DaemonSets to look after. */}}
{{- define "weft.setupAccount" -}}
{{- $root := first . }}
{{- $name := index . 1 }}
{{- $metadata := dict "name" $name "namespace" $root.Release.Namespace "labels" (include "weft.labels" $root | fromYaml) }}
{{- with index . 2 }}{{ $_ := set $metadata "annotations" . }}{{ end -}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules:
  {{- with include "weft.madeSecrets" $root | fromJsonArray }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get, create, patch, update]
  {{- end }}
  {{- with index . 3 }}
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch]
  {{- end }}
{{- end }}

{{/* The spec of a pod that runs "weft setup". Takes the root context, its account, and the DaemonSets to look after. */}}
{{- define "weft.setupPod" -}}
{{- $root := first . -}}
serviceAccountName: {{ index . 1 }}
hostNetwork: true
priorityClassName: system-cluster-critical
enableServiceLinks: false
# It handles every key, so it stays on the nodes that are trusted to lead.
{{ include "weft.leaderNodes" $root }}
# A new cluster's taints. Tolerating all would let it be sent to a node that is down.
tolerations:
  {{- range list "node.kubernetes.io/not-ready" "node.kubernetes.io/network-unavailable" "node.kubernetes.io/unschedulable"
    "node.cloudprovider.kubernetes.io/uninitialized" "node.cluster.x-k8s.io/uninitialized" "CriticalAddonsOnly"
    "node-role.kubernetes.io/control-plane" "node-role.kubernetes.io/master" "node-role.kubernetes.io/etcd" }}
  - {key: {{ . }}, operator: Exists}
  {{- end }}
  {{- if include "weft.leaderIsPlaced" $root }}
  - {operator: Exists, effect: NoSchedule}
  {{- end }}
  {{- range ($root.Values.setup).tolerations }}
  - {{ toJson . }}
  {{- end }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext: {runAsNonRoot: true, runAsUser: 65534}
containers:
  - name: setup
    {{- include "weft.image" $root | nindent 4 }}
    command: [weft, setup]
    args:
      - --namespace={{ $root.Release.Namespace }}
      {{- if include "weft.makesCertificates" $root }}
      - --ovn-generation={{ int $root.Values.ovn.tls.generation }}
      {{- end }}
      {{- if include "weft.ownStore" $root }}
      - --counter-store
      {{- end }}
      {{- with index . 2 }}
      - --on-delete={{ join "," . }}
      {{- end }}
    env: {{- include "weft.apiServerEnv" $root | nindent 6 }}
    securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
    terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
