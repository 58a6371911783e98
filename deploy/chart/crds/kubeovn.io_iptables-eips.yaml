---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: iptables-eips.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: IptablesEIP
    listKind: IptablesEIPList
    plural: iptables-eips
    shortNames:
    - eip
    singular: iptables-eip
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.externalSubnet
      name: ExternalSubnet
      type: string
    - jsonPath: .status.ip
      name: IP
      type: string
    - jsonPath: .spec.macAddress
      name: Mac
      type: string
    - jsonPath: .status.nat
      name: Nat
      type: string
    - jsonPath: .spec.natGwDp
      name: NatGwDp
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    name: v1
    schema:
      openAPIV3Schema:
        description: IptablesEIP is an external address of a VpcNatGateway.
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
            description: IptablesEIPSpec is the wanted state of an IptablesEIP. Empty
              addresses are allocated.
            properties:
              externalSubnet:
                type: string
              macAddress:
                type: string
              namespace:
                type: string
              natGwDp:
                description: NatGwDp names the VpcNatGateway.
                type: string
              qosPolicy:
                type: string
              v4ip:
                type: string
              v6ip:
                type: string
            type: object
          status:
            description: IptablesEIPStatus is the observed state of an IptablesEIP.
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
              ip:
                description: IP is the IPv4 address, or else the IPv6 one.
                type: string
              nat:
                description: NAT lists the kinds of rule that use the address.
                type: string
              qosPolicy:
                type: string
              ready:
                type: boolean
              redo:
                type: string
              v6ip:
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
