---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: ovn-dnat-rules.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: OvnDnatRule
    listKind: OvnDnatRuleList
    plural: ovn-dnat-rules
    shortNames:
    - odnat
    singular: ovn-dnat-rule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.vpc
      name: Vpc
      type: string
    - jsonPath: .spec.ovnEip
      name: Eip
      type: string
    - jsonPath: .status.protocol
      name: Protocol
      type: string
    - jsonPath: .status.v4Eip
      name: V4Eip
      type: string
    - jsonPath: .status.v6Eip
      name: V6Eip
      type: string
    - jsonPath: .status.v4Ip
      name: V4Ip
      type: string
    - jsonPath: .status.v6Ip
      name: V6Ip
      type: string
    - jsonPath: .status.internalPort
      name: InternalPort
      type: string
    - jsonPath: .status.externalPort
      name: ExternalPort
      type: string
    - jsonPath: .spec.ipName
      name: IpName
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    name: v1
    schema:
      openAPIV3Schema:
        description: OvnDnatRule forwards one port of an OvnEip to one port in a VPC.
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
            description: OvnDnatRuleSpec is the wanted state of an OvnDnatRule.
            properties:
              externalPort:
                type: string
              internalPort:
                type: string
              ipName:
                type: string
              ipType:
                description: IPType is ip or vip.
                type: string
              ovnEip:
                type: string
              protocol:
                description: Protocol is tcp or udp.
                type: string
              v4Ip:
                type: string
              v6Ip:
                type: string
              vpc:
                type: string
            type: object
          status:
            description: OvnDnatRuleStatus is the observed state of an OvnDnatRule.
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
              internalPort:
                type: string
              ipName:
                type: string
              protocol:
                description: Protocol is tcp or udp.
                type: string
              ready:
                type: boolean
              v4Eip:
                type: string
              v4Ip:
                type: string
              v6Eip:
                type: string
              v6Ip:
                type: string
              vpc:
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
