{{- define "weft.labels" -}}
app.kubernetes.io/part-of: weft
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "weft.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/*
The image of Open vSwitch and OVN. A release names its own in Chart.yaml, beside Weft's. Whoever has
chosen another image for Weft may not have that one, and gets Weft's, which holds the same programs.
*/}}
{{- define "weft.ovnImage" -}}
{{- $own := index .Chart.Annotations "weftnet.io/ovn-image" }}
{{- $usual := and (hasPrefix (print .Values.image.repository ":") $own) (has .Values.image.tag (list "" .Chart.AppVersion)) }}
{{- with .Values.ovn.image | default ($usual | ternary $own "") -}}
image: {{ quote . }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
{{- else }}
{{- include "weft.image" . }}
{{- end }}
{{- end }}

{{/* What every pod needs in order to run on a node that has no pod network yet. */}}
{{- define "weft.hostPod" -}}
hostNetwork: true
priorityClassName: system-node-critical
enableServiceLinks: false
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{/* For the security context of a container with a hostPath: SELinux keeps the usual type from the node's files and sockets. */}}
{{- define "weft.hostFolders" -}}
seLinuxOptions: {type: spc_t}
{{- end }}

{{- define "weft.nodeNameEnv" -}}
- name: NODE_NAME
  valueFrom:
    fieldRef: {fieldPath: spec.nodeName}
{{- end }}

{{- define "weft.apiServerEnv" -}}
- name: KUBERNETES_SERVICE_HOST
  value: {{ required "set apiServer.host to an address at which nodes reach the API server without a Service" .Values.apiServer.host | quote }}
- name: KUBERNETES_SERVICE_PORT
  value: {{ .Values.apiServer.port | quote }}
{{- end }}

{{/* An address as OVSDB writes it before a port. */}}
{{- define "weft.host" -}}
{{ contains ":" . | ternary (printf "[%s]" .) . }}
{{- end }}

{{/* The remotes of a database. Takes the root context and "northbound" or "southbound". */}}
{{- define "weft.remotes" -}}
{{- $ovn := (first .).Values.ovn }}
{{- $database := last . }}
{{- if and $ovn.central.nodes (get $ovn $database) }}
{{- fail (printf "set ovn.central.nodes or ovn.%s, not both" $database) }}
{{- end }}
{{- $remotes := list }}
{{- range $ovn.central.nodes }}
{{- $remotes = append $remotes (printf "%s:%s:%v" ($ovn.tls.enabled | ternary "ssl" "tcp") (include "weft.host" .address) (get $ovn.central (print $database "Port"))) }}
{{- end }}
{{- join "," $remotes | default (get $ovn $database) | required "set ovn.central.nodes to the nodes that are to hold OVN's databases, or ovn.northbound and ovn.southbound to an existing OVN" }}
{{- end }}

{{/* Not empty if OVN's clients need certificates. */}}
{{- define "weft.ovnTLS" -}}
{{- if contains "ssl:" (print (include "weft.remotes" (list . "northbound")) (include "weft.remotes" (list . "southbound"))) }}true{{ end }}
{{- end }}

{{/* Probes that restart an OVS or OVN daemon only after minutes of silence. Takes the command. */}}
{{- define "weft.daemonProbes" -}}
startupProbe:
  exec: {command: {{ toJson . }}}
  periodSeconds: 5
  timeoutSeconds: 20
  failureThreshold: 120
livenessProbe:
  exec: {command: {{ toJson . }}}
  periodSeconds: 300
  timeoutSeconds: 45
  failureThreshold: 2
{{- end }}
