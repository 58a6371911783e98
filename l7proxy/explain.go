package l7proxy

import (
	"net/http"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/l7proxy/internal/explain"
)

// explain answers "weft http explain".
func (s *server) explain(r *http.Request) (agentapi.Explanation, error) {
	request, err := agentapi.Decode[agentapi.ExplainRequest](r)
	if err != nil {
		return agentapi.Explanation{}, err
	}
	state := s.state.Load()
	proxy := explain.Proxy{
		Result:         state.result,
		Engine:         s.engine,
		Node:           s.config.NodeName,
		BindErrors:     state.bindErrors,
		TrustedProxies: s.config.TrustedProxies,
	}
	explanation, err := proxy.Explain(r.Context(), request)
	if err != nil {
		err = agentapi.Errorf(http.StatusBadRequest, "%v", err)
	}
	return explanation, err
}
