---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: ovn-eips.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: OvnEip
    listKind: OvnEipList
    plural: ovn-eips
    shortNames:
    - oeip
    singular: ovn-eip
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.v4Ip
      name: V4IP
      type: string
    - jsonPath: .status.v6Ip
      name: V6IP
      type: string
    - jsonPath: .status.macAddress
      name: Mac
      type: string
    - jsonPath: .status.type
      name: Type
      type: string
    - jsonPath: .status.nat
      name: Nat
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .spec.externalSubnet
      name: ExternalSubnet
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: OvnEip is an address on an external Subnet, for a VPC router's
          port or its NAT.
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
            description: OvnEipSpec is the wanted state of an OvnEip. Empty addresses
              are allocated.
            properties:
              externalSubnet:
                type: string
              macAddress:
                type: string
              type:
                description: Type is nat, lrp or lsp.
                type: string
              v4Ip:
                type: string
              v6Ip:
                type: string
            type: object
          status:
            description: OvnEipStatus is the observed state of an OvnEip.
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
              macAddress:
                type: string
              nat:
                description: NAT lists the kinds of rule that use the address.
                type: string
              ready:
                type: boolean
              type:
                type: string
              v4Ip:
                type: string
              v6Ip:
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
