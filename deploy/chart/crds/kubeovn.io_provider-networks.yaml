---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: provider-networks.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: ProviderNetwork
    listKind: ProviderNetworkList
    plural: provider-networks
    shortNames:
    - pn
    singular: provider-network
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.defaultInterface
      name: DefaultInterface
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    name: v1
    schema:
      openAPIV3Schema:
        description: ProviderNetwork names the interface by which each node reaches
          a physical network.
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
            description: ProviderNetworkSpec is the wanted state of a ProviderNetwork.
            properties:
              autoCreateVlanSubinterfaces:
                description: AutoCreateVlanSubinterfaces creates an absent interface
                  named like "eth0.10".
                type: boolean
              customInterfaces:
                items:
                  description: CustomInterface overrides the default interface on
                    some nodes.
                  properties:
                    interface:
                      maxLength: 15
                      pattern: ^[^/\s]+$
                      type: string
                    nodes:
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              defaultInterface:
                description: DefaultInterface is used on nodes that customInterfaces
                  does not list.
                maxLength: 15
                pattern: ^[^/\s]+$
                type: string
              exchangeLinkName:
                description: ExchangeLinkName gives the bridge the interface's name.
                type: boolean
              excludeNodes:
                description: ExcludeNodes are not attached.
                items:
                  type: string
                type: array
              nodeSelector:
                description: NodeSelector limits the nodes that are attached.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              preserveVlanInterfaces:
                description: PreserveVlanInterfaces moves the interface's VLAN devices
                  to the bridge.
                type: boolean
              vlanInterfaces:
                description: VlanInterfaces are VLAN devices to move to the bridge.
                items:
                  type: string
                type: array
            required:
            - defaultInterface
            type: object
          status:
            description: ProviderNetworkStatus is the observed state of a ProviderNetwork.
            properties:
              conditions:
                items:
                  description: NodeCondition is a Condition that holds on one node,
                    or on all if Node is empty.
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
                    node:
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
              notReadyNodes:
                items:
                  type: string
                type: array
              ready:
                type: boolean
              readyNodes:
                items:
                  type: string
                type: array
              vlans:
                items:
                  type: string
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
