---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: vpc-egress-gateways.kubeovn.io
spec:
  group: kubeovn.io
  names:
    kind: VpcEgressGateway
    listKind: VpcEgressGatewayList
    plural: vpc-egress-gateways
    shortNames:
    - vpc-egress-gw
    - veg
    singular: vpc-egress-gateway
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.vpc
      name: Vpc
      type: string
    - jsonPath: .spec.replicas
      name: Replicas
      type: integer
    - jsonPath: .spec.bfd.enabled
      name: bfd
      type: boolean
    - jsonPath: .spec.externalSubnet
      name: External Subnet
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.ready
      name: Ready
      type: boolean
    - jsonPath: .status.internalIPs
      name: Internal IPs
      priority: 1
      type: string
    - jsonPath: .status.externalIPs
      name: External IPs
      priority: 1
      type: string
    - jsonPath: .status.workload.nodes
      name: Working Nodes
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: VpcEgressGateway sends selected pods' outside traffic through
          fixed addresses.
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
            description: VpcEgressGatewaySpec is the wanted state of a VpcEgressGateway.
            properties:
              bandwidth:
                description: Bandwidth limits each replica.
                properties:
                  egress:
                    anyOf:
                    - type: integer
                    - type: string
                    pattern: ^([0-9]+|([0-9]*\.)?[0-9]+[MG]i?)$
                    x-kubernetes-int-or-string: true
                  ingress:
                    anyOf:
                    - type: integer
                    - type: string
                    pattern: ^([0-9]+|([0-9]*\.)?[0-9]+[MG]i?)$
                    x-kubernetes-int-or-string: true
                type: object
              bfd:
                description: BFD configures the sessions between the VPC's bfdPort
                  and the replicas.
                properties:
                  enabled:
                    default: false
                    description: Enabled needs the Vpc's bfdPort.
                    type: boolean
                  minRX:
                    default: 1000
                    description: MinRX is the shortest interval between received packets,
                      in milliseconds.
                    format: int32
                    maximum: 3600000
                    minimum: 1
                    type: integer
                  minTX:
                    default: 1000
                    description: MinTX is the shortest interval between sent packets,
                      in milliseconds.
                    format: int32
                    maximum: 3600000
                    minimum: 1
                    type: integer
                  multiplier:
                    default: 3
                    description: Multiplier is how many packets may be missed.
                    format: int32
                    maximum: 3600000
                    minimum: 1
                    type: integer
                type: object
              bgpConf:
                description: BgpConf names the BgpConf whose neighbours learn the
                  gateway's routes.
                type: string
              evpnConf:
                description: EvpnConf names an EVPN configuration.
                type: string
              externalIPPool:
                description: ExternalIPPool names an IPPool to use in place of externalIPs.
                type: string
              externalIPs:
                description: ExternalIPs has an address, or "v4,v6", for each replica.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              externalSubnet:
                description: ExternalSubnet holds the replicas' outside addresses.
                type: string
              image:
                description: Image is unused, because replicas are not pods.
                type: string
              internalIPPool:
                description: InternalIPPool names an IPPool to use in place of internalIPs.
                type: string
              internalIPs:
                description: InternalIPs has an address, or "v4,v6", for each replica.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              internalSubnet:
                description: InternalSubnet holds the replicas' addresses in the VPC.
                  Empty is the VPC's default Subnet.
                type: string
              nodeSelector:
                description: NodeSelector limits the replicas to nodes that match
                  any one term.
                items:
                  description: EgressNodeSelector matches the nodes that meet all
                    of its requirements.
                  properties:
                    matchExpressions:
                      items:
                        description: |-
                          A node selector requirement is a selector that contains values, a key, and an operator
                          that relates the key and values.
                        properties:
                          key:
                            description: The label key that the selector applies to.
                            type: string
                          operator:
                            description: |-
                              Represents a key's relationship to a set of values.
                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                            type: string
                          values:
                            description: |-
                              An array of string values. If the operator is In or NotIn,
                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                              the values array must be empty. If the operator is Gt or Lt, the values
                              array must have a single element, which will be interpreted as an integer.
                              This array is replaced during a strategic merge patch.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                    matchFields:
                      items:
                        description: |-
                          A node selector requirement is a selector that contains values, a key, and an operator
                          that relates the key and values.
                        properties:
                          key:
                            description: The label key that the selector applies to.
                            type: string
                          operator:
                            description: |-
                              Represents a key's relationship to a set of values.
                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                            type: string
                          values:
                            description: |-
                              An array of string values. If the operator is In or NotIn,
                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                              the values array must be empty. If the operator is Gt or Lt, the values
                              array must have a single element, which will be interpreted as an integer.
                              This array is replaced during a strategic merge patch.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      type: object
                  type: object
                type: array
              observability:
                description: Observability configures metrics and flow logs.
                properties:
                  conntrack:
                    description: ConntrackObservability configures reports on tracked
                      connections.
                    properties:
                      log:
                        description: FlowLog configures a log of connections.
                        properties:
                          enabled:
                            type: boolean
                          events:
                            description: Events are start and end.
                            items:
                              type: string
                            type: array
                          filters:
                            description: FlowFilters choose the connections to log.
                            properties:
                              exclude:
                                items:
                                  description: FlowFilter matches connections.
                                  properties:
                                    addressFamilies:
                                      items:
                                        type: string
                                      type: array
                                    natTypes:
                                      items:
                                        type: string
                                      type: array
                                    original:
                                      description: Original is compared with the connection
                                        before NAT.
                                      properties:
                                        destinationCIDRs:
                                          items:
                                            type: string
                                          type: array
                                        destinationPorts:
                                          items:
                                            description: PortRange includes both of
                                              its ends.
                                            properties:
                                              end:
                                                format: int32
                                                type: integer
                                              start:
                                                format: int32
                                                type: integer
                                            type: object
                                          type: array
                                        sourceCIDRs:
                                          items:
                                            type: string
                                          type: array
                                        sourcePorts:
                                          items:
                                            description: PortRange includes both of
                                              its ends.
                                            properties:
                                              end:
                                                format: int32
                                                type: integer
                                              start:
                                                format: int32
                                                type: integer
                                            type: object
                                          type: array
                                      type: object
                                    protocols:
                                      items:
                                        type: string
                                      type: array
                                    translated:
                                      description: Translated is compared with the
                                        connection after NAT.
                                      properties:
                                        destinationCIDRs:
                                          items:
                                            type: string
                                          type: array
                                        destinationPorts:
                                          items:
                                            description: PortRange includes both of
                                              its ends.
                                            properties:
                                              end:
                                                format: int32
                                                type: integer
                                              start:
                                                format: int32
                                                type: integer
                                            type: object
                                          type: array
                                        sourceCIDRs:
                                          items:
                                            type: string
                                          type: array
                                        sourcePorts:
                                          items:
                                            description: PortRange includes both of
                                              its ends.
                                            properties:
                                              end:
                                                format: int32
                                                type: integer
                                              start:
                                                format: int32
                                                type: integer
                                            type: object
                                          type: array
                                      type: object
                                  type: object
                                type: array
                              include:
                                items:
                                  description: FlowFilter matches connections.
                                  properties:
                                    addressFamilies:
                                      items:
                                        type: string
                                      type: array
                                    natTypes:
                                      items:
                                        type: string
                                      type: array
                                    original:
                                      description: Original is compared with the connection
                                        before NAT.
                                      properties:
                                        destinationCIDRs:
                                          items:
                                            type: string
                                          type: array
                                        destinationPorts:
                                          items:
                                            description: PortRange includes both of
                                              its ends.
                                            properties:
                                              end:
                                                format: int32
                                                type: integer
                                              start:
                                                format: int32
                                                type: integer
                                            type: object
                                          type: array
                                        sourceCIDRs:
                                          items:
                                            type: string
                                          type: array
                                        sourcePorts:
                                          items:
                                            description: PortRange includes both of
                                              its ends.
                                            properties:
                                              end:
                                                format: int32
                                                type: integer
                                              start:
                                                format: int32
                                                type: integer
                                            type: object
                                          type: array
                                      type: object
                                    protocols:
                                      items:
                                        type: string
                                      type: array
                                    translated:
                                      description: Translated is compared with the
                                        connection after NAT.
                                      properties:
                                        destinationCIDRs:
                                          items:
                                            type: string
                                          type: array
                                        destinationPorts:
                                          items:
                                            description: PortRange includes both of
                                              its ends.
                                            properties:
                                              end:
                                                format: int32
                                                type: integer
                                              start:
                                                format: int32
                                                type: integer
                                            type: object
                                          type: array
                                        sourceCIDRs:
                                          items:
                                            type: string
                                          type: array
                                        sourcePorts:
                                          items:
                                            description: PortRange includes both of
                                              its ends.
                                            properties:
                                              end:
                                                format: int32
                                                type: integer
                                              start:
                                                format: int32
                                                type: integer
                                            type: object
                                          type: array
                                      type: object
                                  type: object
                                type: array
                            type: object
                          rateLimit:
                            description: FlowLogRateLimit bounds the size of a FlowLog.
                            properties:
                              burst:
                                format: int32
                                type: integer
                              recordsPerSecond:
                                format: int32
                                type: integer
                            type: object
                        type: object
                      metrics:
                        description: Toggle switches a feature on.
                        properties:
                          enabled:
                            type: boolean
                        type: object
                    type: object
                  interfaceMetrics:
                    description: Toggle switches a feature on.
                    properties:
                      enabled:
                        type: boolean
                    type: object
                  resources:
                    description: ResourceRequirements describes the compute resource
                      requirements.
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims,
                          that are used by this container.

                          This field depends on the
                          DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: |-
                                Name must match the name of one entry in pod.spec.resourceClaims of
                                the Pod where this field is used. It makes that resource available
                                inside a container.
                              type: string
                            request:
                              description: |-
                                Request is the name chosen for a request in the referenced claim.
                                If empty, everything from the claim is made available, otherwise
                                only the result of this request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Limits describes the maximum amount of compute resources allowed.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Requests describes the minimum amount of compute resources required.
                          If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                          otherwise to an implementation-defined value. Requests cannot exceed Limits.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                    type: object
                  serviceMonitor:
                    description: ServiceMonitorMetadata is added to a gateway's ServiceMonitor.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                type: object
              podAntiAffinity:
                default: Required
                description: PodAntiAffinity Preferred lets replicas share a node.
                enum:
                - Required
                - Preferred
                type: string
              policies:
                description: Policies select traffic by source address.
                items:
                  description: EgressPolicy selects sources.
                  properties:
                    ipBlocks:
                      description: IPBlocks are source addresses and prefixes.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: set
                    snat:
                      default: false
                      description: SNAT translates the sources to the replica's external
                        address.
                      type: boolean
                    subnets:
                      description: Subnets stand for their CIDRs.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: set
                  type: object
                  x-kubernetes-validations:
                  - message: set ipBlocks or subnets
                    rule: has(self.ipBlocks) || has(self.subnets)
                type: array
              prefix:
                description: Prefix goes before the gateway's name in the names of
                  its replicas.
                pattern: ^$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*[-\.]?$
                type: string
                x-kubernetes-validations:
                - message: prefix cannot be changed
                  rule: self == oldSelf
              replicas:
                default: 1
                description: Replicas is the number of forwarders, each with an external
                  address.
                format: int32
                maximum: 10
                minimum: 0
                type: integer
              resources:
                description: Resources is unused, because replicas are not pods.
                properties:
                  claims:
                    description: |-
                      Claims lists the names of resources, defined in spec.resourceClaims,
                      that are used by this container.

                      This field depends on the
                      DynamicResourceAllocation feature gate.

                      This field is immutable. It can only be set for containers.
                    items:
                      description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                      properties:
                        name:
                          description: |-
                            Name must match the name of one entry in pod.spec.resourceClaims of
                            the Pod where this field is used. It makes that resource available
                            inside a container.
                          type: string
                        request:
                          description: |-
                            Request is the name chosen for a request in the referenced claim.
                            If empty, everything from the claim is made available, otherwise
                            only the result of this request.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  limits:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Limits describes the maximum amount of compute resources allowed.
                      More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                    type: object
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: |-
                      Requests describes the minimum amount of compute resources required.
                      If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                      otherwise to an implementation-defined value. Requests cannot exceed Limits.
                      More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                    type: object
                type: object
              selectors:
                description: Selectors select traffic by the labels of its pod.
                items:
                  description: EgressSelector selects the pods that match both selectors.
                    An absent one matches all.
                  properties:
                    namespaceSelector:
                      description: |-
                        A label selector is a label query over a set of resources. The result of matchLabels and
                        matchExpressions are ANDed. An empty label selector matches all objects. A null
                        label selector matches no objects.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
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
                      x-kubernetes-validations:
                      - message: set matchLabels or matchExpressions, or leave the
                          selector out to match everything
                        rule: has(self.matchLabels) || has(self.matchExpressions)
                    podSelector:
                      description: |-
                        A label selector is a label query over a set of resources. The result of matchLabels and
                        matchExpressions are ANDed. An empty label selector matches all objects. A null
                        label selector matches no objects.
                      properties:
                        matchExpressions:
                          description: matchExpressions is a list of label selector
                            requirements. The requirements are ANDed.
                          items:
                            description: |-
                              A label selector requirement is a selector that contains values, a key, and an operator that
                              relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector
                                  applies to.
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
                      x-kubernetes-validations:
                      - message: set matchLabels or matchExpressions, or leave the
                          selector out to match everything
                        rule: has(self.matchLabels) || has(self.matchExpressions)
                  type: object
                type: array
              tolerations:
                description: Tolerations let replicas run on tainted nodes.
                items:
                  description: |-
                    The pod this Toleration is attached to tolerates any taint that matches
                    the triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: |-
                        Effect indicates the taint effect to match. Empty means match all taint effects.
                        When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: |-
                        Key is the taint key that the toleration applies to. Empty means match all taint keys.
                        If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                      type: string
                    operator:
                      description: |-
                        Operator represents a key's relationship to the value.
                        Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                        Exists is equivalent to wildcard for value, so that a pod can
                        tolerate all taints of a particular category.
                        Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                      type: string
                    tolerationSeconds:
                      description: |-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                        it is not set, which means tolerate the taint forever (do not evict). Zero and
                        negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: |-
                        Value is the taint value the toleration matches to.
                        If the operator is Exists, the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                type: array
              trafficPolicy:
                default: Cluster
                description: TrafficPolicy Local prefers a replica on the sender's
                  node.
                enum:
                - Local
                - Cluster
                type: string
              vpc:
                description: Vpc names the VPC served. Empty is the default VPC.
                type: string
            required:
            - externalSubnet
            type: object
            x-kubernetes-validations:
            - fieldPath: .internalIPs
              message: list an address for every replica, or none
              rule: '!has(self.internalIPs) || size(self.internalIPs) == 0 || size(self.internalIPs)
                >= self.replicas'
            - fieldPath: .internalIPPool
              message: set internalIPs or internalIPPool, not both
              rule: '!has(self.internalIPs) || size(self.internalIPs) == 0 || !has(self.internalIPPool)
                || size(self.internalIPPool) == 0'
            - fieldPath: .externalIPs
              message: list an address for every replica, or none
              rule: '!has(self.externalIPs) || size(self.externalIPs) == 0 || size(self.externalIPs)
                >= self.replicas'
            - fieldPath: .externalIPPool
              message: set externalIPs or externalIPPool, not both
              rule: '!has(self.externalIPs) || size(self.externalIPs) == 0 || !has(self.externalIPPool)
                || size(self.externalIPPool) == 0'
            - message: add at least one entry to policies or selectors
              rule: (has(self.policies) && size(self.policies) > 0) || (has(self.selectors)
                && size(self.selectors) > 0)
          status:
            description: VpcEgressGatewayStatus is the observed state of a VpcEgressGateway.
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
              externalIPs:
                description: ExternalIPs has one entry for each running replica.
                items:
                  type: string
                type: array
              internalIPs:
                description: InternalIPs has one entry for each running replica.
                items:
                  type: string
                type: array
              labelSelector:
                description: LabelSelector serves the scale subresource.
                type: string
              phase:
                default: Pending
                enum:
                - Pending
                - Processing
                - Completed
                type: string
              ready:
                default: false
                description: Ready is true when every replica forwards.
                type: boolean
              replicas:
                format: int32
                type: integer
              workload:
                description: EgressWorkload says what runs the replicas, and where.
                properties:
                  apiVersion:
                    type: string
                  kind:
                    type: string
                  name:
                    type: string
                  nodes:
                    items:
                      type: string
                    type: array
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.labelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
