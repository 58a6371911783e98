package attribute

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// No expression can spell these names. They are put into its tree, so that long work spends on the request's Meter.
const (
	evaluationVariable = "@evaluation"
	roundFunction      = "@round"
	matchFunction      = "@matches"
	textFunction       = "@text"
)

const (
	// roundSteps is what a round of a loop counts for.
	roundSteps = 256
	// pacedCost is the memory that an evaluation can have gathered, within costLimit, while it waits for its turn.
	pacedCost = 256 << 10
	// maxText is the most that one of slowFunctions is given, since nothing interrupts a call.
	// The text counts once more for each besideStep bytes of another argument. MaxValue bounds longer ones.
	maxText, besideStep, maxWeight = budget.StepsPerSlice, 16, 5
	// elementBytes is what an element of a list counts for.
	elementBytes = 8
)

// slowFunctions take their first argument a character or an element at a time.
var slowFunctions = []string{
	"queryMap", "charAt", "indexOf", "join", "lastIndexOf", "lowerAscii", "replace", "reverse", "split", "strings.quote", "substring",
	"upperAscii",
}

// regexps are by their source.
type regexps map[types.String]*table.Regexp

// evaluation is one run of an expression, as a CEL value.
type evaluation struct {
	ref.Val
	req       *message.Request
	namespace string
	patterns  regexps
	charged   int64
	overrun   bool
}

var pacingOptions = []cel.EnvOption{
	cel.Variable(evaluationVariable, cel.DynType),
	cel.Function(roundFunction, cel.Overload("round", []*cel.Type{cel.DynType, cel.BoolType}, cel.BoolType,
		cel.BinaryBinding(func(e, goOn ref.Val) ref.Val { return e.(*evaluation).round(goOn) }))),
	cel.Function(matchFunction, cel.Overload("paced_matches", []*cel.Type{cel.DynType, cel.StringType, cel.StringType}, cel.BoolType,
		cel.FunctionBinding(func(args ...ref.Val) ref.Val {
			return args[0].(*evaluation).matches(args[1].(types.String), args[2].(types.String))
		}))),
	cel.Function(textFunction, cel.Overload("paced_text",
		[]*cel.Type{cel.DynType, cel.TypeParamType("T"), cel.IntType}, cel.TypeParamType("T"),
		cel.FunctionBinding(func(args ...ref.Val) ref.Val { return args[0].(*evaluation).text(args[1], args[2].(types.Int)) }))),
}

func (e *evaluation) spend(steps int) bool {
	if !e.req.Meter.Spend(e.namespace, steps) {
		return false
	}
	if e.charged == 0 && e.req.Meter.Paced() {
		e.charged = pacedCost
		e.req.Account.Charge(pacedCost)
	}
	return true
}

func (e *evaluation) round(goOn ref.Val) ref.Val {
	if !e.spend(roundSteps) {
		return types.False
	}
	return goOn
}

// text passes on the first argument of a slow function, if that can take it.
func (e *evaluation) text(value ref.Val, weight types.Int) ref.Val {
	text, _ := value.(types.String)
	steps := len(text) * int(weight)
	if list, ok := value.(traits.Lister); ok {
		length, _ := list.Size().(types.Int)
		steps = int(length*weight) * elementBytes
	}
	e.overrun = e.overrun || steps > maxText || !e.spend(steps)
	if e.overrun {
		return types.NewErr("the text is too long")
	}
	return value
}

func (e *evaluation) matches(text, pattern types.String) ref.Val {
	if matchCost(text, pattern) > costLimit {
		return types.False // the evaluation ends as this returns
	}
	return types.Bool(e.patterns[pattern].Match(e.req, []byte(text)))
}

// matchCost is CEL's own.
func matchCost(text, pattern types.String) uint64 {
	return uint64((len(text)/10 + 1) * ((len(pattern) + 3) / 4))
}

// pace rewrites a tree, and returns its regular expressions. It reports whether there was anything to rewrite.
func pace(tree *ast.AST, namespace string, beside map[int64]float64) (patterns regexps, rewritten bool, err error) {
	patterns = regexps{}
	factory, id := ast.NewExprFactory(), ast.MaxID(tree)
	call := func(function string, args ...ast.Expr) ast.Expr {
		id, rewritten = id+2, true
		return factory.NewCall(id, function, slices.Insert(args, 0, factory.NewIdent(id-1, evaluationVariable))...)
	}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if loop := e.AsComprehension(); e.Kind() == ast.ComprehensionKind {
			e.SetKindCase(factory.NewComprehension(e.ID(), loop.IterRange(), loop.IterVar(), loop.AccuVar(), loop.AccuInit(),
				call(roundFunction, loop.LoopCondition()), loop.LoopStep(), loop.Result()))
		}
		if slow := e.AsCall(); slices.Contains(slowFunctions, slow.FunctionName()) {
			args, weight := slices.Clone(operands(slow)), min(1+beside[e.ID()]/besideStep, maxWeight)
			id++
			args[0] = call(textFunction, args[0], factory.NewLiteral(id, types.Int(weight)))
			if slow.IsMemberFunction() {
				e.SetKindCase(factory.NewMemberCall(e.ID(), slow.FunctionName(), args[0], args[1:]...))
			} else {
				e.SetKindCase(factory.NewCall(e.ID(), slow.FunctionName(), args...))
			}
		}
		if e.Kind() != ast.CallKind || e.AsCall().FunctionName() != overloads.Matches || err != nil {
			return
		}
		args := operands(e.AsCall())
		pattern, constant := args[1].AsLiteral().(types.String)
		if !constant {
			err = errors.New("the cost of matches is unknown unless its pattern is a quoted string; write one")
			return
		}
		patterns[pattern], err = table.SearchRegexp(namespace, string(pattern))
		if err != nil {
			err = fmt.Errorf("the pattern of matches: %w", err)
		}
		e.SetKindCase(call(matchFunction, slices.Clone(args)...))
	}))
	return patterns, rewritten, err
}

// textCosts charges for the text that a call has handled, which CEL does not see where a type is known only at run time.
type textCosts struct{}

var textFunctions = append([]string{"_+_", "size", "string", "bytes", "format", "trim"}, slowFunctions...)

// CallCost implements interpreter.ActualCostEstimator.
func (textCosts) CallCost(function, _ string, args []ref.Val, result ref.Val) *uint64 {
	textOf := func(value ref.Val) types.String {
		text, _ := value.(types.String)
		return text
	}
	if function == matchFunction {
		return new(matchCost(textOf(args[1]), textOf(args[2])))
	}
	if len(args) == 0 || !slices.Contains(textFunctions, function) {
		return nil
	}
	return new(1 + uint64(max(len(textOf(args[0])), len(textOf(result))))/10)
}
