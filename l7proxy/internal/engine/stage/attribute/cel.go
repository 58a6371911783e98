package attribute

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/ext"
	"github.com/google/cel-go/interpreter"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// costLimit keeps one tenant's expression from taking the proxy's CPU. It allows a few loops over the headers.
const costLimit = 20_000

// overrun is the result of an evaluation that costLimit cut short. A client can bring that about
// with a long URL or header, so it must not be a way around a limit.
var overrun = types.NewErr("the cost limit is exceeded")

var roots = []string{"request", "source", "destination", "connection", "auth", "metadata", "filter_state"}

var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		ext.Strings(), cel.OptionalTypes(), cel.ParserExpressionSizeLimit(4096),
		cel.Function("queryMap", cel.Overload("query_map", []*cel.Type{cel.StringType},
			cel.MapType(cel.StringType, cel.StringType), cel.UnaryBinding(queryMap))),
	}
	for _, root := range roots {
		options = append(options, cel.Variable(root, cel.MapType(cel.StringType, cel.DynType)))
	}
	return cel.NewEnv(append(options, pacingOptions...)...)
})

func queryMap(query ref.Val) ref.Val {
	text, _ := query.(types.String) // the overload's guard has checked it
	params := map[string]string{}
	for _, pair := range slices.Backward(bytes.Split([]byte(text), []byte("&"))) {
		key, value, _ := bytes.Cut(pair, []byte("="))
		params[string(message.UnescapeQuery(key))] = string(message.UnescapeQuery(value))
	}
	return types.NewStringStringMap(types.DefaultTypeAdapter, params)
}

// Predicate compiles a CEL condition. It is false for a request on which it fails, as for a missing
// header, but true for one on which it costs too much.
func (c *Catalog) Predicate(source string) (Condition, error) {
	evaluate, err := c.compile(source, types.BoolKind)
	if err != nil {
		return nil, err
	}
	return func(req *message.Request) bool {
		value := evaluate(req)
		return value == types.True || value == overrun
	}, nil
}

// Expression compiles CEL that yields a text, a number or a boolean.
// All requests on which it costs too much get the same text.
func (c *Catalog) Expression(source string) (Getter, error) {
	evaluate, err := c.compile(source,
		types.StringKind, types.IntKind, types.UintKind, types.DoubleKind, types.BoolKind, types.TimestampKind)
	if err != nil {
		return nil, err
	}
	return func(req *message.Request) ([]byte, bool) {
		value := evaluate(req)
		if value == overrun {
			return []byte("\x00"), true
		}
		return asText(value)
	}, nil
}

func (c *Catalog) compile(source string, results ...types.Kind) (reader, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	const programCost, costPerByte = 12 << 10, 96
	if err := c.pay(programCost + costPerByte*int64(len(source))); err != nil {
		return nil, err
	}
	if err := checkSource(source); err != nil {
		return nil, err
	}
	checked, issues := env.Parse(source)
	if issues.Err() == nil {
		if err := c.checkShape(checked.NativeRep()); err != nil {
			return nil, err
		}
		checked, issues = env.Check(checked)
	}
	if issues.Err() != nil {
		fault := issues.Errors()[0]
		return nil, fmt.Errorf("column %d: %s", fault.Location.Column()+1, fault.Message)
	}
	if result := checked.OutputType(); result.Kind() != types.DynKind && !slices.Contains(results, result.Kind()) {
		return nil, fmt.Errorf("a result of type %s is of no use here", result)
	}
	used, err := c.usedBy(checked.NativeRep())
	if err != nil {
		return nil, err
	}
	program, patterns, err := c.plan(env, checked)
	if err != nil {
		return nil, err
	}
	evaluate := func(req *message.Request) ref.Val {
		const stepsPerRun = 1024
		if !req.Meter.Spend(c.namespace, stepsPerRun+len(req.Path)+len(req.Query)+req.Header.Size()) {
			return overrun
		}
		run, input := &evaluation{Val: types.NullValue, req: req, namespace: c.namespace, patterns: patterns}, inputFrom(used, req)
		input[evaluationVariable] = run
		value, _, err := program.Eval(input)
		req.Account.Charge(-run.charged)
		if _, cut := errors.AsType[interpreter.EvalCancelledError](err); cut || run.overrun {
			return overrun
		}
		return value // any other failure is an error value, or nil
	}
	empty := &message.Request{Conn: new(message.Conn)}
	defer empty.Meter.Rest()
	if evaluate(empty) == overrun {
		return nil, fmt.Errorf("it takes over %d steps even for an empty request; simplify it", costLimit)
	}
	return evaluate, nil
}

// plan makes the program of an expression whose worst case is within the limits.
func (c *Catalog) plan(env *cel.Env, checked *cel.Ast) (cel.Program, regexps, error) {
	worst, err := c.checkWorstCase(checked.NativeRep())
	if err != nil {
		return nil, nil, err
	}
	patterns, rewritten, err := pace(checked.NativeRep(), c.namespace, worst.beside)
	if err != nil {
		return nil, nil, err
	}
	for _, pattern := range patterns {
		if err := c.pay(pattern.Cost()); err != nil {
			return nil, nil, err
		}
	}
	if rewritten {
		var issues *cel.Issues
		checked, issues = env.Check(checked)
		if issues.Err() != nil {
			return nil, nil, issues.Err()
		}
	}
	program, err := env.Program(checked, cel.CostTracking(textCosts{}), cel.CostLimit(costLimit), cel.EvalOptions(cel.OptOptimize))
	return program, patterns, err
}

// usedBy finds the attributes that an expression can reach, so that a request pays for those alone.
func (c *Catalog) usedBy(tree *ast.AST) (used []entry, err error) {
	for _, ident := range ast.MatchDescendants(ast.NavigateAST(tree), ast.KindMatcher(ast.IdentKind)) {
		if !slices.Contains(roots, ident.AsIdent()) {
			continue
		}
		path := pathFrom(ident)
		before := len(used)
		for _, e := range c.entries {
			if n := min(len(path), len(e.path)); slices.Equal(path[:n], e.path[:n]) {
				used = append(used, e)
			}
		}
		if len(used) == before {
			return nil, &UnsuppliedError{join(path)}
		}
	}
	return used, nil
}

// pathFrom follows field selections and constant indexes outwards from a variable.
func pathFrom(ident ast.NavigableExpr) []string {
	path := []string{ident.AsIdent()}
	for expr := ident; ; {
		parent, ok := expr.Parent()
		switch {
		case ok && parent.Kind() == ast.SelectKind:
			path = append(path, parent.AsSelect().FieldName())
		case ok && parent.Kind() == ast.CallKind && parent.AsCall().FunctionName() == operators.Index:
			key, constant := parent.AsCall().Args()[1].AsLiteral().(types.String)
			if !constant {
				return path
			}
			path = append(path, string(key))
		default:
			return path
		}
		expr = parent
	}
}

// inputFrom nests the attributes' values in maps, the form that CEL takes its input in.
func inputFrom(used []entry, req *message.Request) map[string]any {
	top := map[string]any{}
	for _, e := range used {
		level := top
		last := len(e.path) - 1
		for _, part := range e.path[:last] {
			next, ok := level[part].(map[string]any)
			if !ok {
				next = map[string]any{}
				level[part] = next
			}
			level = next
		}
		if value := e.read(req); value != nil {
			level[e.path[last]] = value
		}
	}
	return top
}
