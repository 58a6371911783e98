# Kubernetes always pulls an image that has no tag, and the lab has no registry.
# This lets a manifest say just "image: weft.test/toolbox".
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: weft-lab-local-images}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  failurePolicy: Fail
  reinvocationPolicy: Never
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >
          Object{spec: Object.spec{containers: object.spec.containers.map(c,
            Object.spec.containers{name: c.name, imagePullPolicy: "Never"})}}
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >
          !has(object.spec.initContainers) ? Object{} :
          Object{spec: Object.spec{initContainers: object.spec.initContainers.map(c,
            Object.spec.initContainers{name: c.name, imagePullPolicy: "Never"})}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: weft-lab-local-images}
spec:
  policyName: weft-lab-local-images
