---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: iptables-snat-rules.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: IptablesSnatRule
    listKind: IptablesSnatRuleList
    plural: iptables-snat-rules
    shortNames:
    - snat
    singular: iptables-snat-rule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.eip
      name: EIP
      type: string
    - jsonPath: .status.v4ip
      name: V4ip
      type: string
    - jsonPath: .status.v6ip
      name: V6ip
      type: string
    - jsonPath: .spec.internalCIDR
      name: InternalCIDR
      type: string
    - jsonPath: .status.natGwDp
      name: NatGwDp
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    name: v1
    schema:
      openAPIV3Schema:
        description: IptablesSnatRule translates sources in the VPC to an IptablesEIP's
          address.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: IptablesSnatRuleSpec is the wanted state of an IptablesSnatRule.
            properties:
              eip:
                type: string
              internalCIDR:
                description: InternalCIDR is a prefix or an address, or several with
                  commas between.
                type: string
            type: object
          status:
            description: IptablesSnatRuleStatus is the observed state of an IptablesSnatRule.
            properties:
              conditions:
                items:
                  description: Condition is one aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: LastTransitionTime is when status last changed.
                      format: date-time
                      type: string
                    lastUpdateTime:
                      description: LastUpdateTime is when any other field last changed.
                      format: date-time
                      type: string
                    message:
                      description: Message names the field at fault and the remedy.
                      type: string
                    observedGeneration:
                      description: ObservedGeneration is the generation of the spec
                        that was judged.
                      format: int64
                      type: integer
                    reason:
                      description: Reason is a CamelCase word for programs.
                      type: string
                    status:
                      description: Status is True, False or Unknown.
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              internalCIDR:
                type: string
              natGwDp:
                type: string
              ready:
                type: boolean
              redo:
                type: string
              v4ip:
                description: V4IP and V6IP are the IptablesEIP's.
                type: string
              v6ip:
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
