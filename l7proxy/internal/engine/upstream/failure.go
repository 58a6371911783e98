package upstream

import (
	"net/http"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// statusClientGone is logged for a request whose client left before the answer. It is never sent.
const statusClientGone = 499

func failureResponse(failure message.Failure) *message.Response {
	status, text := http.StatusServiceUnavailable, "upstream reset before its response"
	switch failure {
	case message.ClientGone:
		status, text = statusClientGone, ""
	case message.Shed:
		return message.NoMemory()
	case message.BadRequest:
		status, text = http.StatusBadRequest, "invalid request body"
	case message.Timeout:
		status, text = http.StatusGatewayTimeout, "upstream request timeout"
	case message.ProtocolError:
		status, text = http.StatusBadGateway, "upstream protocol error"
	case message.NoEndpoints:
		text = "no healthy upstream"
	case message.Overflow:
		text = "upstream overflow"
	case message.ConnectFailed:
		text = "upstream connect error"
	case message.PolicyDenied:
		text = "upstream denied by network policy"
	case message.RetryBudget:
		text = "retry budget exhausted"
	}
	return message.Reply(status, failure, text)
}
