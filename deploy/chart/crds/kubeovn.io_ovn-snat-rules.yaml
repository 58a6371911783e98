---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: ovn-snat-rules.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: OvnSnatRule
    listKind: OvnSnatRuleList
    plural: ovn-snat-rules
    shortNames:
    - osnat
    singular: ovn-snat-rule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.vpc
      name: Vpc
      type: string
    - jsonPath: .status.v4Eip
      name: V4Eip
      type: string
    - jsonPath: .status.v6Eip
      name: V6Eip
      type: string
    - jsonPath: .status.v4IpCidr
      name: V4IpCidr
      type: string
    - jsonPath: .status.v6IpCidr
      name: V6IpCidr
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    name: v1
    schema:
      openAPIV3Schema:
        description: OvnSnatRule translates sources in a VPC to an OvnEip's address.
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
            description: OvnSnatRuleSpec names the sources by Subnet, by IP object,
              or by Vpc and prefix.
            properties:
              ipName:
                type: string
              ovnEip:
                description: OvnEip names the address to translate to.
                type: string
              v4IpCidr:
                type: string
              v6IpCidr:
                type: string
              vpc:
                type: string
              vpcSubnet:
                type: string
            type: object
          status:
            description: OvnSnatRuleStatus is the observed state of an OvnSnatRule.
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
              ready:
                type: boolean
              v4Eip:
                type: string
              v4IpCidr:
                type: string
              v6Eip:
                type: string
              v6IpCidr:
                type: string
              vpc:
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
