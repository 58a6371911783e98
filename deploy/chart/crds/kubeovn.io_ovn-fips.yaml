---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: ovn-fips.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: OvnFip
    listKind: OvnFipList
    plural: ovn-fips
    shortNames:
    - ofip
    singular: ovn-fip
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.vpc
      name: Vpc
      type: string
    - jsonPath: .spec.type
      name: Type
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
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .spec.ipType
      name: IpType
      type: string
    - jsonPath: .spec.ipName
      name: IpName
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: OvnFip maps an OvnEip onto one address in a VPC, both ways.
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
            description: OvnFipSpec is the wanted state of an OvnFip.
            properties:
              ipName:
                type: string
              ipType:
                description: IPType is ip or vip.
                type: string
              ovnEip:
                type: string
              type:
                description: Type is centralized or distributed.
                type: string
              v4Ip:
                type: string
              v6Ip:
                type: string
              vpc:
                type: string
            type: object
          status:
            description: OvnFipStatus is the observed state of an OvnFip.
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
