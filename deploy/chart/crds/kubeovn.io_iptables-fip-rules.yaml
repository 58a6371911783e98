---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: iptables-fip-rules.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: IptablesFIPRule
    listKind: IptablesFIPRuleList
    plural: iptables-fip-rules
    shortNames:
    - fip
    singular: iptables-fip-rule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.eip
      name: Eip
      type: string
    - jsonPath: .status.v4ip
      name: V4ip
      type: string
    - jsonPath: .spec.internalIp
      name: InternalIp
      type: string
    - jsonPath: .status.v6ip
      name: V6ip
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .status.natGwDp
      name: NatGwDp
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: IptablesFIPRule maps an IptablesEIP onto one address in the VPC,
          both ways.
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
            description: IptablesFIPRuleSpec is the wanted state of an IptablesFIPRule.
            properties:
              eip:
                type: string
              internalIp:
                description: InternalIP is an address, or one of each family with
                  a comma between.
                type: string
            type: object
          status:
            description: IptablesFIPRuleStatus is the observed state of an IptablesFIPRule.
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
              internalIp:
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
