package demo

func init() {
	scenes = append(scenes, scene{order: 50, title: "One Gateway for both tenants", play: showGateway, next: []suggestion{
		{"exec node1 -- weft gateways", "the Gateways that a node serves"},
		{"exec node1 -- weft http routes", "its route table"},
	}})
}

func showGateway(s *stage) {
	s.say("A Gateway gets an address on the nodes' network. Each tenant attaches a route to it.")
	s.apply("gateway.yaml")
	address := s.gatewayAddress()
	s.kubectl("get", "gateway", "edge")
	s.say("From outside the cluster, the hostname picks the tenant. Both servers are 10.0.1.10.")
	for _, tenant := range []string{"red", "blue"} {
		s.expect("Hello from "+tenant, "outside", append(curl(address), "-HHost:"+tenant+".example.com")...)
	}
}

// gatewayAddress waits until the Gateway of examples/gateway.yaml serves.
func (s *stage) gatewayAddress() string {
	s.quietKubectl("wait", "--for=condition=Programmed", "--timeout=3m", "gateway/edge")
	return s.quietKubectl("get", "gateway/edge", "--output", "jsonpath={.status.addresses[0].value}")
}
