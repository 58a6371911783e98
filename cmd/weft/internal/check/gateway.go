package check

import "github.com/weftnet/weft/l7proxy/offline"

func init() { checkers = append(checkers, checkGatewayAPI) }

func checkGatewayAPI(r *run) {
	judged, problems := offline.Check(r.set)
	for _, object := range judged {
		r.judge(object)
	}
	r.problems = append(r.problems, problems...)
}
