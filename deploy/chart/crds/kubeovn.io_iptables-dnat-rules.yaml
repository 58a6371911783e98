---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: iptables-dnat-rules.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: IptablesDnatRule
    listKind: IptablesDnatRuleList
    plural: iptables-dnat-rules
    shortNames:
    - dnat
    singular: iptables-dnat-rule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.eip
      name: Eip
      type: string
    - jsonPath: .spec.protocol
      name: Protocol
      type: string
    - jsonPath: .status.v4ip
      name: V4ip
      type: string
    - jsonPath: .status.v6ip
      name: V6ip
      type: string
    - jsonPath: .spec.internalIp
      name: InternalIp
      type: string
    - jsonPath: .spec.externalPort
      name: ExternalPort
      type: string
    - jsonPath: .spec.internalPort
      name: InternalPort
      type: string
    - jsonPath: .spec.type
      name: Type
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
        description: IptablesDnatRule forwards one port of an IptablesEIP to one port
          in the VPC.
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
            description: IptablesDnatRuleSpec is the wanted state of an IptablesDnatRule.
            properties:
              eip:
                type: string
              externalPort:
                type: string
              internalIp:
                description: InternalIP is an address, or one of each family with
                  a comma between.
                type: string
              internalPort:
                type: string
              protocol:
                description: Protocol is tcp or udp.
                type: string
              type:
                default: exclusive
                description: Type is exclusive, or share for rules that split one
                  port's connections among them.
                type: string
            type: object
          status:
            description: IptablesDnatRuleStatus is the observed state of an IptablesDnatRule.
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
              externalPort:
                type: string
              internalIp:
                type: string
              internalPort:
                type: string
              natGwDp:
                type: string
              protocol:
                description: Protocol is tcp or udp.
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
