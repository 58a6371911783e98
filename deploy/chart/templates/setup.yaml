{{- /*
Keys are made in the cluster, so that rendering gives the same every time. Pods wait for their Secrets.
This is no hook: kubectl runs none, and Helm's --wait cannot end before it has labelled the outdated pods.
*/}}
{{- $onDelete := include "weft.onDelete" . | fromJsonArray }}
{{- if and (or $onDelete (include "weft.madeSecrets" . | fromJsonArray)) (not .Values.uninstall) }}
{{- $pod := include "weft.setupPod" (list . "weft-setup" $onDelete) }}
{{- $inputs := print $pod (include "weft.labels" .) }}
{{- range list "ovs" "central" }}{{ $inputs = print $inputs (include (printf "%s/%s.yaml" $.Template.BasePath .) $) }}{{ end }}
{{ include "weft.setupAccount" (list . "weft-setup" dict $onDelete) }}
---
# A Job runs once and cannot be edited, so its name changes with its work.
apiVersion: batch/v1
kind: Job
metadata:
  name: weft-setup-{{ sha256sum $inputs | trunc 10 }}
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: weft-setup
    {{- include "weft.labels" . | nindent 4 }}
spec:
  # Nothing would start it again, so it does not give up.
  backoffLimit: 1000000
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weft-setup
        {{- include "weft.labels" . | nindent 8 }}
    spec:
      restartPolicy: OnFailure
      {{- $pod | nindent 6 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: weft-setup
  labels: {{- include "weft.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [secrets]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
    - name: setup
      expression: >-
        ['weft-setup', 'weft-pre-upgrade'].exists(name, request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:' + name)
  validations:
    # A Secret of another type could be filled with any account's token.
    - message: weft setup writes only opaque and TLS Secrets
      expression: request.resource.resource != 'secrets' || object.type in ['Opaque', 'kubernetes.io/tls']
    - message: weft setup changes only two labels of the pods of Open vSwitch and OVN
      expression: >-
        request.resource.resource != 'pods' ||
        oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') in ['weft-ovs', 'weft-ovn-central'] &&
        object.spec == oldObject.spec && object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        [object, oldObject].all(o, o.metadata.labels.all(key, key in ['weftnet.io/outdated', 'pod-template-generation'] ||
          object.metadata.labels[?key] == oldObject.metadata.labels[?key]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: weft-setup
  labels: {{- include "weft.labels" . | nindent 4 }}
spec:
  policyName: weft-setup
  validationActions: [Deny]
{{- end }}
