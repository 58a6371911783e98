package table

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// Rule says what to do with matching requests. A request passes through, in order: OuterStages,
// Filters.CORS, Stages, the other Filters, and then Respond, Filters.Redirect or Backends.
type Rule struct {
	// Name identifies the rule across tables, as in "httproute/shop/cart/rule/0".
	// Breakers, balancers and sessions are keyed by it.
	Name string
	// Route labels the rule's metrics, as in "httproute/shop/cart".
	Route string
	// Namespace pays for what the rule's requests hold.
	Namespace string
	Sender    Sender

	Matches  []Match // any of them; none means every request
	Filters  Filters
	Respond  *DirectResponse
	Backends []BackendRef // none, or all of weight zero, answers 500

	Timeouts Timeouts
	Retry    *Retry
	Session  *Session
	Traffic  *Traffic

	OuterStages []Stage // outermost first
	Stages      []Stage
}

// RequestTimeout returns the limit that the rule sets on a whole request, or nil if the default applies.
// Without retries, a limit on the one try is a limit on the request.
func (r *Rule) RequestTimeout() *time.Duration {
	if r.Timeouts.Request == nil && r.Retry == nil {
		return r.Timeouts.BackendRequest
	}
	return r.Timeouts.Request
}

// TakesConnect reports whether the rule's matches take CONNECT requests in place of their paths.
func (r *Rule) TakesConnect() bool {
	isConnect := func(upgrade string) bool { return strings.EqualFold(upgrade, http.MethodConnect) }
	return r.Traffic != nil && slices.ContainsFunc(r.Traffic.Upgrades, isConnect)
}

// Stage is one policy feature on a rule's path.
type Stage interface {
	// Build wraps next. It runs when a table is applied and must not block. What has to survive
	// the table comes from state.Get on lease.
	Build(lease *state.Lease, next message.Handler) message.Handler
}

// PathKind is how a path is compared. The order of precedence is exact, regular expression,
// prefix; then the longer value, a method, more headers, more query parameters.
type PathKind uint8

// The kinds of path match.
const (
	PathPrefix PathKind = iota // whole segments; a trailing slash is ignored
	PathExact
	PathRegexp
)

// Match is a set of conditions that must all hold.
type Match struct {
	PathKind   PathKind
	Path       string
	PathRegexp *Regexp // for PathRegexp
	Method     string
	Headers    []ValueMatch
	Query      []ValueMatch
}

// ValueMatch tests a header (all its values, joined by commas) or a query parameter (its first value, decoded).
type ValueMatch struct {
	Name   string
	Value  string
	Regexp *Regexp // if set, replaces Value
}

// Filters change a request or its response. A backend's filters run inside its rule's.
type Filters struct {
	RequestHeaders  HeaderEdit
	ResponseHeaders HeaderEdit
	Rewrite         *Rewrite
	Redirect        *Redirect
	Mirrors         []Mirror
	CORS            *CORS
}

// HeaderEdit removes, then sets, then adds.
type HeaderEdit struct {
	Set    []Header
	Add    []Header
	Remove []string
}

// Header is a name and a literal value.
type Header struct{ Name, Value string }

// PathEdit replaces the whole path, or the prefix that the request matched.
type PathEdit struct {
	Prefix bool
	Value  string
}

// Rewrite changes what the backend is asked for.
type Rewrite struct {
	Hostname string
	Path     *PathEdit
}

// Redirect answers with a Location built from the request.
type Redirect struct {
	Status   int // default 302
	Scheme   string
	Hostname string
	Port     uint16 // default: Scheme's well-known port if Scheme is set, else the listener's
	Path     *PathEdit
}

// Mirror copies requests to another backend and ignores its answers.
type Mirror struct {
	Backend  *Backend
	Fraction float64 // 0 mirrors nothing, 1 everything
}

// CORS answers preflight requests and labels responses. "*" is allowed in every list.
type CORS struct {
	AllowOrigins     []string // "scheme://host[:port]"; the host may be or start with "*"
	AllowMethods     []string
	AllowHeaders     []string
	ExposeHeaders    []string
	AllowCredentials bool
	MaxAge           time.Duration
}

// DirectResponse is a fixed answer. From status 500 up it counts as a failure.
type DirectResponse struct {
	Status int
	Body   string // plain text
}

// Timeouts bound a request. A nil Request means 15 s for the head of the response, and zero means no limit.
type Timeouts struct {
	Request *time.Duration // from the end of the request to the end of the response, retries included
	// BackendRequest bounds each try, up to the end of its response.
	// With no Retry and a nil Request, it replaces the 15 s.
	BackendRequest *time.Duration
	MaxStream      time.Duration // from the start of the request, and for tunnels too
}

// RetryOn is a set of retry triggers.
type RetryOn uint16

// The retry triggers, named as in Envoy.
const (
	On5xx RetryOn = 1 << iota
	OnGatewayError
	OnReset // no answer: connect failure, reset or per-try timeout
	OnResetBeforeRequest
	OnConnectFailure
	OnRefusedStream
	OnRetriable4xx
	OnGRPCCancelled
	OnGRPCDeadlineExceeded
	OnGRPCResourceExhausted
	OnGRPCInternal
	OnGRPCUnavailable
)

// Retry repeats failed tries, whatever the method, unless the body has outgrown Traffic.BufferLimit.
type Retry struct {
	Retries       int // beyond the first try
	On            RetryOn
	Statuses      []int         // always triggers, whatever On says
	PerTryTimeout time.Duration // until the response starts
	BaseInterval  time.Duration // default 25 ms; retry N waits a random time below (2^N - 1) x base
	MaxInterval   time.Duration // default 10 x base
	MinInterval   time.Duration // no retry comes sooner than this
}

// Session keeps a client on one endpoint by a signed token, which is valid for one rule only.
type Session struct {
	Name            string // of the cookie or header; default derived from Rule.Name
	Header          bool   // a header rather than a cookie
	Permanent       bool   // the cookie gets Max-Age
	AbsoluteTimeout time.Duration
	IdleTimeout     time.Duration
}
