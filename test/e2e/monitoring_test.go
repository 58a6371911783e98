package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/test/deploy/chart"
	"github.com/weftnet/weft/test/lab"
)

var (
	seriesLine = regexp.MustCompile(`(?m)^(weft_\w+)(\{.*\})? `)
	labelName  = regexp.MustCompile(`[{,](\w+)="`)
)

// scrapeLabels returns the labels of each metric that some node's agent or proxy serves.
func scrapeLabels(c *Cluster) map[string][]string {
	labels := map[string][]string{}
	for _, node := range lab.Nodes {
		for _, socket := range []string{agentapi.DefaultSocket, agentapi.DefaultProxySocket} {
			scrape := c.Host(node).Run("curl", "--silent", "--fail", "--unix-socket", socket, "http://node/metrics")
			for _, series := range seriesLine.FindAllStringSubmatch(scrape, -1) {
				labels[series[1]] = append(labels[series[1]], "")
				for _, label := range labelName.FindAllStringSubmatch(series[2], -1) {
					labels[series[1]] = append(labels[series[1]], label[1])
				}
			}
		}
	}
	return labels
}

func TestMonitoringFindsItsSeries(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	queries, err := chart.Queries(c.Repository("deploy/chart"))
	c.Must(err)
	if WeftJSON[agentapi.Status](c, lab.Node1, "status").Services == "ovn" {
		queries = slices.DeleteFunc(queries, func(q chart.Query) bool { return strings.HasPrefix(q.Metrics[0], "weft_service") })
	}
	// Most series exist only beside what they measure.
	namespace, gateway := c.Namespace("metrics"), newTestGateway(c)
	c.External().Declare().Gateway(namespace, "out", idleGatewayOnNode1)
	speakToSilentRouter(c)
	c.Pod(namespace, "pod")
	gateway.expose(namespace)
	c.Eventually("every series", func() error {
		_, _ = c.Host(lab.Outside).Try("curl", "--max-time", "5", "--header", "Host: "+namespace+".test", "http://"+gateway.ipv4.String()) // It gets 503.
		var missing []error
		served := scrapeLabels(c)
		for _, query := range queries {
			var labels []string
			for _, metric := range query.Metrics {
				labels = append(labels, served[metric]...)
				if served[metric] == nil {
					missing = append(missing, fmt.Errorf("%s: no node serves %s", query.Owner, metric))
				}
			}
			for _, label := range query.Labels {
				if !slices.Contains(labels, label) {
					missing = append(missing, fmt.Errorf("%s: %v have no label %s", query.Owner, query.Metrics, label))
				}
			}
		}
		return errors.Join(missing...)
	})
}
