---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  labels:
    gateway.networking.k8s.io/policy: inherited
  name: ratelimitpolicies.kuadrant.io
spec:
  group: kuadrant.io
  names:
    kind: RateLimitPolicy
    listKind: RateLimitPolicyList
    plural: ratelimitpolicies
    singular: ratelimitpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Enforced")].status
      name: Enforced
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: RateLimitPolicy limits requests to a Gateway or a route, counting
          across all nodes.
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
            description: RateLimitPolicySpec has a target and one of limits, defaults
              and overrides.
            properties:
              defaults:
                description: Defaults yield to a more specific policy.
                properties:
                  limits:
                    additionalProperties:
                      description: Limit applies all its rates to the requests that
                        meet all its conditions.
                      properties:
                        counters:
                          description: 'Counters split the count: each combination
                            of their values has its own.'
                          items:
                            description: Counter is an object with a CEL expression
                              (v1), or a bare attribute name (v1beta2).
                            properties:
                              expression:
                                type: string
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        rates:
                          items:
                            description: Rate is a number of requests per window (v1),
                              or per duration and unit (v1beta2).
                            properties:
                              duration:
                                format: int64
                                type: integer
                              limit:
                                format: int64
                                type: integer
                              unit:
                                enum:
                                - second
                                - minute
                                - hour
                                - day
                                type: string
                              window:
                                description: |-
                                  Duration is a string value representing a duration in time. The format is as specified
                                  in GEP-2257, a strict subset of the syntax parsed by Golang time.ParseDuration.
                                pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                                type: string
                            required:
                            - limit
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        routeSelectors:
                          description: RouteSelectors narrows the limit to some of
                            the route's rules (v1beta2).
                          items:
                            description: RouteSelector picks the rules that state
                              every field of one of its matches.
                            properties:
                              hostnames:
                                description: Hostnames narrows the limit to some of
                                  the route's hostnames.
                                items:
                                  description: |-
                                    Hostname is the fully qualified domain name of a network host. This matches
                                    the RFC 1123 definition of a hostname with 2 notable exceptions:

                                     1. IPs are not allowed.
                                     2. A hostname may be prefixed with a wildcard label (`*.`). The wildcard
                                        label must appear by itself as the first label.

                                    Hostname can be "precise" which is a domain name without the terminating
                                    dot of a network host (e.g. "foo.example.com") or "wildcard", which is a
                                    domain name prefixed with a single wildcard label (e.g. `*.example.com`).

                                    Note that as per RFC1035 and RFC1123, a *label* must consist of lower case
                                    alphanumeric characters or '-', and must start and end with an alphanumeric
                                    character. No other punctuation is allowed.
                                  maxLength: 253
                                  minLength: 1
                                  pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                                type: array
                              matches:
                                items:
                                  description: 'RouteMatch is an HTTPRoute match with
                                    no defaults: what is left out selects any rule.'
                                  properties:
                                    headers:
                                      items:
                                        description: |-
                                          HTTPHeaderMatch describes how to select a HTTP route by matching HTTP request
                                          headers.
                                        properties:
                                          name:
                                            description: |-
                                              Name is the name of the HTTP Header to be matched. Name matching MUST be
                                              case-insensitive. (See https://tools.ietf.org/html/rfc7230#section-3.2).

                                              If multiple entries specify equivalent header names, only the first
                                              entry with an equivalent name MUST be considered for a match. Subsequent
                                              entries with an equivalent header name MUST be ignored. Due to the
                                              case-insensitivity of header names, "foo" and "Foo" are considered
                                              equivalent.

                                              When a header is repeated in an HTTP request, it is
                                              implementation-specific behavior as to how this is represented.
                                              Generally, proxies should follow the guidance from the RFC:
                                              https://www.rfc-editor.org/rfc/rfc7230.html#section-3.2.2 regarding
                                              processing a repeated header, with special handling for "Set-Cookie".
                                            maxLength: 256
                                            minLength: 1
                                            pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                            type: string
                                          type:
                                            default: Exact
                                            description: |-
                                              Type specifies how to match against the value of the header.

                                              Support: Core (Exact)

                                              Support: Implementation-specific (RegularExpression)

                                              Since RegularExpression HeaderMatchType has implementation-specific
                                              conformance, implementations can support POSIX, PCRE or any other dialects
                                              of regular expressions. Please read the implementation's documentation to
                                              determine the supported dialect.
                                            enum:
                                            - Exact
                                            - RegularExpression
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
                                      type: array
                                    method:
                                      description: |-
                                        HTTPMethod describes how to select a HTTP route by matching the HTTP
                                        method as defined by
                                        [RFC 7231](https://datatracker.ietf.org/doc/html/rfc7231#section-4) and
                                        [RFC 5789](https://datatracker.ietf.org/doc/html/rfc5789#section-2).
                                        The value is expected in upper case.

                                        Note that values may be added to this enum, implementations
                                        must ensure that unknown values will not cause a crash.

                                        Unknown values here must result in the implementation setting the
                                        Accepted Condition for the Route to `status: False`, with a
                                        Reason of `UnsupportedValue`.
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
                                    path:
                                      description: PathMatch is the path of a RouteMatch.
                                      properties:
                                        type:
                                          description: Type is PathPrefix by default.
                                          enum:
                                          - Exact
                                          - PathPrefix
                                          - RegularExpression
                                          type: string
                                        value:
                                          description: Value is / by default.
                                          type: string
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    queryParams:
                                      items:
                                        description: |-
                                          HTTPQueryParamMatch describes how to select a HTTP route by matching HTTP
                                          query parameters.
                                        properties:
                                          name:
                                            description: |-
                                              Name is the name of the HTTP query param to be matched. This must be an
                                              exact string match. (See
                                              https://tools.ietf.org/html/rfc7230#section-2.7.3).

                                              If multiple entries specify equivalent query param names, only the first
                                              entry with an equivalent name MUST be considered for a match. Subsequent
                                              entries with an equivalent query param name MUST be ignored.

                                              If a query param is repeated in an HTTP request, the behavior is
                                              purposely left undefined, since different data planes have different
                                              capabilities. However, it is *recommended* that implementations should
                                              match against the first value of the param if the data plane supports it,
                                              as this behavior is expected in other load balancing contexts outside of
                                              the Gateway API.

                                              Users SHOULD NOT route traffic based on repeated query params to guard
                                              themselves against potential differences in the implementations.
                                            maxLength: 256
                                            minLength: 1
                                            pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                            type: string
                                          type:
                                            default: Exact
                                            description: |-
                                              Type specifies how to match against the value of the query parameter.

                                              Support: Extended (Exact)

                                              Support: Implementation-specific (RegularExpression)

                                              Since RegularExpression QueryParamMatchType has Implementation-specific
                                              conformance, implementations can support POSIX, PCRE or any other
                                              dialects of regular expressions. Please read the implementation's
                                              documentation to determine the supported dialect.
                                            enum:
                                            - Exact
                                            - RegularExpression
                                            type: string
                                          value:
                                            description: Value is the value of HTTP
                                              query param to be matched.
                                            maxLength: 1024
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                maxItems: 8
                                type: array
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 15
                          type: array
                        when:
                          items:
                            description: Condition is a CEL predicate (v1), or a selector,
                              operator and value (v1beta2).
                            properties:
                              operator:
                                enum:
                                - eq
                                - neq
                                - startswith
                                - endswith
                                - incl
                                - excl
                                - matches
                                type: string
                              predicate:
                                type: string
                              selector:
                                type: string
                              value:
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: object
                  strategy:
                    description: Strategy is atomic, the default, where one policy
                      wins whole, or merge, where limits compete by name.
                    enum:
                    - atomic
                    - merge
                    type: string
                  when:
                    description: When holds conditions for all the limits.
                    items:
                      description: Condition is a CEL predicate (v1), or a selector,
                        operator and value (v1beta2).
                      properties:
                        operator:
                          enum:
                          - eq
                          - neq
                          - startswith
                          - endswith
                          - incl
                          - excl
                          - matches
                          type: string
                        predicate:
                          type: string
                        selector:
                          type: string
                        value:
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              limits:
                additionalProperties:
                  description: Limit applies all its rates to the requests that meet
                    all its conditions.
                  properties:
                    counters:
                      description: 'Counters split the count: each combination of
                        their values has its own.'
                      items:
                        description: Counter is an object with a CEL expression (v1),
                          or a bare attribute name (v1beta2).
                        properties:
                          expression:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    rates:
                      items:
                        description: Rate is a number of requests per window (v1),
                          or per duration and unit (v1beta2).
                        properties:
                          duration:
                            format: int64
                            type: integer
                          limit:
                            format: int64
                            type: integer
                          unit:
                            enum:
                            - second
                            - minute
                            - hour
                            - day
                            type: string
                          window:
                            description: |-
                              Duration is a string value representing a duration in time. The format is as specified
                              in GEP-2257, a strict subset of the syntax parsed by Golang time.ParseDuration.
                            pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                            type: string
                        required:
                        - limit
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    routeSelectors:
                      description: RouteSelectors narrows the limit to some of the
                        route's rules (v1beta2).
                      items:
                        description: RouteSelector picks the rules that state every
                          field of one of its matches.
                        properties:
                          hostnames:
                            description: Hostnames narrows the limit to some of the
                              route's hostnames.
                            items:
                              description: |-
                                Hostname is the fully qualified domain name of a network host. This matches
                                the RFC 1123 definition of a hostname with 2 notable exceptions:

                                 1. IPs are not allowed.
                                 2. A hostname may be prefixed with a wildcard label (`*.`). The wildcard
                                    label must appear by itself as the first label.

                                Hostname can be "precise" which is a domain name without the terminating
                                dot of a network host (e.g. "foo.example.com") or "wildcard", which is a
                                domain name prefixed with a single wildcard label (e.g. `*.example.com`).

                                Note that as per RFC1035 and RFC1123, a *label* must consist of lower case
                                alphanumeric characters or '-', and must start and end with an alphanumeric
                                character. No other punctuation is allowed.
                              maxLength: 253
                              minLength: 1
                              pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            type: array
                          matches:
                            items:
                              description: 'RouteMatch is an HTTPRoute match with
                                no defaults: what is left out selects any rule.'
                              properties:
                                headers:
                                  items:
                                    description: |-
                                      HTTPHeaderMatch describes how to select a HTTP route by matching HTTP request
                                      headers.
                                    properties:
                                      name:
                                        description: |-
                                          Name is the name of the HTTP Header to be matched. Name matching MUST be
                                          case-insensitive. (See https://tools.ietf.org/html/rfc7230#section-3.2).

                                          If multiple entries specify equivalent header names, only the first
                                          entry with an equivalent name MUST be considered for a match. Subsequent
                                          entries with an equivalent header name MUST be ignored. Due to the
                                          case-insensitivity of header names, "foo" and "Foo" are considered
                                          equivalent.

                                          When a header is repeated in an HTTP request, it is
                                          implementation-specific behavior as to how this is represented.
                                          Generally, proxies should follow the guidance from the RFC:
                                          https://www.rfc-editor.org/rfc/rfc7230.html#section-3.2.2 regarding
                                          processing a repeated header, with special handling for "Set-Cookie".
                                        maxLength: 256
                                        minLength: 1
                                        pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                        type: string
                                      type:
                                        default: Exact
                                        description: |-
                                          Type specifies how to match against the value of the header.

                                          Support: Core (Exact)

                                          Support: Implementation-specific (RegularExpression)

                                          Since RegularExpression HeaderMatchType has implementation-specific
                                          conformance, implementations can support POSIX, PCRE or any other dialects
                                          of regular expressions. Please read the implementation's documentation to
                                          determine the supported dialect.
                                        enum:
                                        - Exact
                                        - RegularExpression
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
                                  type: array
                                method:
                                  description: |-
                                    HTTPMethod describes how to select a HTTP route by matching the HTTP
                                    method as defined by
                                    [RFC 7231](https://datatracker.ietf.org/doc/html/rfc7231#section-4) and
                                    [RFC 5789](https://datatracker.ietf.org/doc/html/rfc5789#section-2).
                                    The value is expected in upper case.

                                    Note that values may be added to this enum, implementations
                                    must ensure that unknown values will not cause a crash.

                                    Unknown values here must result in the implementation setting the
                                    Accepted Condition for the Route to `status: False`, with a
                                    Reason of `UnsupportedValue`.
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
                                path:
                                  description: PathMatch is the path of a RouteMatch.
                                  properties:
                                    type:
                                      description: Type is PathPrefix by default.
                                      enum:
                                      - Exact
                                      - PathPrefix
                                      - RegularExpression
                                      type: string
                                    value:
                                      description: Value is / by default.
                                      type: string
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                queryParams:
                                  items:
                                    description: |-
                                      HTTPQueryParamMatch describes how to select a HTTP route by matching HTTP
                                      query parameters.
                                    properties:
                                      name:
                                        description: |-
                                          Name is the name of the HTTP query param to be matched. This must be an
                                          exact string match. (See
                                          https://tools.ietf.org/html/rfc7230#section-2.7.3).

                                          If multiple entries specify equivalent query param names, only the first
                                          entry with an equivalent name MUST be considered for a match. Subsequent
                                          entries with an equivalent query param name MUST be ignored.

                                          If a query param is repeated in an HTTP request, the behavior is
                                          purposely left undefined, since different data planes have different
                                          capabilities. However, it is *recommended* that implementations should
                                          match against the first value of the param if the data plane supports it,
                                          as this behavior is expected in other load balancing contexts outside of
                                          the Gateway API.

                                          Users SHOULD NOT route traffic based on repeated query params to guard
                                          themselves against potential differences in the implementations.
                                        maxLength: 256
                                        minLength: 1
                                        pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                        type: string
                                      type:
                                        default: Exact
                                        description: |-
                                          Type specifies how to match against the value of the query parameter.

                                          Support: Extended (Exact)

                                          Support: Implementation-specific (RegularExpression)

                                          Since RegularExpression QueryParamMatchType has Implementation-specific
                                          conformance, implementations can support POSIX, PCRE or any other
                                          dialects of regular expressions. Please read the implementation's
                                          documentation to determine the supported dialect.
                                        enum:
                                        - Exact
                                        - RegularExpression
                                        type: string
                                      value:
                                        description: Value is the value of HTTP query
                                          param to be matched.
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            maxItems: 8
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 15
                      type: array
                    when:
                      items:
                        description: Condition is a CEL predicate (v1), or a selector,
                          operator and value (v1beta2).
                        properties:
                          operator:
                            enum:
                            - eq
                            - neq
                            - startswith
                            - endswith
                            - incl
                            - excl
                            - matches
                            type: string
                          predicate:
                            type: string
                          selector:
                            type: string
                          value:
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: object
              overrides:
                description: Overrides prevail over a more specific policy.
                properties:
                  limits:
                    additionalProperties:
                      description: Limit applies all its rates to the requests that
                        meet all its conditions.
                      properties:
                        counters:
                          description: 'Counters split the count: each combination
                            of their values has its own.'
                          items:
                            description: Counter is an object with a CEL expression
                              (v1), or a bare attribute name (v1beta2).
                            properties:
                              expression:
                                type: string
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        rates:
                          items:
                            description: Rate is a number of requests per window (v1),
                              or per duration and unit (v1beta2).
                            properties:
                              duration:
                                format: int64
                                type: integer
                              limit:
                                format: int64
                                type: integer
                              unit:
                                enum:
                                - second
                                - minute
                                - hour
                                - day
                                type: string
                              window:
                                description: |-
                                  Duration is a string value representing a duration in time. The format is as specified
                                  in GEP-2257, a strict subset of the syntax parsed by Golang time.ParseDuration.
                                pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                                type: string
                            required:
                            - limit
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        routeSelectors:
                          description: RouteSelectors narrows the limit to some of
                            the route's rules (v1beta2).
                          items:
                            description: RouteSelector picks the rules that state
                              every field of one of its matches.
                            properties:
                              hostnames:
                                description: Hostnames narrows the limit to some of
                                  the route's hostnames.
                                items:
                                  description: |-
                                    Hostname is the fully qualified domain name of a network host. This matches
                                    the RFC 1123 definition of a hostname with 2 notable exceptions:

                                     1. IPs are not allowed.
                                     2. A hostname may be prefixed with a wildcard label (`*.`). The wildcard
                                        label must appear by itself as the first label.

                                    Hostname can be "precise" which is a domain name without the terminating
                                    dot of a network host (e.g. "foo.example.com") or "wildcard", which is a
                                    domain name prefixed with a single wildcard label (e.g. `*.example.com`).

                                    Note that as per RFC1035 and RFC1123, a *label* must consist of lower case
                                    alphanumeric characters or '-', and must start and end with an alphanumeric
                                    character. No other punctuation is allowed.
                                  maxLength: 253
                                  minLength: 1
                                  pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                                type: array
                              matches:
                                items:
                                  description: 'RouteMatch is an HTTPRoute match with
                                    no defaults: what is left out selects any rule.'
                                  properties:
                                    headers:
                                      items:
                                        description: |-
                                          HTTPHeaderMatch describes how to select a HTTP route by matching HTTP request
                                          headers.
                                        properties:
                                          name:
                                            description: |-
                                              Name is the name of the HTTP Header to be matched. Name matching MUST be
                                              case-insensitive. (See https://tools.ietf.org/html/rfc7230#section-3.2).

                                              If multiple entries specify equivalent header names, only the first
                                              entry with an equivalent name MUST be considered for a match. Subsequent
                                              entries with an equivalent header name MUST be ignored. Due to the
                                              case-insensitivity of header names, "foo" and "Foo" are considered
                                              equivalent.

                                              When a header is repeated in an HTTP request, it is
                                              implementation-specific behavior as to how this is represented.
                                              Generally, proxies should follow the guidance from the RFC:
                                              https://www.rfc-editor.org/rfc/rfc7230.html#section-3.2.2 regarding
                                              processing a repeated header, with special handling for "Set-Cookie".
                                            maxLength: 256
                                            minLength: 1
                                            pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                            type: string
                                          type:
                                            default: Exact
                                            description: |-
                                              Type specifies how to match against the value of the header.

                                              Support: Core (Exact)

                                              Support: Implementation-specific (RegularExpression)

                                              Since RegularExpression HeaderMatchType has implementation-specific
                                              conformance, implementations can support POSIX, PCRE or any other dialects
                                              of regular expressions. Please read the implementation's documentation to
                                              determine the supported dialect.
                                            enum:
                                            - Exact
                                            - RegularExpression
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
                                      type: array
                                    method:
                                      description: |-
                                        HTTPMethod describes how to select a HTTP route by matching the HTTP
                                        method as defined by
                                        [RFC 7231](https://datatracker.ietf.org/doc/html/rfc7231#section-4) and
                                        [RFC 5789](https://datatracker.ietf.org/doc/html/rfc5789#section-2).
                                        The value is expected in upper case.

                                        Note that values may be added to this enum, implementations
                                        must ensure that unknown values will not cause a crash.

                                        Unknown values here must result in the implementation setting the
                                        Accepted Condition for the Route to `status: False`, with a
                                        Reason of `UnsupportedValue`.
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
                                    path:
                                      description: PathMatch is the path of a RouteMatch.
                                      properties:
                                        type:
                                          description: Type is PathPrefix by default.
                                          enum:
                                          - Exact
                                          - PathPrefix
                                          - RegularExpression
                                          type: string
                                        value:
                                          description: Value is / by default.
                                          type: string
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    queryParams:
                                      items:
                                        description: |-
                                          HTTPQueryParamMatch describes how to select a HTTP route by matching HTTP
                                          query parameters.
                                        properties:
                                          name:
                                            description: |-
                                              Name is the name of the HTTP query param to be matched. This must be an
                                              exact string match. (See
                                              https://tools.ietf.org/html/rfc7230#section-2.7.3).

                                              If multiple entries specify equivalent query param names, only the first
                                              entry with an equivalent name MUST be considered for a match. Subsequent
                                              entries with an equivalent query param name MUST be ignored.

                                              If a query param is repeated in an HTTP request, the behavior is
                                              purposely left undefined, since different data planes have different
                                              capabilities. However, it is *recommended* that implementations should
                                              match against the first value of the param if the data plane supports it,
                                              as this behavior is expected in other load balancing contexts outside of
                                              the Gateway API.

                                              Users SHOULD NOT route traffic based on repeated query params to guard
                                              themselves against potential differences in the implementations.
                                            maxLength: 256
                                            minLength: 1
                                            pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                            type: string
                                          type:
                                            default: Exact
                                            description: |-
                                              Type specifies how to match against the value of the query parameter.

                                              Support: Extended (Exact)

                                              Support: Implementation-specific (RegularExpression)

                                              Since RegularExpression QueryParamMatchType has Implementation-specific
                                              conformance, implementations can support POSIX, PCRE or any other
                                              dialects of regular expressions. Please read the implementation's
                                              documentation to determine the supported dialect.
                                            enum:
                                            - Exact
                                            - RegularExpression
                                            type: string
                                          value:
                                            description: Value is the value of HTTP
                                              query param to be matched.
                                            maxLength: 1024
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                maxItems: 8
                                type: array
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 15
                          type: array
                        when:
                          items:
                            description: Condition is a CEL predicate (v1), or a selector,
                              operator and value (v1beta2).
                            properties:
                              operator:
                                enum:
                                - eq
                                - neq
                                - startswith
                                - endswith
                                - incl
                                - excl
                                - matches
                                type: string
                              predicate:
                                type: string
                              selector:
                                type: string
                              value:
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: object
                  strategy:
                    description: Strategy is atomic, the default, where one policy
                      wins whole, or merge, where limits compete by name.
                    enum:
                    - atomic
                    - merge
                    type: string
                  when:
                    description: When holds conditions for all the limits.
                    items:
                      description: Condition is a CEL predicate (v1), or a selector,
                        operator and value (v1beta2).
                      properties:
                        operator:
                          enum:
                          - eq
                          - neq
                          - startswith
                          - endswith
                          - incl
                          - excl
                          - matches
                          type: string
                        predicate:
                          type: string
                        selector:
                          type: string
                        value:
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              targetRef:
                description: TargetRef names a Gateway, an HTTPRoute or a GRPCRoute,
                  or a section of one.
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
                  namespace:
                    description: Namespace, if given, must be the policy's own.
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
              when:
                description: When holds conditions for all the limits.
                items:
                  description: Condition is a CEL predicate (v1), or a selector, operator
                    and value (v1beta2).
                  properties:
                    operator:
                      enum:
                      - eq
                      - neq
                      - startswith
                      - endswith
                      - incl
                      - excl
                      - matches
                      type: string
                    predicate:
                      type: string
                    selector:
                      type: string
                    value:
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            required:
            - targetRef
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: RateLimitPolicyStatus holds the conditions Accepted, Enforced,
              Available and Warning.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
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
                      description: status of the condition, one of True, False, Unknown.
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
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Enforced")].status
      name: Enforced
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: RateLimitPolicy limits requests to a Gateway or a route, counting
          across all nodes.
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
            description: RateLimitPolicySpec has a target and one of limits, defaults
              and overrides.
            properties:
              defaults:
                description: Defaults yield to a more specific policy.
                properties:
                  limits:
                    additionalProperties:
                      description: Limit applies all its rates to the requests that
                        meet all its conditions.
                      properties:
                        counters:
                          description: 'Counters split the count: each combination
                            of their values has its own.'
                          items:
                            description: Counter is an object with a CEL expression
                              (v1), or a bare attribute name (v1beta2).
                            properties:
                              expression:
                                type: string
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        rates:
                          items:
                            description: Rate is a number of requests per window (v1),
                              or per duration and unit (v1beta2).
                            properties:
                              duration:
                                format: int64
                                type: integer
                              limit:
                                format: int64
                                type: integer
                              unit:
                                enum:
                                - second
                                - minute
                                - hour
                                - day
                                type: string
                              window:
                                description: |-
                                  Duration is a string value representing a duration in time. The format is as specified
                                  in GEP-2257, a strict subset of the syntax parsed by Golang time.ParseDuration.
                                pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                                type: string
                            required:
                            - limit
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        routeSelectors:
                          description: RouteSelectors narrows the limit to some of
                            the route's rules (v1beta2).
                          items:
                            description: RouteSelector picks the rules that state
                              every field of one of its matches.
                            properties:
                              hostnames:
                                description: Hostnames narrows the limit to some of
                                  the route's hostnames.
                                items:
                                  description: |-
                                    Hostname is the fully qualified domain name of a network host. This matches
                                    the RFC 1123 definition of a hostname with 2 notable exceptions:

                                     1. IPs are not allowed.
                                     2. A hostname may be prefixed with a wildcard label (`*.`). The wildcard
                                        label must appear by itself as the first label.

                                    Hostname can be "precise" which is a domain name without the terminating
                                    dot of a network host (e.g. "foo.example.com") or "wildcard", which is a
                                    domain name prefixed with a single wildcard label (e.g. `*.example.com`).

                                    Note that as per RFC1035 and RFC1123, a *label* must consist of lower case
                                    alphanumeric characters or '-', and must start and end with an alphanumeric
                                    character. No other punctuation is allowed.
                                  maxLength: 253
                                  minLength: 1
                                  pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                                type: array
                              matches:
                                items:
                                  description: 'RouteMatch is an HTTPRoute match with
                                    no defaults: what is left out selects any rule.'
                                  properties:
                                    headers:
                                      items:
                                        description: |-
                                          HTTPHeaderMatch describes how to select a HTTP route by matching HTTP request
                                          headers.
                                        properties:
                                          name:
                                            description: |-
                                              Name is the name of the HTTP Header to be matched. Name matching MUST be
                                              case-insensitive. (See https://tools.ietf.org/html/rfc7230#section-3.2).

                                              If multiple entries specify equivalent header names, only the first
                                              entry with an equivalent name MUST be considered for a match. Subsequent
                                              entries with an equivalent header name MUST be ignored. Due to the
                                              case-insensitivity of header names, "foo" and "Foo" are considered
                                              equivalent.

                                              When a header is repeated in an HTTP request, it is
                                              implementation-specific behavior as to how this is represented.
                                              Generally, proxies should follow the guidance from the RFC:
                                              https://www.rfc-editor.org/rfc/rfc7230.html#section-3.2.2 regarding
                                              processing a repeated header, with special handling for "Set-Cookie".
                                            maxLength: 256
                                            minLength: 1
                                            pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                            type: string
                                          type:
                                            default: Exact
                                            description: |-
                                              Type specifies how to match against the value of the header.

                                              Support: Core (Exact)

                                              Support: Implementation-specific (RegularExpression)

                                              Since RegularExpression HeaderMatchType has implementation-specific
                                              conformance, implementations can support POSIX, PCRE or any other dialects
                                              of regular expressions. Please read the implementation's documentation to
                                              determine the supported dialect.
                                            enum:
                                            - Exact
                                            - RegularExpression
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
                                      type: array
                                    method:
                                      description: |-
                                        HTTPMethod describes how to select a HTTP route by matching the HTTP
                                        method as defined by
                                        [RFC 7231](https://datatracker.ietf.org/doc/html/rfc7231#section-4) and
                                        [RFC 5789](https://datatracker.ietf.org/doc/html/rfc5789#section-2).
                                        The value is expected in upper case.

                                        Note that values may be added to this enum, implementations
                                        must ensure that unknown values will not cause a crash.

                                        Unknown values here must result in the implementation setting the
                                        Accepted Condition for the Route to `status: False`, with a
                                        Reason of `UnsupportedValue`.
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
                                    path:
                                      description: PathMatch is the path of a RouteMatch.
                                      properties:
                                        type:
                                          description: Type is PathPrefix by default.
                                          enum:
                                          - Exact
                                          - PathPrefix
                                          - RegularExpression
                                          type: string
                                        value:
                                          description: Value is / by default.
                                          type: string
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    queryParams:
                                      items:
                                        description: |-
                                          HTTPQueryParamMatch describes how to select a HTTP route by matching HTTP
                                          query parameters.
                                        properties:
                                          name:
                                            description: |-
                                              Name is the name of the HTTP query param to be matched. This must be an
                                              exact string match. (See
                                              https://tools.ietf.org/html/rfc7230#section-2.7.3).

                                              If multiple entries specify equivalent query param names, only the first
                                              entry with an equivalent name MUST be considered for a match. Subsequent
                                              entries with an equivalent query param name MUST be ignored.

                                              If a query param is repeated in an HTTP request, the behavior is
                                              purposely left undefined, since different data planes have different
                                              capabilities. However, it is *recommended* that implementations should
                                              match against the first value of the param if the data plane supports it,
                                              as this behavior is expected in other load balancing contexts outside of
                                              the Gateway API.

                                              Users SHOULD NOT route traffic based on repeated query params to guard
                                              themselves against potential differences in the implementations.
                                            maxLength: 256
                                            minLength: 1
                                            pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                            type: string
                                          type:
                                            default: Exact
                                            description: |-
                                              Type specifies how to match against the value of the query parameter.

                                              Support: Extended (Exact)

                                              Support: Implementation-specific (RegularExpression)

                                              Since RegularExpression QueryParamMatchType has Implementation-specific
                                              conformance, implementations can support POSIX, PCRE or any other
                                              dialects of regular expressions. Please read the implementation's
                                              documentation to determine the supported dialect.
                                            enum:
                                            - Exact
                                            - RegularExpression
                                            type: string
                                          value:
                                            description: Value is the value of HTTP
                                              query param to be matched.
                                            maxLength: 1024
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                maxItems: 8
                                type: array
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 15
                          type: array
                        when:
                          items:
                            description: Condition is a CEL predicate (v1), or a selector,
                              operator and value (v1beta2).
                            properties:
                              operator:
                                enum:
                                - eq
                                - neq
                                - startswith
                                - endswith
                                - incl
                                - excl
                                - matches
                                type: string
                              predicate:
                                type: string
                              selector:
                                type: string
                              value:
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: object
                  strategy:
                    description: Strategy is atomic, the default, where one policy
                      wins whole, or merge, where limits compete by name.
                    enum:
                    - atomic
                    - merge
                    type: string
                  when:
                    description: When holds conditions for all the limits.
                    items:
                      description: Condition is a CEL predicate (v1), or a selector,
                        operator and value (v1beta2).
                      properties:
                        operator:
                          enum:
                          - eq
                          - neq
                          - startswith
                          - endswith
                          - incl
                          - excl
                          - matches
                          type: string
                        predicate:
                          type: string
                        selector:
                          type: string
                        value:
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              limits:
                additionalProperties:
                  description: Limit applies all its rates to the requests that meet
                    all its conditions.
                  properties:
                    counters:
                      description: 'Counters split the count: each combination of
                        their values has its own.'
                      items:
                        description: Counter is an object with a CEL expression (v1),
                          or a bare attribute name (v1beta2).
                        properties:
                          expression:
                            type: string
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    rates:
                      items:
                        description: Rate is a number of requests per window (v1),
                          or per duration and unit (v1beta2).
                        properties:
                          duration:
                            format: int64
                            type: integer
                          limit:
                            format: int64
                            type: integer
                          unit:
                            enum:
                            - second
                            - minute
                            - hour
                            - day
                            type: string
                          window:
                            description: |-
                              Duration is a string value representing a duration in time. The format is as specified
                              in GEP-2257, a strict subset of the syntax parsed by Golang time.ParseDuration.
                            pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                            type: string
                        required:
                        - limit
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    routeSelectors:
                      description: RouteSelectors narrows the limit to some of the
                        route's rules (v1beta2).
                      items:
                        description: RouteSelector picks the rules that state every
                          field of one of its matches.
                        properties:
                          hostnames:
                            description: Hostnames narrows the limit to some of the
                              route's hostnames.
                            items:
                              description: |-
                                Hostname is the fully qualified domain name of a network host. This matches
                                the RFC 1123 definition of a hostname with 2 notable exceptions:

                                 1. IPs are not allowed.
                                 2. A hostname may be prefixed with a wildcard label (`*.`). The wildcard
                                    label must appear by itself as the first label.

                                Hostname can be "precise" which is a domain name without the terminating
                                dot of a network host (e.g. "foo.example.com") or "wildcard", which is a
                                domain name prefixed with a single wildcard label (e.g. `*.example.com`).

                                Note that as per RFC1035 and RFC1123, a *label* must consist of lower case
                                alphanumeric characters or '-', and must start and end with an alphanumeric
                                character. No other punctuation is allowed.
                              maxLength: 253
                              minLength: 1
                              pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            type: array
                          matches:
                            items:
                              description: 'RouteMatch is an HTTPRoute match with
                                no defaults: what is left out selects any rule.'
                              properties:
                                headers:
                                  items:
                                    description: |-
                                      HTTPHeaderMatch describes how to select a HTTP route by matching HTTP request
                                      headers.
                                    properties:
                                      name:
                                        description: |-
                                          Name is the name of the HTTP Header to be matched. Name matching MUST be
                                          case-insensitive. (See https://tools.ietf.org/html/rfc7230#section-3.2).

                                          If multiple entries specify equivalent header names, only the first
                                          entry with an equivalent name MUST be considered for a match. Subsequent
                                          entries with an equivalent header name MUST be ignored. Due to the
                                          case-insensitivity of header names, "foo" and "Foo" are considered
                                          equivalent.

                                          When a header is repeated in an HTTP request, it is
                                          implementation-specific behavior as to how this is represented.
                                          Generally, proxies should follow the guidance from the RFC:
                                          https://www.rfc-editor.org/rfc/rfc7230.html#section-3.2.2 regarding
                                          processing a repeated header, with special handling for "Set-Cookie".
                                        maxLength: 256
                                        minLength: 1
                                        pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                        type: string
                                      type:
                                        default: Exact
                                        description: |-
                                          Type specifies how to match against the value of the header.

                                          Support: Core (Exact)

                                          Support: Implementation-specific (RegularExpression)

                                          Since RegularExpression HeaderMatchType has implementation-specific
                                          conformance, implementations can support POSIX, PCRE or any other dialects
                                          of regular expressions. Please read the implementation's documentation to
                                          determine the supported dialect.
                                        enum:
                                        - Exact
                                        - RegularExpression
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
                                  type: array
                                method:
                                  description: |-
                                    HTTPMethod describes how to select a HTTP route by matching the HTTP
                                    method as defined by
                                    [RFC 7231](https://datatracker.ietf.org/doc/html/rfc7231#section-4) and
                                    [RFC 5789](https://datatracker.ietf.org/doc/html/rfc5789#section-2).
                                    The value is expected in upper case.

                                    Note that values may be added to this enum, implementations
                                    must ensure that unknown values will not cause a crash.

                                    Unknown values here must result in the implementation setting the
                                    Accepted Condition for the Route to `status: False`, with a
                                    Reason of `UnsupportedValue`.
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
                                path:
                                  description: PathMatch is the path of a RouteMatch.
                                  properties:
                                    type:
                                      description: Type is PathPrefix by default.
                                      enum:
                                      - Exact
                                      - PathPrefix
                                      - RegularExpression
                                      type: string
                                    value:
                                      description: Value is / by default.
                                      type: string
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                queryParams:
                                  items:
                                    description: |-
                                      HTTPQueryParamMatch describes how to select a HTTP route by matching HTTP
                                      query parameters.
                                    properties:
                                      name:
                                        description: |-
                                          Name is the name of the HTTP query param to be matched. This must be an
                                          exact string match. (See
                                          https://tools.ietf.org/html/rfc7230#section-2.7.3).

                                          If multiple entries specify equivalent query param names, only the first
                                          entry with an equivalent name MUST be considered for a match. Subsequent
                                          entries with an equivalent query param name MUST be ignored.

                                          If a query param is repeated in an HTTP request, the behavior is
                                          purposely left undefined, since different data planes have different
                                          capabilities. However, it is *recommended* that implementations should
                                          match against the first value of the param if the data plane supports it,
                                          as this behavior is expected in other load balancing contexts outside of
                                          the Gateway API.

                                          Users SHOULD NOT route traffic based on repeated query params to guard
                                          themselves against potential differences in the implementations.
                                        maxLength: 256
                                        minLength: 1
                                        pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                        type: string
                                      type:
                                        default: Exact
                                        description: |-
                                          Type specifies how to match against the value of the query parameter.

                                          Support: Extended (Exact)

                                          Support: Implementation-specific (RegularExpression)

                                          Since RegularExpression QueryParamMatchType has Implementation-specific
                                          conformance, implementations can support POSIX, PCRE or any other
                                          dialects of regular expressions. Please read the implementation's
                                          documentation to determine the supported dialect.
                                        enum:
                                        - Exact
                                        - RegularExpression
                                        type: string
                                      value:
                                        description: Value is the value of HTTP query
                                          param to be matched.
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                    required:
                                    - name
                                    - value
                                    type: object
                                  type: array
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            maxItems: 8
                            type: array
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 15
                      type: array
                    when:
                      items:
                        description: Condition is a CEL predicate (v1), or a selector,
                          operator and value (v1beta2).
                        properties:
                          operator:
                            enum:
                            - eq
                            - neq
                            - startswith
                            - endswith
                            - incl
                            - excl
                            - matches
                            type: string
                          predicate:
                            type: string
                          selector:
                            type: string
                          value:
                            type: string
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: object
              overrides:
                description: Overrides prevail over a more specific policy.
                properties:
                  limits:
                    additionalProperties:
                      description: Limit applies all its rates to the requests that
                        meet all its conditions.
                      properties:
                        counters:
                          description: 'Counters split the count: each combination
                            of their values has its own.'
                          items:
                            description: Counter is an object with a CEL expression
                              (v1), or a bare attribute name (v1beta2).
                            properties:
                              expression:
                                type: string
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        rates:
                          items:
                            description: Rate is a number of requests per window (v1),
                              or per duration and unit (v1beta2).
                            properties:
                              duration:
                                format: int64
                                type: integer
                              limit:
                                format: int64
                                type: integer
                              unit:
                                enum:
                                - second
                                - minute
                                - hour
                                - day
                                type: string
                              window:
                                description: |-
                                  Duration is a string value representing a duration in time. The format is as specified
                                  in GEP-2257, a strict subset of the syntax parsed by Golang time.ParseDuration.
                                pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                                type: string
                            required:
                            - limit
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        routeSelectors:
                          description: RouteSelectors narrows the limit to some of
                            the route's rules (v1beta2).
                          items:
                            description: RouteSelector picks the rules that state
                              every field of one of its matches.
                            properties:
                              hostnames:
                                description: Hostnames narrows the limit to some of
                                  the route's hostnames.
                                items:
                                  description: |-
                                    Hostname is the fully qualified domain name of a network host. This matches
                                    the RFC 1123 definition of a hostname with 2 notable exceptions:

                                     1. IPs are not allowed.
                                     2. A hostname may be prefixed with a wildcard label (`*.`). The wildcard
                                        label must appear by itself as the first label.

                                    Hostname can be "precise" which is a domain name without the terminating
                                    dot of a network host (e.g. "foo.example.com") or "wildcard", which is a
                                    domain name prefixed with a single wildcard label (e.g. `*.example.com`).

                                    Note that as per RFC1035 and RFC1123, a *label* must consist of lower case
                                    alphanumeric characters or '-', and must start and end with an alphanumeric
                                    character. No other punctuation is allowed.
                                  maxLength: 253
                                  minLength: 1
                                  pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                  type: string
                                type: array
                              matches:
                                items:
                                  description: 'RouteMatch is an HTTPRoute match with
                                    no defaults: what is left out selects any rule.'
                                  properties:
                                    headers:
                                      items:
                                        description: |-
                                          HTTPHeaderMatch describes how to select a HTTP route by matching HTTP request
                                          headers.
                                        properties:
                                          name:
                                            description: |-
                                              Name is the name of the HTTP Header to be matched. Name matching MUST be
                                              case-insensitive. (See https://tools.ietf.org/html/rfc7230#section-3.2).

                                              If multiple entries specify equivalent header names, only the first
                                              entry with an equivalent name MUST be considered for a match. Subsequent
                                              entries with an equivalent header name MUST be ignored. Due to the
                                              case-insensitivity of header names, "foo" and "Foo" are considered
                                              equivalent.

                                              When a header is repeated in an HTTP request, it is
                                              implementation-specific behavior as to how this is represented.
                                              Generally, proxies should follow the guidance from the RFC:
                                              https://www.rfc-editor.org/rfc/rfc7230.html#section-3.2.2 regarding
                                              processing a repeated header, with special handling for "Set-Cookie".
                                            maxLength: 256
                                            minLength: 1
                                            pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                            type: string
                                          type:
                                            default: Exact
                                            description: |-
                                              Type specifies how to match against the value of the header.

                                              Support: Core (Exact)

                                              Support: Implementation-specific (RegularExpression)

                                              Since RegularExpression HeaderMatchType has implementation-specific
                                              conformance, implementations can support POSIX, PCRE or any other dialects
                                              of regular expressions. Please read the implementation's documentation to
                                              determine the supported dialect.
                                            enum:
                                            - Exact
                                            - RegularExpression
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
                                      type: array
                                    method:
                                      description: |-
                                        HTTPMethod describes how to select a HTTP route by matching the HTTP
                                        method as defined by
                                        [RFC 7231](https://datatracker.ietf.org/doc/html/rfc7231#section-4) and
                                        [RFC 5789](https://datatracker.ietf.org/doc/html/rfc5789#section-2).
                                        The value is expected in upper case.

                                        Note that values may be added to this enum, implementations
                                        must ensure that unknown values will not cause a crash.

                                        Unknown values here must result in the implementation setting the
                                        Accepted Condition for the Route to `status: False`, with a
                                        Reason of `UnsupportedValue`.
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
                                    path:
                                      description: PathMatch is the path of a RouteMatch.
                                      properties:
                                        type:
                                          description: Type is PathPrefix by default.
                                          enum:
                                          - Exact
                                          - PathPrefix
                                          - RegularExpression
                                          type: string
                                        value:
                                          description: Value is / by default.
                                          type: string
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    queryParams:
                                      items:
                                        description: |-
                                          HTTPQueryParamMatch describes how to select a HTTP route by matching HTTP
                                          query parameters.
                                        properties:
                                          name:
                                            description: |-
                                              Name is the name of the HTTP query param to be matched. This must be an
                                              exact string match. (See
                                              https://tools.ietf.org/html/rfc7230#section-2.7.3).

                                              If multiple entries specify equivalent query param names, only the first
                                              entry with an equivalent name MUST be considered for a match. Subsequent
                                              entries with an equivalent query param name MUST be ignored.

                                              If a query param is repeated in an HTTP request, the behavior is
                                              purposely left undefined, since different data planes have different
                                              capabilities. However, it is *recommended* that implementations should
                                              match against the first value of the param if the data plane supports it,
                                              as this behavior is expected in other load balancing contexts outside of
                                              the Gateway API.

                                              Users SHOULD NOT route traffic based on repeated query params to guard
                                              themselves against potential differences in the implementations.
                                            maxLength: 256
                                            minLength: 1
                                            pattern: ^[A-Za-z0-9!#$%&'*+\-.^_\x60|~]+$
                                            type: string
                                          type:
                                            default: Exact
                                            description: |-
                                              Type specifies how to match against the value of the query parameter.

                                              Support: Extended (Exact)

                                              Support: Implementation-specific (RegularExpression)

                                              Since RegularExpression QueryParamMatchType has Implementation-specific
                                              conformance, implementations can support POSIX, PCRE or any other
                                              dialects of regular expressions. Please read the implementation's
                                              documentation to determine the supported dialect.
                                            enum:
                                            - Exact
                                            - RegularExpression
                                            type: string
                                          value:
                                            description: Value is the value of HTTP
                                              query param to be matched.
                                            maxLength: 1024
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                maxItems: 8
                                type: array
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          maxItems: 15
                          type: array
                        when:
                          items:
                            description: Condition is a CEL predicate (v1), or a selector,
                              operator and value (v1beta2).
                            properties:
                              operator:
                                enum:
                                - eq
                                - neq
                                - startswith
                                - endswith
                                - incl
                                - excl
                                - matches
                                type: string
                              predicate:
                                type: string
                              selector:
                                type: string
                              value:
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: object
                  strategy:
                    description: Strategy is atomic, the default, where one policy
                      wins whole, or merge, where limits compete by name.
                    enum:
                    - atomic
                    - merge
                    type: string
                  when:
                    description: When holds conditions for all the limits.
                    items:
                      description: Condition is a CEL predicate (v1), or a selector,
                        operator and value (v1beta2).
                      properties:
                        operator:
                          enum:
                          - eq
                          - neq
                          - startswith
                          - endswith
                          - incl
                          - excl
                          - matches
                          type: string
                        predicate:
                          type: string
                        selector:
                          type: string
                        value:
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              targetRef:
                description: TargetRef names a Gateway, an HTTPRoute or a GRPCRoute,
                  or a section of one.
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
                  namespace:
                    description: Namespace, if given, must be the policy's own.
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
              when:
                description: When holds conditions for all the limits.
                items:
                  description: Condition is a CEL predicate (v1), or a selector, operator
                    and value (v1beta2).
                  properties:
                    operator:
                      enum:
                      - eq
                      - neq
                      - startswith
                      - endswith
                      - incl
                      - excl
                      - matches
                      type: string
                    predicate:
                      type: string
                    selector:
                      type: string
                    value:
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            required:
            - targetRef
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: RateLimitPolicyStatus holds the conditions Accepted, Enforced,
              Available and Warning.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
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
                      description: status of the condition, one of True, False, Unknown.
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
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
