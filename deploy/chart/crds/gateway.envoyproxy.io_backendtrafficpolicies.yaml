---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: backendtrafficpolicies.gateway.envoyproxy.io
spec:
  group: gateway.envoyproxy.io
  names:
    categories:
    - envoy-gateway
    kind: BackendTrafficPolicy
    listKind: BackendTrafficPolicyList
    plural: backendtrafficpolicies
    shortNames:
    - btp
    singular: backendtrafficpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.ancestors[0].conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: BackendTrafficPolicy sets how the proxy treats the traffic of
          Gateways and routes.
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
            description: BackendTrafficPolicySpec holds the targets and one block
              per feature.
            properties:
              circuitBreaker:
                description: |-
                  CircuitBreaker caps what one route rule may ask of its backends from one node.
                  Each cap is 1024 by default, and zero allows nothing.
                properties:
                  maxConnections:
                    format: int64
                    minimum: 0
                    type: integer
                  maxParallelRequests:
                    format: int64
                    minimum: 0
                    type: integer
                  maxParallelRetries:
                    format: int64
                    minimum: 0
                    type: integer
                  maxPendingRequests:
                    description: MaxPendingRequests caps the requests that wait for
                      a connection.
                    format: int64
                    minimum: 0
                    type: integer
                  maxRequestsPerConnection:
                    description: MaxRequestsPerConnection retires a connection after
                      so many requests; unlimited by default.
                    format: int64
                    minimum: 0
                    type: integer
                  perEndpoint:
                    description: EndpointBreaker caps the use of each single endpoint.
                    properties:
                      maxConnections:
                        format: int64
                        minimum: 0
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              compression:
                description: Compression is the older name of Compressor.
                items:
                  description: Compressor offers one content encoding.
                  properties:
                    brotli:
                      description: EncodingOptions has no settings, and may be left
                        out.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    gzip:
                      description: EncodingOptions has no settings, and may be left
                        out.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    minContentLength:
                      anyOf:
                      - type: integer
                      - type: string
                      description: MinContentLength is the smallest body worth compressing;
                        30 bytes by default.
                      x-kubernetes-int-or-string: true
                    type:
                      enum:
                      - Gzip
                      - Brotli
                      - Zstd
                      type: string
                    zstd:
                      description: EncodingOptions has no settings, and may be left
                        out.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - type
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              compressor:
                description: Compressor lists the encodings offered for responses.
                items:
                  description: Compressor offers one content encoding.
                  properties:
                    brotli:
                      description: EncodingOptions has no settings, and may be left
                        out.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    gzip:
                      description: EncodingOptions has no settings, and may be left
                        out.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    minContentLength:
                      anyOf:
                      - type: integer
                      - type: string
                      description: MinContentLength is the smallest body worth compressing;
                        30 bytes by default.
                      x-kubernetes-int-or-string: true
                    type:
                      enum:
                      - Gzip
                      - Brotli
                      - Zstd
                      type: string
                    zstd:
                      description: EncodingOptions has no settings, and may be left
                        out.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - type
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              connection:
                description: Connection tunes connections to backends.
                properties:
                  bufferLimit:
                    anyOf:
                    - type: integer
                    - type: string
                    description: BufferLimit is how much of a body the proxy holds
                      in memory.
                    x-kubernetes-int-or-string: true
                  preconnect:
                    description: Preconnect opens connections ahead of need, as a
                      percentage of those in use.
                    properties:
                      perEndpointPercent:
                        format: int32
                        maximum: 300
                        minimum: 100
                        type: integer
                      predictivePercent:
                        description: PredictivePercent counts across endpoints, and
                          needs the RoundRobin or Random balancer.
                        format: int32
                        minimum: 100
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  socketBufferLimit:
                    anyOf:
                    - type: integer
                    - type: string
                    description: SocketBufferLimit sizes the kernel's send and receive
                      buffers.
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              dns:
                description: DNS says how backends given by name are resolved.
                properties:
                  dnsRefreshRate:
                    description: DNSRefreshRate is the time between look-ups where
                      no TTL decides; 30s by default.
                    pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    type: string
                  lookupFamily:
                    enum:
                    - IPv4
                    - IPv6
                    - IPv4Preferred
                    - IPv6Preferred
                    - IPv4AndIPv6
                    type: string
                  respectDnsTtl:
                    description: RespectDNSTTL looks a name up again when its records
                      expire; true by default.
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              faultInjection:
                description: FaultInjection delays or fails a share of requests, the
                  delay coming first.
                properties:
                  abort:
                    description: FaultAbort answers requests with either an HTTP or
                      a gRPC status.
                    properties:
                      grpcStatus:
                        format: int32
                        type: integer
                      httpStatus:
                        format: int32
                        maximum: 600
                        minimum: 200
                        type: integer
                      percentage:
                        description: Percentage of requests aborted; 100 by default.
                        type: number
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  delay:
                    description: FaultDelay holds requests back.
                    properties:
                      fixedDelay:
                        description: |-
                          Duration is a string value representing a duration in time. The format is as specified
                          in GEP-2257, a strict subset of the syntax parsed by Golang time.ParseDuration.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      percentage:
                        description: Percentage of requests delayed; 100 by default.
                        type: number
                    required:
                    - fixedDelay
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              healthCheck:
                description: HealthCheck takes failing endpoints out of rotation.
                properties:
                  active:
                    description: ActiveCheck probes each endpoint.
                    properties:
                      grpc:
                        description: GRPCCheck probes with grpc.health.v1.Health/Check.
                        properties:
                          service:
                            description: Service is empty for the server as a whole.
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      healthyThreshold:
                        description: HealthyThreshold is how many passes in a row
                          bring it back; 1 by default.
                        format: int32
                        minimum: 1
                        type: integer
                      http:
                        description: HTTPCheck probes with a request.
                        properties:
                          expectedResponse:
                            description: ExpectedResponse must occur in the body.
                            properties:
                              binary:
                                format: byte
                                type: string
                              text:
                                type: string
                              type:
                                enum:
                                - Text
                                - Binary
                                type: string
                            required:
                            - type
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          expectedStatuses:
                            description: ExpectedStatuses is 200 alone by default.
                            items:
                              format: int32
                              type: integer
                            type: array
                          hostname:
                            description: Hostname is the route's by default.
                            type: string
                          method:
                            description: Method is GET by default.
                            type: string
                          path:
                            maxLength: 1024
                            minLength: 1
                            type: string
                        required:
                        - path
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      initialJitter:
                        description: InitialJitter is the longest random wait before
                          the first probe.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      interval:
                        description: Interval is 3s by default.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      tcp:
                        description: TCPCheck probes by connecting, and perhaps by
                          exchanging bytes.
                        properties:
                          receive:
                            description: Payload is bytes, given as text or in base64.
                            properties:
                              binary:
                                format: byte
                                type: string
                              text:
                                type: string
                              type:
                                enum:
                                - Text
                                - Binary
                                type: string
                            required:
                            - type
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          send:
                            description: Payload is bytes, given as text or in base64.
                            properties:
                              binary:
                                format: byte
                                type: string
                              text:
                                type: string
                              type:
                                enum:
                                - Text
                                - Binary
                                type: string
                            required:
                            - type
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      timeout:
                        description: Timeout is 1s by default.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      type:
                        enum:
                        - HTTP
                        - TCP
                        - GRPC
                        type: string
                      unhealthyThreshold:
                        description: UnhealthyThreshold is how many failures in a
                          row take an endpoint out; 3 by default.
                        format: int32
                        minimum: 1
                        type: integer
                    required:
                    - type
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  panicThreshold:
                    description: PanicThreshold is the healthy percentage below which
                      health is disregarded; 50 by default, 0 for never.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  passive:
                    description: PassiveCheck ejects endpoints that fail real requests.
                      A count of zero switches its detector off.
                    properties:
                      alwaysEjectOneEndpoint:
                        description: AlwaysEjectOneEndpoint allows one ejection whatever
                          MaxEjectionPercent says.
                        type: boolean
                      baseEjectionTime:
                        description: BaseEjectionTime is multiplied by the number
                          of recent ejections; 30s by default.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      consecutive5XxErrors:
                        description: Consecutive5xxErrors is 5 by default.
                        format: int32
                        type: integer
                      consecutiveGatewayErrors:
                        description: ConsecutiveGatewayErrors counts 502, 503 and
                          504; off by default.
                        format: int32
                        type: integer
                      consecutiveLocalOriginFailures:
                        description: ConsecutiveLocalOriginFailures applies when errors
                          are split; 5 by default.
                        format: int32
                        type: integer
                      failurePercentageThreshold:
                        description: FailurePercentageThreshold ejects an endpoint
                          that fails this share of a sweep's requests; off by default.
                        format: int32
                        maximum: 100
                        minimum: 0
                        type: integer
                      interval:
                        description: Interval separates the sweeps that end ejections
                          and compare endpoints; 3s by default.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      maxEjectionPercent:
                        description: MaxEjectionPercent caps the share of endpoints
                          ejected at once; 10 by default.
                        format: int32
                        type: integer
                      splitExternalLocalOriginErrors:
                        description: SplitExternalLocalOriginErrors counts connection
                          failures and timeouts apart from the endpoint's own answers.
                        type: boolean
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              http2:
                description: HTTP2 tunes connections to backends that speak HTTP/2.
                properties:
                  initialConnectionWindowSize:
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                  initialStreamWindowSize:
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                  maxConcurrentStreams:
                    format: int32
                    minimum: 1
                    type: integer
                  onInvalidMessage:
                    description: OnInvalidMessage is TerminateConnection or TerminateStream.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              httpUpgrade:
                description: HTTPUpgrade lists the upgrades allowed, in place of the
                  default, websocket.
                items:
                  description: Upgrade allows one protocol upgrade.
                  properties:
                    connect:
                      description: Connect says what becomes of CONNECT requests.
                      properties:
                        terminate:
                          description: Terminate answers the CONNECT here and hands
                            the backend the bare payload.
                          type: boolean
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type:
                      description: Type is an Upgrade token such as websocket, or
                        CONNECT.
                      type: string
                  required:
                  - type
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              loadBalancer:
                description: LoadBalancer says how an endpoint is chosen.
                properties:
                  backendUtilization:
                    description: BackendUtilization weighs endpoints by the ORCA load
                      reports in their responses.
                    properties:
                      blackoutPeriod:
                        description: BlackoutPeriod is how long an endpoint reports
                          before it is believed; 10s by default.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      errorUtilizationPenaltyPercent:
                        description: ErrorUtilizationPenaltyPercent is how much of
                          the error rate counts as utilization; 0 by default.
                        format: int64
                        minimum: 0
                        type: integer
                      keepResponseHeaders:
                        description: KeepResponseHeaders passes the reports on to
                          clients.
                        type: boolean
                      metricNamesForComputingUtilization:
                        description: |-
                          MetricNamesForComputingUtilization name metrics, such as named_metrics.queue, whose
                          highest stands in for an absent application_utilization.
                        items:
                          type: string
                        type: array
                      weightExpirationPeriod:
                        description: WeightExpirationPeriod is how long a report holds;
                          3m by default.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      weightUpdatePeriod:
                        description: WeightUpdatePeriod is how often shares are worked
                          out; 1s by default, and never under 100ms.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  consistentHash:
                    description: ConsistentHash sends requests with equal keys to
                      one endpoint, by Maglev.
                    properties:
                      cookie:
                        description: HashCookie names the cookie that is the key.
                        properties:
                          attributes:
                            additionalProperties:
                              type: string
                            description: Attributes are added to an issued cookie.
                            type: object
                          name:
                            type: string
                          ttl:
                            description: TTL, when set, makes the proxy issue the
                              cookie to clients that lack it.
                            pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                            type: string
                        required:
                        - name
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      header:
                        description: Header is the older, single form of Headers.
                        properties:
                          name:
                            type: string
                        required:
                        - name
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      headers:
                        items:
                          description: HashHeader names a header that goes into the
                            key.
                          properties:
                            name:
                              type: string
                          required:
                          - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      queryParams:
                        items:
                          description: HashQueryParam names a query parameter that
                            goes into the key.
                          properties:
                            name:
                              type: string
                          required:
                          - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      tableSize:
                        description: TableSize is a prime; 65537 by default.
                        format: int64
                        maximum: 5000011
                        minimum: 2
                        type: integer
                      type:
                        description: Type is SourceIP, Header, Headers, Cookie or
                          QueryParams.
                        type: string
                    required:
                    - type
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  endpointOverride:
                    description: EndpointOverride lets a request name one of its backend's
                      endpoints.
                    properties:
                      extractFrom:
                        items:
                          description: EndpointSource is a header holding IP:port
                            pairs separated by commas.
                          properties:
                            header:
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 10
                        minItems: 1
                        type: array
                    required:
                    - extractFrom
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  slowStart:
                    description: SlowStart raises a new endpoint's share of traffic
                      linearly.
                    properties:
                      window:
                        description: |-
                          Duration is a string value representing a duration in time. The format is as specified
                          in GEP-2257, a strict subset of the syntax parsed by Golang time.ParseDuration.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                    required:
                    - window
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    description: Type is LeastRequest, RoundRobin, Random, ConsistentHash
                      or BackendUtilization.
                    type: string
                  zoneAware:
                    description: ZoneAware takes endpoints' zones into account.
                    properties:
                      preferLocal:
                        description: PreferLocalZone favours endpoints in the node's
                          own zone.
                        properties:
                          force:
                            description: ForceLocalZone keeps all traffic in the zone,
                              however uneven that makes the load.
                            properties:
                              minEndpointsInZoneThreshold:
                                description: MinEndpointsInZoneThreshold is how many
                                  endpoints the zone needs; 1 by default.
                                format: int32
                                type: integer
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          minEndpointsThreshold:
                            description: MinEndpointsThreshold is how many endpoints
                              the backend needs in all; 6 by default.
                            format: int64
                            type: integer
                          percentageEnabled:
                            description: PercentageEnabled is the share of requests
                              treated so; 100 by default.
                            format: int32
                            maximum: 100
                            minimum: 0
                            type: integer
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - type
                type: object
                x-kubernetes-preserve-unknown-fields: true
              mergeType:
                description: |-
                  MergeType, StrategicMerge or JSONMerge, lays a route's policy over its listener's or Gateway's.
                  Without it the most specific policy applies alone.
                type: string
              proxyProtocol:
                description: ProxyProtocol starts each backend connection with the
                  client's address.
                properties:
                  version:
                    enum:
                    - V1
                    - V2
                    type: string
                required:
                - version
                type: object
                x-kubernetes-preserve-unknown-fields: true
              rateLimit:
                description: RateLimit refuses requests beyond a rate with 429.
                properties:
                  global:
                    description: Global rules count across all nodes, in fixed windows.
                    properties:
                      rules:
                        items:
                          description: RateLimitRule limits the requests that satisfy
                            all its selectors.
                          properties:
                            clientSelectors:
                              items:
                                description: ClientSelector holds conditions that
                                  must all be true.
                                properties:
                                  headers:
                                    items:
                                      description: ValueMatch tests a header or a
                                        query parameter.
                                      properties:
                                        invert:
                                          type: boolean
                                        name:
                                          maxLength: 256
                                          minLength: 1
                                          type: string
                                        type:
                                          description: Type is Exact by default. Distinct
                                            gives each value a counter of its own.
                                          enum:
                                          - Exact
                                          - RegularExpression
                                          - Distinct
                                          type: string
                                        value:
                                          maxLength: 1024
                                          type: string
                                      required:
                                      - name
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    maxItems: 64
                                    type: array
                                  methods:
                                    description: Methods is true if any one entry
                                      is.
                                    items:
                                      description: MethodMatch tests the method.
                                      properties:
                                        invert:
                                          type: boolean
                                        value:
                                          enum:
                                          - GET
                                          - HEAD
                                          - POST
                                          - PUT
                                          - DELETE
                                          - CONNECT
                                          - OPTIONS
                                          - TRACE
                                          - PATCH
                                          type: string
                                      required:
                                      - value
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: array
                                  path:
                                    description: PathMatch tests the path.
                                    properties:
                                      invert:
                                        type: boolean
                                      type:
                                        description: Type is PathPrefix by default.
                                        enum:
                                        - Exact
                                        - PathPrefix
                                        - RegularExpression
                                        type: string
                                      value:
                                        description: Value is / by default.
                                        maxLength: 1024
                                        type: string
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  queryParams:
                                    items:
                                      description: ValueMatch tests a header or a
                                        query parameter.
                                      properties:
                                        invert:
                                          type: boolean
                                        name:
                                          maxLength: 256
                                          minLength: 1
                                          type: string
                                        type:
                                          description: Type is Exact by default. Distinct
                                            gives each value a counter of its own.
                                          enum:
                                          - Exact
                                          - RegularExpression
                                          - Distinct
                                          type: string
                                        value:
                                          maxLength: 1024
                                          type: string
                                      required:
                                      - name
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    maxItems: 64
                                    type: array
                                  sourceCIDR:
                                    description: SourceMatch tests the client's address
                                      against a CIDR.
                                    properties:
                                      invert:
                                        type: boolean
                                      type:
                                        description: Type is Exact by default, one
                                          counter for the range. Distinct gives each
                                          address its own.
                                        enum:
                                        - Exact
                                        - Distinct
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - value
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              maxItems: 8
                              type: array
                            cost:
                              description: Cost says how much an exchange adds to
                                the counter.
                              properties:
                                request:
                                  description: Request is charged up front; 1 by default.
                                    With 0 the counter is only checked.
                                  properties:
                                    from:
                                      enum:
                                      - Number
                                      - Metadata
                                      type: string
                                    metadata:
                                      description: MetadataKey names a value that
                                        the proxy's configuration maps to a header.
                                      properties:
                                        key:
                                          type: string
                                        namespace:
                                          type: string
                                      required:
                                      - key
                                      - namespace
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    number:
                                      format: int64
                                      type: integer
                                  required:
                                  - from
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                response:
                                  description: Response is charged when the response
                                    ends. Global rules only.
                                  properties:
                                    from:
                                      enum:
                                      - Number
                                      - Metadata
                                      type: string
                                    metadata:
                                      description: MetadataKey names a value that
                                        the proxy's configuration maps to a header.
                                      properties:
                                        key:
                                          type: string
                                        namespace:
                                          type: string
                                      required:
                                      - key
                                      - namespace
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    number:
                                      format: int64
                                      type: integer
                                  required:
                                  - from
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            limit:
                              description: Rate is a number of requests per unit of
                                time.
                              properties:
                                requests:
                                  format: int64
                                  minimum: 0
                                  type: integer
                                unit:
                                  enum:
                                  - Second
                                  - Minute
                                  - Hour
                                  - Day
                                  - Week
                                  - Month
                                  - Year
                                  type: string
                              required:
                              - requests
                              - unit
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            shadowMode:
                              description: ShadowMode counts without refusing.
                              type: boolean
                            shared:
                              description: Shared keeps one counter for all the policy's
                                routes in place of one for each.
                              type: boolean
                          required:
                          - limit
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 256
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  local:
                    description: Local rules count on each node, in token buckets.
                    properties:
                      rules:
                        items:
                          description: RateLimitRule limits the requests that satisfy
                            all its selectors.
                          properties:
                            clientSelectors:
                              items:
                                description: ClientSelector holds conditions that
                                  must all be true.
                                properties:
                                  headers:
                                    items:
                                      description: ValueMatch tests a header or a
                                        query parameter.
                                      properties:
                                        invert:
                                          type: boolean
                                        name:
                                          maxLength: 256
                                          minLength: 1
                                          type: string
                                        type:
                                          description: Type is Exact by default. Distinct
                                            gives each value a counter of its own.
                                          enum:
                                          - Exact
                                          - RegularExpression
                                          - Distinct
                                          type: string
                                        value:
                                          maxLength: 1024
                                          type: string
                                      required:
                                      - name
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    maxItems: 64
                                    type: array
                                  methods:
                                    description: Methods is true if any one entry
                                      is.
                                    items:
                                      description: MethodMatch tests the method.
                                      properties:
                                        invert:
                                          type: boolean
                                        value:
                                          enum:
                                          - GET
                                          - HEAD
                                          - POST
                                          - PUT
                                          - DELETE
                                          - CONNECT
                                          - OPTIONS
                                          - TRACE
                                          - PATCH
                                          type: string
                                      required:
                                      - value
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: array
                                  path:
                                    description: PathMatch tests the path.
                                    properties:
                                      invert:
                                        type: boolean
                                      type:
                                        description: Type is PathPrefix by default.
                                        enum:
                                        - Exact
                                        - PathPrefix
                                        - RegularExpression
                                        type: string
                                      value:
                                        description: Value is / by default.
                                        maxLength: 1024
                                        type: string
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  queryParams:
                                    items:
                                      description: ValueMatch tests a header or a
                                        query parameter.
                                      properties:
                                        invert:
                                          type: boolean
                                        name:
                                          maxLength: 256
                                          minLength: 1
                                          type: string
                                        type:
                                          description: Type is Exact by default. Distinct
                                            gives each value a counter of its own.
                                          enum:
                                          - Exact
                                          - RegularExpression
                                          - Distinct
                                          type: string
                                        value:
                                          maxLength: 1024
                                          type: string
                                      required:
                                      - name
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    maxItems: 64
                                    type: array
                                  sourceCIDR:
                                    description: SourceMatch tests the client's address
                                      against a CIDR.
                                    properties:
                                      invert:
                                        type: boolean
                                      type:
                                        description: Type is Exact by default, one
                                          counter for the range. Distinct gives each
                                          address its own.
                                        enum:
                                        - Exact
                                        - Distinct
                                        type: string
                                      value:
                                        type: string
                                    required:
                                    - value
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              maxItems: 8
                              type: array
                            cost:
                              description: Cost says how much an exchange adds to
                                the counter.
                              properties:
                                request:
                                  description: Request is charged up front; 1 by default.
                                    With 0 the counter is only checked.
                                  properties:
                                    from:
                                      enum:
                                      - Number
                                      - Metadata
                                      type: string
                                    metadata:
                                      description: MetadataKey names a value that
                                        the proxy's configuration maps to a header.
                                      properties:
                                        key:
                                          type: string
                                        namespace:
                                          type: string
                                      required:
                                      - key
                                      - namespace
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    number:
                                      format: int64
                                      type: integer
                                  required:
                                  - from
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                response:
                                  description: Response is charged when the response
                                    ends. Global rules only.
                                  properties:
                                    from:
                                      enum:
                                      - Number
                                      - Metadata
                                      type: string
                                    metadata:
                                      description: MetadataKey names a value that
                                        the proxy's configuration maps to a header.
                                      properties:
                                        key:
                                          type: string
                                        namespace:
                                          type: string
                                      required:
                                      - key
                                      - namespace
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    number:
                                      format: int64
                                      type: integer
                                  required:
                                  - from
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            limit:
                              description: Rate is a number of requests per unit of
                                time.
                              properties:
                                requests:
                                  format: int64
                                  minimum: 0
                                  type: integer
                                unit:
                                  enum:
                                  - Second
                                  - Minute
                                  - Hour
                                  - Day
                                  - Week
                                  - Month
                                  - Year
                                  type: string
                              required:
                              - requests
                              - unit
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            shadowMode:
                              description: ShadowMode counts without refusing.
                              type: boolean
                            shared:
                              description: Shared keeps one counter for all the policy's
                                routes in place of one for each.
                              type: boolean
                          required:
                          - limit
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 256
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  type:
                    description: Type, if set, makes only that half count.
                    enum:
                    - Global
                    - Local
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              requestBuffer:
                description: RequestBuffer reads each request's whole body before
                  forwarding it.
                properties:
                  limit:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Limit is the largest body accepted; a larger one
                      gets 413.
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              responseOverride:
                description: ResponseOverride replaces responses by status; the first
                  match wins.
                items:
                  description: ResponseOverride replaces matching responses with either
                    a response or a redirect.
                  properties:
                    match:
                      description: ResponseMatch is true if any of its status codes
                        matches.
                      properties:
                        statusCodes:
                          items:
                            description: StatusMatch is one status code or a range.
                            properties:
                              range:
                                description: StatusRange includes both its ends.
                                properties:
                                  end:
                                    format: int32
                                    type: integer
                                  start:
                                    format: int32
                                    type: integer
                                required:
                                - end
                                - start
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type:
                                enum:
                                - Value
                                - Range
                                type: string
                              value:
                                format: int32
                                type: integer
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 50
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    redirect:
                      description: CustomRedirect builds a Location header. Parts
                        left out come from the request.
                      properties:
                        hostname:
                          description: |-
                            PreciseHostname is the fully qualified domain name of a network host. This
                            matches the RFC 1123 definition of a hostname with 1 notable exception that
                            numeric IP addresses are not allowed.

                            Note that as per RFC1035 and RFC1123, a *label* must consist of lower case
                            alphanumeric characters or '-', and must start and end with an alphanumeric
                            character. No other punctuation is allowed.
                          maxLength: 253
                          minLength: 1
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        path:
                          description: Path must be of type ReplaceFullPath.
                          properties:
                            replaceFullPath:
                              description: |-
                                ReplaceFullPath specifies the value with which to replace the full path
                                of a request during a rewrite or redirect.
                              maxLength: 1024
                              type: string
                            replacePrefixMatch:
                              description: |-
                                ReplacePrefixMatch specifies the value with which to replace the prefix
                                match of a request during a rewrite or redirect. For example, a request
                                to "/foo/bar" with a prefix match of "/foo" and a ReplacePrefixMatch
                                of "/xyz" would be modified to "/xyz/bar".

                                Note that this matches the behavior of the PathPrefix match type. This
                                matches full path elements. A path element refers to the list of labels
                                in the path split by the `/` separator. When specified, a trailing `/` is
                                ignored. For example, the paths `/abc`, `/abc/`, and `/abc/def` would all
                                match the prefix `/abc`, but the path `/abcd` would not.

                                ReplacePrefixMatch is only compatible with a `PathPrefix` HTTPRouteMatch.
                                Using any other HTTPRouteMatch type on the same HTTPRouteRule will result in
                                the implementation setting the Accepted Condition for the Route to `status: False`.

                                Request Path | Prefix Match | Replace Prefix | Modified Path
                              maxLength: 1024
                              type: string
                            type:
                              description: |-
                                Type defines the type of path modifier. Additional types may be
                                added in a future release of the API.

                                Note that values may be added to this enum, implementations
                                must ensure that unknown values will not cause a crash.

                                Unknown values here must result in the implementation setting the
                                Accepted Condition for the Route to `status: False`, with a
                                Reason of `UnsupportedValue`.
                              enum:
                              - ReplaceFullPath
                              - ReplacePrefixMatch
                              type: string
                          required:
                          - type
                          type: object
                          x-kubernetes-validations:
                          - message: replaceFullPath must be specified when type is
                              set to 'ReplaceFullPath'
                            rule: 'self.type == ''ReplaceFullPath'' ? has(self.replaceFullPath)
                              : true'
                          - message: type must be 'ReplaceFullPath' when replaceFullPath
                              is set
                            rule: 'has(self.replaceFullPath) ? self.type == ''ReplaceFullPath''
                              : true'
                          - message: replacePrefixMatch must be specified when type
                              is set to 'ReplacePrefixMatch'
                            rule: 'self.type == ''ReplacePrefixMatch'' ? has(self.replacePrefixMatch)
                              : true'
                          - message: type must be 'ReplacePrefixMatch' when replacePrefixMatch
                              is set
                            rule: 'has(self.replacePrefixMatch) ? self.type == ''ReplacePrefixMatch''
                              : true'
                        port:
                          format: int32
                          type: integer
                        scheme:
                          enum:
                          - http
                          - https
                          type: string
                        statusCode:
                          description: StatusCode is 302 by default.
                          enum:
                          - 301
                          - 302
                          format: int32
                          type: integer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    response:
                      description: CustomResponse is what the client gets instead.
                      properties:
                        body:
                          description: Body is empty by default.
                          properties:
                            inline:
                              type: string
                            type:
                              enum:
                              - Inline
                              - ValueRef
                              type: string
                            valueRef:
                              description: ValueRef names a ConfigMap, whose key response.body,
                                or else its first key, holds the template.
                              properties:
                                group:
                                  description: |-
                                    Group is the group of the referent. For example, "gateway.networking.k8s.io".
                                    When unspecified or empty string, core API group is inferred.
                                  maxLength: 253
                                  pattern: ^$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                                kind:
                                  description: Kind is kind of the referent. For example
                                    "HTTPRoute" or "Service".
                                  maxLength: 63
                                  minLength: 1
                                  pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                                  type: string
                                name:
                                  description: Name is the name of the referent.
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                              required:
                              - group
                              - kind
                              - name
                              type: object
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        contentType:
                          type: string
                        header:
                          description: Header adds and sets headers; it cannot remove
                            any.
                          properties:
                            add:
                              description: |-
                                Add adds the given header(s) (name, value) to the request
                                before the action. It appends to any existing values associated
                                with the header name.

                                Input:
                                  GET /foo HTTP/1.1
                                  my-header: foo

                                Config:
                                  add:
                                  - name: "my-header"
                                    value: "bar,baz"

                                Output:
                                  GET /foo HTTP/1.1
                                  my-header: foo,bar,baz
                              items:
                                description: HTTPHeader represents an HTTP Header
                                  name and value as defined by RFC 7230.
                                properties:
                                  name:
                                    description: |-
                                      Name is the name of the HTTP Header to be matched. Name matching MUST be
                                      case-insensitive. (See https://tools.ietf.org/html/rfc7230#section-3.2).

                                      If multiple entries specify equivalent header names, the first entry with
                                      an equivalent name MUST be considered for a match. Subsequent entries
                                      with an equivalent header name MUST be ignored. Due to the
                                      case-insensitivity of header names, "foo" and "Foo" are considered
                                      equivalent.
                                    maxLength: 256
                                    minLength: 1
                                    pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                    type: string
                                  value:
                                    description: |-
                                      Value is the value of HTTP Header to be matched.
                                      <gateway:experimental:description>
                                      Must consist of printable US-ASCII characters, optionally separated
                                      by single tabs or spaces. See: https://tools.ietf.org/html/rfc7230#section-3.2
                                      </gateway:experimental:description>

                                      <gateway:experimental:validation:Pattern=`^[!-~]+([\t ]?[!-~]+)*$`>
                                    maxLength: 4096
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              maxItems: 16
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                            remove:
                              description: |-
                                Remove the given header(s) from the HTTP request before the action. The
                                value of Remove is a list of HTTP header names. Note that the header
                                names are case-insensitive (see
                                https://datatracker.ietf.org/doc/html/rfc2616#section-4.2).

                                Input:
                                  GET /foo HTTP/1.1
                                  my-header1: foo
                                  my-header2: bar
                                  my-header3: baz

                                Config:
                                  remove: ["my-header1", "my-header3"]

                                Output:
                                  GET /foo HTTP/1.1
                                  my-header2: bar
                              items:
                                type: string
                              maxItems: 16
                              type: array
                              x-kubernetes-list-type: set
                            set:
                              description: |-
                                Set overwrites the request with the given header (name, value)
                                before the action.

                                Input:
                                  GET /foo HTTP/1.1
                                  my-header: foo

                                Config:
                                  set:
                                  - name: "my-header"
                                    value: "bar"

                                Output:
                                  GET /foo HTTP/1.1
                                  my-header: bar
                              items:
                                description: HTTPHeader represents an HTTP Header
                                  name and value as defined by RFC 7230.
                                properties:
                                  name:
                                    description: |-
                                      Name is the name of the HTTP Header to be matched. Name matching MUST be
                                      case-insensitive. (See https://tools.ietf.org/html/rfc7230#section-3.2).

                                      If multiple entries specify equivalent header names, the first entry with
                                      an equivalent name MUST be considered for a match. Subsequent entries
                                      with an equivalent header name MUST be ignored. Due to the
                                      case-insensitivity of header names, "foo" and "Foo" are considered
                                      equivalent.
                                    maxLength: 256
                                    minLength: 1
                                    pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                    type: string
                                  value:
                                    description: |-
                                      Value is the value of HTTP Header to be matched.
                                      <gateway:experimental:description>
                                      Must consist of printable US-ASCII characters, optionally separated
                                      by single tabs or spaces. See: https://tools.ietf.org/html/rfc7230#section-3.2
                                      </gateway:experimental:description>

                                      <gateway:experimental:validation:Pattern=`^[!-~]+([\t ]?[!-~]+)*$`>
                                    maxLength: 4096
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                - value
                                type: object
                              maxItems: 16
                              type: array
                              x-kubernetes-list-map-keys:
                              - name
                              x-kubernetes-list-type: map
                          type: object
                        statusCode:
                          description: StatusCode is the original's by default.
                          format: int32
                          type: integer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    source:
                      description: Source narrows the rule to the proxy's own responses
                        or to backends'; All by default.
                      enum:
                      - All
                      - Local
                      - Backend
                      type: string
                  required:
                  - match
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              retry:
                description: Retry sends a failed request again.
                properties:
                  numAttemptsPerPriority:
                    description: NumAttemptsPerPriority concerns fallback backends,
                      which Weft does not have.
                    format: int32
                    type: integer
                  numRetries:
                    description: NumRetries is 2 by default.
                    format: int32
                    minimum: 0
                    type: integer
                  perRetry:
                    description: PerRetry paces the tries.
                    properties:
                      backOff:
                        description: BackOff is an exponential, fully jittered wait
                          between tries.
                        properties:
                          baseInterval:
                            description: BaseInterval is 25ms by default.
                            pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                            type: string
                          maxInterval:
                            description: MaxInterval is ten times the base by default.
                            pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      timeout:
                        description: Timeout bounds each try until its response starts.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  retryOn:
                    description: RetryOn says which failures are retried.
                    properties:
                      httpStatusCodes:
                        description: HTTPStatusCodes is read by the trigger retriable-status-codes.
                        items:
                          format: int32
                          type: integer
                        type: array
                      triggers:
                        description: Triggers names kinds of failure, such as 5xx,
                          reset or connect-failure.
                        items:
                          type: string
                        type: array
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              targetRef:
                description: TargetRef is the older, single form of TargetRefs.
                properties:
                  group:
                    description: Group is the group of the target resource.
                    maxLength: 253
                    pattern: ^$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: Kind is kind of the target resource.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: Name is the name of the target resource.
                    maxLength: 253
                    minLength: 1
                    type: string
                  sectionName:
                    description: |-
                      SectionName is the name of a section within the target resource. When
                      unspecified, this targetRef targets the entire resource. In the following
                      resources, SectionName is interpreted as the following:

                      * Gateway: Listener name
                      * HTTPRoute: HTTPRouteRule name
                      * Service: Port name

                      If a SectionName is specified, but does not exist on the targeted object,
                      the Policy must fail to attach, and the policy implementation should record
                      a `ResolvedRefs` or similar Condition in the Policy's status.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - group
                - kind
                - name
                type: object
              targetRefs:
                description: TargetRefs names Gateways, listeners, routes or route
                  rules.
                items:
                  description: |-
                    LocalPolicyTargetReferenceWithSectionName identifies an API object to apply a
                    direct policy to. This should be used as part of Policy resources that can
                    target single resources. For more information on how this policy attachment
                    mode works, and a sample Policy resource, refer to the policy attachment
                    documentation for Gateway API.

                    Note: This should only be used for direct policy attachment when references
                    to SectionName are actually needed. In all other cases,
                    LocalPolicyTargetReference should be used.
                  properties:
                    group:
                      description: Group is the group of the target resource.
                      maxLength: 253
                      pattern: ^$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    kind:
                      description: Kind is kind of the target resource.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                      type: string
                    name:
                      description: Name is the name of the target resource.
                      maxLength: 253
                      minLength: 1
                      type: string
                    sectionName:
                      description: |-
                        SectionName is the name of a section within the target resource. When
                        unspecified, this targetRef targets the entire resource. In the following
                        resources, SectionName is interpreted as the following:

                        * Gateway: Listener name
                        * HTTPRoute: HTTPRouteRule name
                        * Service: Port name

                        If a SectionName is specified, but does not exist on the targeted object,
                        the Policy must fail to attach, and the policy implementation should record
                        a `ResolvedRefs` or similar Condition in the Policy's status.
                      maxLength: 253
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  required:
                  - group
                  - kind
                  - name
                  type: object
                type: array
              targetSelectors:
                description: TargetSelectors picks Gateways or routes by label.
                items:
                  description: TargetSelector picks objects of one kind by label.
                  properties:
                    group:
                      type: string
                    kind:
                      type: string
                    matchExpressions:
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
                    matchLabels:
                      additionalProperties:
                        type: string
                      type: object
                  required:
                  - kind
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              tcpKeepalive:
                description: TCPKeepalive probes idle backend connections.
                properties:
                  idleTime:
                    description: IdleTime is the silence before the first probe; 7200s
                      by default.
                    pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    type: string
                  interval:
                    description: Interval separates probes; 75s by default.
                    pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    type: string
                  probes:
                    description: Probes is how many may go unanswered; 9 by default.
                    format: int32
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
              telemetry:
                description: Telemetry holds the routes' observability settings.
                properties:
                  tracing:
                    description: Tracing sends a span per sampled request to the proxy's
                      OTLP collector.
                    properties:
                      customTags:
                        additionalProperties:
                          description: CustomTag says where a span attribute's value
                            comes from.
                          properties:
                            environment:
                              description: NamedTag is the value of a variable or
                                header, or a default in its absence.
                              properties:
                                defaultValue:
                                  type: string
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            literal:
                              description: LiteralTag is a fixed value.
                              properties:
                                value:
                                  type: string
                              required:
                              - value
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            requestHeader:
                              description: NamedTag is the value of a variable or
                                header, or a default in its absence.
                              properties:
                                defaultValue:
                                  type: string
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type:
                              enum:
                              - Literal
                              - Environment
                              - RequestHeader
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        description: CustomTags become span attributes.
                        type: object
                      samplingFraction:
                        description: SamplingFraction applies to requests that carry
                          no sampling decision; all of them by default.
                        properties:
                          denominator:
                            default: 100
                            format: int32
                            minimum: 1
                            type: integer
                          numerator:
                            format: int32
                            minimum: 0
                            type: integer
                        required:
                        - numerator
                        type: object
                        x-kubernetes-validations:
                        - message: numerator must be less than or equal to denominator
                          rule: self.numerator <= self.denominator
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              timeout:
                description: Timeout bounds waits on backends.
                properties:
                  http:
                    description: HTTPTimeout bounds requests and the life of connections.
                      0s switches a bound off.
                    properties:
                      connectionIdleTimeout:
                        description: ConnectionIdleTimeout closes an unused connection;
                          1h by default.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      maxConnectionDuration:
                        description: MaxConnectionDuration retires a connection, letting
                          its requests finish.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      maxStreamDuration:
                        description: MaxStreamDuration bounds an exchange from the
                          start of its request.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                      requestTimeout:
                        description: RequestTimeout bounds the wait for the whole
                          response, retries included; 15s by default.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  tcp:
                    description: TCPTimeout bounds connecting.
                    properties:
                      connectTimeout:
                        description: ConnectTimeout covers the TCP and TLS handshakes;
                          10s by default.
                        pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              useClientProtocol:
                description: UseClientProtocol speaks to the backend in the client's
                  HTTP version.
                type: boolean
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: |-
              PolicyStatus defines the common attributes that all Policies should include within
              their status.
            properties:
              ancestors:
                description: |-
                  Ancestors is a list of ancestor resources (usually Gateways) that are
                  associated with the policy, and the status of the policy with respect to
                  each ancestor. When this policy attaches to a parent, the controller that
                  manages the parent and the ancestors MUST add an entry to this list when
                  the controller first sees the policy and SHOULD update the entry as
                  appropriate when the relevant ancestor is modified.

                  Note that choosing the relevant ancestor is left to the Policy designers;
                  an important part of Policy design is designing the right object level at
                  which to namespace this status.

                  Note also that implementations MUST ONLY populate ancestor status for
                  the Ancestor resources they are responsible for. Implementations MUST
                  use the ControllerName field to uniquely identify the entries in this list
                  that they are responsible for.

                  Note that to achieve this, the list of PolicyAncestorStatus structs
                  MUST be treated as a map with a composite key, made up of the AncestorRef
                  and ControllerName fields combined.

                  A maximum of 16 ancestors will be represented in this list. An empty list
                  means the Policy is not relevant for any ancestors.

                  If this slice is full, implementations MUST NOT add further entries.
                  Instead they MUST consider the policy unimplementable and signal that
                  on any related resources such as the ancestor that would be referenced
                  here. For example, if this list was full on BackendTLSPolicy, no
                  additional Gateways would be able to reference the Service targeted by
                  the BackendTLSPolicy.
                items:
                  description: |-
                    PolicyAncestorStatus describes the status of a route with respect to an
                    associated Ancestor.

                    Ancestors refer to objects that are either the Target of a policy or above it
                    in terms of object hierarchy. For example, if a policy targets a Service, the
                    Policy's Ancestors are, in order, the Service, the HTTPRoute, the Gateway, and
                    the GatewayClass. Almost always, in this hierarchy, the Gateway will be the most
                    useful object to place Policy status on, so we recommend that implementations
                    SHOULD use Gateway as the PolicyAncestorStatus object unless the designers
                    have a _very_ good reason otherwise.

                    In the context of policy attachment, the Ancestor is used to distinguish which
                    resource results in a distinct application of this policy. For example, if a policy
                    targets a Service, it may have a distinct result per attached Gateway.

                    Policies targeting the same resource may have different effects depending on the
                    ancestors of those resources. For example, different Gateways targeting the same
                    Service may have different capabilities, especially if they have different underlying
                    implementations.

                    For example, in BackendTLSPolicy, the Policy attaches to a Service that is
                    used as a backend in a HTTPRoute that is itself attached to a Gateway.
                    In this case, the relevant object for status is the Gateway, and that is the
                    ancestor object referred to in this status.

                    Note that a parent is also an ancestor, so for objects where the parent is the
                    relevant object for status, this struct SHOULD still be used.

                    This struct is intended to be used in a slice that's effectively a map,
                    with a composite key made up of the AncestorRef and the ControllerName.
                  properties:
                    ancestorRef:
                      description: |-
                        AncestorRef corresponds with a ParentRef in the spec that this
                        PolicyAncestorStatus struct describes the status of.
                      properties:
                        group:
                          default: gateway.networking.k8s.io
                          description: |-
                            Group is the group of the referent.
                            When unspecified, "gateway.networking.k8s.io" is inferred.
                            To set the core API group (such as for a "Service" kind referent),
                            Group must be explicitly set to "" (empty string).

                            Support: Core
                          maxLength: 253
                          pattern: ^$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        kind:
                          default: Gateway
                          description: |-
                            Kind is kind of the referent.

                            There are two kinds of parent resources with "Core" support:

                            * Gateway (Gateway conformance profile)
                            * Service (Mesh conformance profile, ClusterIP Services only)

                            Support for other resources is Implementation-Specific.
                          maxLength: 63
                          minLength: 1
                          pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                          type: string
                        name:
                          description: |-
                            Name is the name of the referent.

                            Support: Core
                          maxLength: 253
                          minLength: 1
                          type: string
                        namespace:
                          description: |-
                            Namespace is the namespace of the referent. When unspecified, this refers
                            to the local namespace of the Route.

                            Note that there are specific rules for ParentRefs which cross namespace
                            boundaries. Cross-namespace references are only valid if they are explicitly
                            allowed by something in the namespace they are referring to. For example:
                            Gateway has the AllowedRoutes field, and ReferenceGrant provides a
                            generic way to enable any other kind of cross-namespace reference.

                            <gateway:experimental:description>
                            ParentRefs from a Route to a Service in the same namespace are "producer"
                            routes, which apply default routing rules to inbound connections from
                            any namespace to the Service.

                            ParentRefs from a Route to a Service in a different namespace are
                            "consumer" routes, and these routing rules are only applied to outbound
                            connections originating from the same namespace as the Route, for which
                            the intended destination of the connections are a Service targeted as a
                            ParentRef of the Route.
                            </gateway:experimental:description>

                            Support: Core
                          maxLength: 63
                          minLength: 1
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        port:
                          description: |-
                            Port is the network port this Route targets. It can be interpreted
                            differently based on the type of parent resource.

                            When the parent resource is a Gateway, this targets all listeners
                            listening on the specified port that also support this kind of Route(and
                            select this Route). It's not recommended to set `Port` unless the
                            networking behaviors specified in a Route must apply to a specific port
                            as opposed to a listener(s) whose port(s) may be changed. When both Port
                            and SectionName are specified, the name and port of the selected listener
                            must match both specified values.

                            <gateway:experimental:description>
                            When the parent resource is a Service, this targets a specific port in the
                            Service spec. When both Port (experimental) and SectionName are specified,
                            the name and port of the selected port must match both specified values.
                            </gateway:experimental:description>

                            Implementations MAY choose to support other parent resources.
                            Implementations supporting other types of parent resources MUST clearly
                            document how/if Port is interpreted.

                            For the purpose of status, an attachment is considered successful as
                            long as the parent resource accepts it partially. For example, Gateway
                            listeners can restrict which Routes can attach to them by Route kind,
                            namespace, or hostname. If 1 of 2 Gateway listeners accept attachment
                            from the referencing Route, the Route MUST be considered successfully
                            attached. If no Gateway listeners accept attachment from this Route,
                            the Route MUST be considered detached from the Gateway.

                            Support: Extended
                          format: int32
                          maximum: 65535
                          minimum: 1
                          type: integer
                        sectionName:
                          description: |-
                            SectionName is the name of a section within the target resource. In the
                            following resources, SectionName is interpreted as the following:

                            * Gateway: Listener name. When both Port (experimental) and SectionName
                            are specified, the name and port of the selected listener must match
                            both specified values.
                            * Service: Port name. When both Port (experimental) and SectionName
                            are specified, the name and port of the selected listener must match
                            both specified values.

                            Implementations MAY choose to support attaching Routes to other resources.
                            If that is the case, they MUST clearly document how SectionName is
                            interpreted.

                            When unspecified (empty string), this will reference the entire resource.
                            For the purpose of status, an attachment is considered successful if at
                            least one section in the parent resource accepts it. For example, Gateway
                            listeners can restrict which Routes can attach to them by Route kind,
                            namespace, or hostname. If 1 of 2 Gateway listeners accept attachment from
                            the referencing Route, the Route MUST be considered successfully
                            attached. If no Gateway listeners accept attachment from this Route, the
                            Route MUST be considered detached from the Gateway.

                            Support: Core
                          maxLength: 253
                          minLength: 1
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - name
                      type: object
                    conditions:
                      description: |-
                        Conditions describes the status of the Policy with respect to the given Ancestor.

                        <gateway:util:excludeFromCRD>

                        Notes for implementors:

                        Conditions are a listType `map`, which means that they function like a
                        map with a key of the `type` field _in the k8s apiserver_.

                        This means that implementations must obey some rules when updating this
                        section.

                        * Implementations MUST perform a read-modify-write cycle on this field
                          before modifying it. That is, when modifying this field, implementations
                          must be confident they have fetched the most recent version of this field,
                          and ensure that changes they make are on that recent version.
                        * Implementations MUST NOT remove or reorder Conditions that they are not
                          directly responsible for. For example, if an implementation sees a Condition
                          with type `special.io/SomeField`, it MUST NOT remove, change or update that
                          Condition.
                        * Implementations MUST always _merge_ changes into Conditions of the same Type,
                          rather than creating more than one Condition of the same Type.
                        * Implementations MUST always update the `observedGeneration` field of the
                          Condition to the `metadata.generation` of the Gateway at the time of update creation.
                        * If the `observedGeneration` of a Condition is _greater than_ the value the
                          implementation knows about, then it MUST NOT perform the update on that Condition,
                          but must wait for a future reconciliation and status update. (The assumption is that
                          the implementation's copy of the object is stale and an update will be re-triggered
                          if relevant.)

                        </gateway:util:excludeFromCRD>
                      items:
                        description: Condition contains details for one aspect of
                          the current state of this API Resource.
                        properties:
                          lastTransitionTime:
                            description: |-
                              lastTransitionTime is the last time the condition transitioned from one status to another.
                              This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                            format: date-time
                            type: string
                          message:
                            description: |-
                              message is a human readable message indicating details about the transition.
                              This may be an empty string.
                            maxLength: 32768
                            type: string
                          observedGeneration:
                            description: |-
                              observedGeneration represents the .metadata.generation that the condition was set based upon.
                              For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                              with respect to the current state of the instance.
                            format: int64
                            minimum: 0
                            type: integer
                          reason:
                            description: |-
                              reason contains a programmatic identifier indicating the reason for the condition's last transition.
                              Producers of specific condition types may define expected values and meanings for this field,
                              and whether the values are considered a guaranteed API.
                              The value should be a CamelCase string.
                              This field may not be empty.
                            maxLength: 1024
                            minLength: 1
                            pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                            type: string
                          status:
                            description: status of the condition, one of True, False,
                              Unknown.
                            enum:
                            - "True"
                            - "False"
                            - Unknown
                            type: string
                          type:
                            description: type of condition in CamelCase or in foo.example.com/CamelCase.
                            maxLength: 316
                            pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                            type: string
                        required:
                        - lastTransitionTime
                        - message
                        - reason
                        - status
                        - type
                        type: object
                      maxItems: 8
                      minItems: 1
                      type: array
                      x-kubernetes-list-map-keys:
                      - type
                      x-kubernetes-list-type: map
                    controllerName:
                      description: |-
                        ControllerName is a domain/path string that indicates the name of the
                        controller that wrote this status. This corresponds with the
                        controllerName field on GatewayClass.

                        Example: "example.net/gateway-controller".

                        The format of this field is DOMAIN "/" PATH, where DOMAIN and PATH are
                        valid Kubernetes names
                        (https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names).

                        Controllers MUST populate this field when writing status. Controllers should ensure that
                        entries to status populated with their ControllerName are cleaned up when they are no
                        longer necessary.
                      maxLength: 253
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\/[A-Za-z0-9\/\-._~%!$&'()*+,;=:]+$
                      type: string
                  required:
                  - ancestorRef
                  - conditions
                  - controllerName
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-type: atomic
            required:
            - ancestors
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
