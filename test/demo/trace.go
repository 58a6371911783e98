package demo

func init() {
	scenes = append(scenes, scene{order: 100, title: "Why was that packet dropped?", play: showTrace, next: []suggestion{
		{"exec node2 -- weft trace red/client green/web", "a ping's way there and back"},
		{"exec node1 -- weft topology", "the networks, and their health"},
	}})
}

func showTrace(s *stage) {
	s.say("Red's client still cannot fetch green's page.")
	s.expectFailure(timedOut, "red/client", curl("10.0.2.10")...)
	s.say("Any node's agent can follow that packet through OVN, and name the field that stops it.")
	s.expect("dropped: Vpc/red spec.policyRoutes[0]", "node2", "weft", "trace", "red/client", "green/web:80")
}
