{{- /* The agents refuse to start beside Kube-OVN. Failing here keeps even Open vSwitch's pods from being made,
  and the uninstaller from removing annotations that are Kube-OVN's too. */}}
{{- if or .Release.IsInstall .Values.uninstall }}
{{- range (lookup "coordination.k8s.io/v1" "Lease" "" "").items }}
{{- if and (eq .metadata.name "kube-ovn-controller") .spec.holderIdentity .spec.renewTime }}
{{- $renewed := toDate "2006-01-02T15:04:05.999999Z07:00" .spec.renewTime }}
{{- if and ($renewed.After (dateModify "-30s" now)) (regexMatch "^[a-z0-9][a-z0-9.-]*$" .spec.holderIdentity) }}
{{- if dig "spec" "hostNetwork" false (lookup "v1" "Pod" .metadata.namespace .spec.holderIdentity) }}
{{- fail (printf "refusing to run beside Kube-OVN: its pod %s/%s holds the Lease kube-ovn-controller; follow docs/from-kube-ovn.md, or remove Weft with 'helm uninstall' alone" .metadata.namespace .spec.holderIdentity) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
