package demo

const timedOut = "curl: (28)"

func init() {
	scenes = append(scenes,
		scene{order: 0, title: "A real cluster, with Weft as its CNI", play: showCluster, next: []suggestion{
			{"exec node1 -- weft status", "a node's agent"},
		}},
		scene{order: 10, title: "Two tenants with the same CIDR, kept apart", play: showTenants, next: []suggestion{
			{"exec node1 -- weft pods", "the pods on a node, and their VPCs"},
			{"exec red/client -- bash", "a shell in a pod's network"},
		}},
		scene{order: 20, title: "A third tenant, peered with one of them", play: showPeering, next: []suggestion{
			{"exec node1 -- weft routes red", "a VPC's routes and policies"},
		}},
		scene{order: 30, title: "A policy route that drops traffic", play: showPolicyRoute, next: []suggestion{
			{"kubectl edit vpc red", "remove the drop, or break its match"},
			{"kubectl describe vpc red", "conditions say what is wrong"},
		}},
	)
}

func showCluster(s *stage) {
	s.say("Three kubelets, each in namespaces of its own, run Weft from its Helm chart.")
	s.kubectl("get", "nodes")
}

func showTenants(s *stage) {
	s.say("Red and blue each get a Vpc, the Subnet 10.0.1.0/24, and a web server at 10.0.1.10.")
	s.apply("tenants.yaml", "red", "blue")
	s.say("The same address leads each client to its own tenant's server, on another node.")
	s.expect("Hello from red", "red/client", curl("10.0.1.10")...)
	s.expect("Hello from blue", "blue/client", curl("10.0.1.10")...)
	s.say("Blue's client is 10.0.1.30. Red cannot reach it, though the two share a node.")
	s.expectFailure("0 received", "red/client", ping("10.0.1.30")...)
}

func showPeering(s *stage) {
	s.say("Green has 10.0.2.0/24 and peers with red.")
	s.apply("peering.yaml", "green")
	s.expect("Hello from green", "red/client", curl("10.0.2.10")...)
	s.say("Blue has red's CIDR, but no peering.")
	s.expectFailure("curl:", "blue/client", curl("10.0.2.10")...)
}

func showPolicyRoute(s *stage) {
	s.say("Red now drops what matches: ip4.dst == 10.0.2.0/24 && tcp.dst == 80")
	s.apply("policy-route.yaml")
	s.expectFailure(timedOut, "red/client", curl("10.0.2.10")...)
	s.say("The same client's other traffic still passes.")
	s.expect("1 received", "red/client", ping("10.0.2.10")...)
}
