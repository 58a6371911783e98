package crdschema

import (
	"cmp"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
)

// rule is one of a schema's x-kubernetes-validations.
type rule struct {
	Rule    string `json:"rule"`
	Message string `json:"message,omitempty"`
	// FieldPath leads from the value that the rule judges to the field that it blames, as in ".internalIPs".
	FieldPath string `json:"fieldPath,omitempty"`

	once    sync.Once
	program cel.Program
	err     error
}

// environment is plain CEL. Generation fails on a rule that needs Kubernetes' own functions.
var environment = sync.OnceValues(func() (*cel.Env, error) { return cel.NewEnv(cel.Variable("self", cel.DynType)) })

func (r *rule) compile() (cel.Program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	tree, issues := env.Compile(r.Rule)
	if issues.Err() != nil {
		return nil, issues.Err()
	}
	return env.Program(tree, cel.EvalOptions(cel.OptOptimize))
}

// holds is false for a rule that cannot be evaluated, such as one that reads an absent field. The API server refuses that too.
func (r *rule) holds(self any) bool {
	r.once.Do(func() { r.program, r.err = r.compile() })
	if r.err != nil {
		return false
	}
	result, _, err := r.program.Eval(map[string]any{"self": self})
	return err == nil && result == types.True
}

func (v *validator) rules(s *props, value any, field string) {
	for _, r := range s.Rules {
		if !r.holds(value) {
			v.refuse(strings.TrimPrefix(field+r.FieldPath, "."), "%s", cmp.Or(r.Message, "must satisfy the rule "+r.Rule))
		}
	}
}
