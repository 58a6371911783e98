package attribute

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
)

// An expression is refused if, for any request, it could pass these.
const (
	// MaxValue bounds each value in bytes, and each call in steps of about a byte.
	MaxValue = 4 << 20
	// MaxSteps bounds the whole.
	MaxSteps             = 100_000_000
	maxLoops, maxNesting = 10, 6
	maxOptMaps           = 4
)

// loopCost is the memory of a loop's program.
const loopCost = 3 << 10

// extent bounds a value. Its numbers are floats so that they cannot overflow.
type extent struct {
	size float64 // in bytes, with all that it holds
	// For a list or a map: how many elements, the size of one, and how many elements one has in turn.
	items, element, inner float64
}

const entrySize = 32

var (
	scalar = extent{size: entrySize}
	// short is a host name or an address, and head is anything else from a request, up to all its headers.
	short = extent{size: 300}
	head  = extent{size: 64 << 10, items: 300, element: 64 << 10, inner: 300}

	shortAttributes = []string{
		"request.host", "request.scheme", "request.protocol", "request.time", "request.size",
		"source.address", "source.remote_address", "source.port", "destination.address", "destination.port",
	}
)

func (e extent) elementOf() extent {
	return extent{size: e.element, items: e.inner, element: e.element, inner: e.inner}
}

func (e extent) or(other extent) extent {
	return extent{max(e.size, other.size), max(e.items, other.items), max(e.element, other.element), max(e.inner, other.inner)}
}

func (e extent) plus(other extent) extent {
	sum := e.or(other)
	sum.size, sum.items = e.size+other.size, e.items+other.items
	return sum
}

func collection(elements []extent) (all extent) {
	for _, e := range elements {
		all = all.plus(extent{size: e.size + entrySize, items: 1, element: e.size, inner: max(e.items, e.inner)})
	}
	return all
}

// worstCase works out what a checked expression can cost, from what each function can make of its arguments.
type worstCase struct {
	tree    *ast.AST
	catalog *Catalog
	// largest is the most that one value or call comes to, and culprit its function.
	largest float64
	culprit string
	loops   int
	// beside is, for each call, the longest that a text after its first argument can be.
	beside map[int64]float64
}

type variables map[string]extent

// checkSource comes before the parser, which makes two copies of all that an optMap is called on.
func checkSource(source string) error {
	if n := strings.Count(source, "optMap") + strings.Count(source, "optFlatMap"); n > maxOptMaps {
		return fmt.Errorf("it has optMap or optFlatMap %d times, and the limit is %d; simplify it", n, maxOptMaps)
	}
	return nil
}

// checkShape comes before the type checker, which builds types twice as large for each loop that makes a map of its element to itself.
func (c *Catalog) checkShape(tree *ast.AST) error {
	loops := ast.MatchDescendants(ast.NavigateAST(tree), ast.KindMatcher(ast.ComprehensionKind))
	if len(loops) > maxLoops {
		return fmt.Errorf("it has %d loops, and the limit is %d; simplify it", len(loops), maxLoops)
	}
	for _, loop := range loops {
		for _, literal := range ast.MatchDescendants(loop, ast.KindMatcher(ast.MapKind)) {
			computed := func(entry ast.EntryExpr) bool { return entry.AsMapEntry().Key().Kind() != ast.LiteralKind }
			if slices.ContainsFunc(literal.AsMap().Entries(), computed) {
				return errors.New("a map in a loop has a key that is not a constant; use a list")
			}
		}
	}
	return c.pay(loopCost * int64(len(loops)))
}

func (c *Catalog) checkWorstCase(tree *ast.AST) (*worstCase, error) {
	w := &worstCase{tree: tree, catalog: c, beside: map[int64]float64{}}
	_, steps := w.bound(tree.Expr(), variables{})
	switch {
	case w.largest > MaxValue:
		return nil, fmt.Errorf("for a large request, %s could take %.3g bytes or steps, and the limit is %d; give it a constant argument, "+
			"or simplify the expression", w.culprit, w.largest, MaxValue)
	case steps > MaxSteps:
		return nil, fmt.Errorf("for a large request it could take %.3g steps, and the limit is %d; use fewer loops", steps, MaxSteps)
	}
	return w, nil
}

func (w *worstCase) note(culprit string, amount float64) {
	if amount > w.largest {
		w.largest, w.culprit = amount, culprit
	}
}

func (w *worstCase) bound(e ast.Expr, scope variables) (value extent, steps float64) {
	switch e.Kind() {
	case ast.LiteralKind:
		if length, ok := literalLength(e); ok {
			return extent{size: length}, 1
		}
		return scalar, 1
	case ast.IdentKind:
		if value, local := scope[e.AsIdent()]; local {
			return value, 1
		}
		return head, 1
	case ast.SelectKind:
		return w.selection(e.AsSelect(), scope)
	case ast.CallKind:
		return w.call(e, scope)
	case ast.ComprehensionKind:
		return w.loop(e.AsComprehension(), scope)
	}
	var parts []ast.Expr
	if e.Kind() == ast.ListKind {
		parts = e.AsList().Elements()
	}
	for _, entry := range e.AsMap().Entries() {
		parts = append(parts, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
	}
	for _, field := range e.AsStruct().Fields() {
		parts = append(parts, field.AsStructField().Value())
	}
	values, steps := w.boundAll(parts, scope)
	return collection(values), steps
}

func (w *worstCase) boundAll(list []ast.Expr, scope variables) (values []extent, steps float64) {
	for _, e := range list {
		value, own := w.bound(e, scope)
		values, steps = append(values, value), steps+own
	}
	return values, steps + 1
}

func literalLength(e ast.Expr) (length float64, ok bool) {
	switch text := e.AsLiteral().(type) {
	case types.String:
		return float64(len(text)), true
	case types.Bytes:
		return float64(len(text)), true
	}
	return 0, false
}

func (w *worstCase) selection(e ast.SelectExpr, scope variables) (extent, float64) {
	root := e.Operand().AsIdent()
	_, local := scope[root]
	if name := root + "." + e.FieldName(); !local && slices.Contains(shortAttributes, name) && w.catalog.find(split(name)).header == "" {
		return short, 1
	}
	operand, steps := w.bound(e.Operand(), scope)
	return operand.elementOf(), steps + 1
}

func operands(call ast.CallExpr) []ast.Expr {
	if call.IsMemberFunction() {
		return append([]ast.Expr{call.Target()}, call.Args()...)
	}
	return call.Args()
}

func (w *worstCase) call(e ast.Expr, scope variables) (extent, float64) {
	name, written := e.AsCall().FunctionName(), operands(e.AsCall())
	args, steps := w.boundAll(written, scope)
	value, own := growth(name, args, written)
	for i := 1; i < len(args); i++ {
		if w.tree.GetType(written[i].ID()).Kind() != types.IntKind {
			w.beside[e.ID()] = max(w.beside[e.ID()], args[i].size)
		}
	}
	switch w.tree.GetType(e.ID()).Kind() {
	case types.BoolKind, types.IntKind, types.UintKind, types.DoubleKind, types.TimestampKind, types.DurationKind:
		value = scalar
	}
	w.note(strings.Trim(name, "_@"), max(value.size, own))
	return value, steps + own
}

// growth returns a function's largest result, and its steps. One that is not named here does no more than copy its arguments.
func growth(name string, args []extent, written []ast.Expr) (value extent, steps float64) {
	for _, arg := range args {
		value = value.plus(arg)
	}
	switch name {
	case operators.Equals, operators.NotEquals, "startsWith", "endsWith":
		return scalar, min(args[0].size, args[1].size)
	case operators.LogicalAnd, operators.LogicalOr, operators.LogicalNot, operators.NotStrictlyFalse:
		return scalar, 0
	case operators.Conditional:
		return args[1].or(args[2]), 0
	case operators.Index, operators.OptIndex, operators.OptSelect:
		return args[0].elementOf(), args[1].size
	case "first", "last":
		return args[0].elementOf(), 1
	case "or", "orValue":
		return args[0].or(args[1]), 0
	case "indexOf", "lastIndexOf":
		return scalar, args[0].size * max(args[1].size, 1)
	case "replace":
		old, _ := literalLength(written[1])
		value = extent{size: args[0].size + (args[0].size/max(old, 1)+1)*max(args[2].size-old, 0)}
	case "split", "queryMap":
		text := args[0].size
		value = extent{size: text + (text+1)*entrySize/2, items: text + 1, element: text}
	case "join":
		value = extent{size: args[0].size + args[0].items*(value.size-args[0].size)}
	case "format":
		const longestNumber = 512
		value = extent{size: args[0].size + 8*args[1].size + longestNumber*args[1].items*max(args[1].inner, 1)}
	case "strings.quote":
		value = extent{size: 3*value.size + 2}
	case "string":
		value.size += longestScalar
	}
	return value, value.size
}

const longestScalar = 32

// loop knows that a collection's elements cannot all be large: it counts each at the average size, and one at the largest.
func (w *worstCase) loop(e ast.ComprehensionExpr, scope variables) (extent, float64) {
	w.loops++
	defer func() { w.loops-- }()
	if w.loops > maxNesting {
		return scalar, 2 * MaxSteps
	}
	over, steps := w.bound(e.IterRange(), scope)
	result, initSteps := w.bound(e.AccuInit(), scope)
	inner := maps.Clone(scope)
	inner[e.AccuVar()] = result
	round := func(element extent) (added extent, steps float64) {
		inner[e.IterVar()] = element
		values, steps := w.boundAll([]ast.Expr{e.LoopCondition(), e.LoopStep()}, inner)
		return values[1], steps
	}
	if over.items > 0 {
		typical := over.elementOf()
		typical.size = min(typical.size, over.size/over.items)
		typical.element = min(typical.element, typical.size)
		largest, most := round(over.elementOf())
		usual, usualSteps := round(typical)
		steps += most + over.items*usualSteps
		if largest.items > 0 {
			largest.size, largest.items = largest.size+over.items*usual.size, over.items*largest.items
			result = result.plus(largest)
			w.note("a loop", result.size)
		}
	}
	inner = maps.Clone(scope)
	inner[e.AccuVar()] = result
	value, resultSteps := w.bound(e.Result(), inner)
	return value, steps + initSteps + resultSteps
}
