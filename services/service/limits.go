package service

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// ReportSpec names what a Service's spec alone shows that Weft may not serve.
func ReportSpec(spec *corev1.ServiceSpec, report problem.Reporter) {
	if len(spec.ExternalIPs) > 0 {
		report.Warning("spec.externalIPs", "AddressNotUsable",
			"are served only inside the chart's externalIPRanges, which is empty by default; add them there")
	}
	(&Service{spec: spec}).reportSCTP(report)
}

func (s *Service) isExposed() bool {
	return s.spec.Type != corev1.ServiceTypeClusterIP && s.spec.Type != "" || len(s.spec.ExternalIPs) > 0
}

func (s *Service) reportSCTP(report problem.Reporter) {
	needsBPF := s.isExposed() || s.shared || s.internallyLocal() || s.spec.TrafficDistribution != nil
	for i, p := range s.spec.Ports {
		if p.Protocol == corev1.ProtocolSCTP && needsBPF {
			report.Unsupported(fmt.Sprintf("spec.ports[%d]", i),
				"SCTP is served only at the ClusterIP, to pods, by endpoints on any node: "+
					"node ports, external addresses, sharing and traffic policies need TCP or UDP")
		}
	}
}

func (s *Service) reportBPFLimits(report problem.Reporter) {
	s.reportSCTP(report)
	if s.shared && slices.ContainsFunc(s.ports, func(p port) bool { return !p.isIn(network.DefaultVpc) }) {
		report.Unsupported("", "is listed in the chart's sharedServices, but only endpoints in the default VPC can be shared")
	}
	if s.isExposed() && slices.ContainsFunc(s.ports, func(p port) bool { return len(p.endpoints) > 1 }) {
		report.Warning("spec.selector", "SeveralVpcs",
			"selects pods in several VPCs, and node ports and external addresses lead into only one; make a Service for each")
	}
}

func (s *Service) reportOVNLimits(report problem.Reporter) {
	const anyNode = "is not acted on for pods with --services=ovn: they reach endpoints on every node"
	if s.internallyLocal() {
		report.Unsupported("spec.internalTrafficPolicy", anyNode)
	}
	if s.spec.TrafficDistribution != nil {
		report.Unsupported("spec.trafficDistribution", anyNode)
	}
}

// reportAnnotations passes over those that agree with the outcome, as Kube-OVN leaves them on every Service.
func (s *Service) reportAnnotations(object *corev1.Service, report problem.Reporter) {
	for _, key := range []string{network.AnnotationPrefix + "vpc", network.AnnotationLogicalRouter} {
		vpc := object.Annotations[key]
		if vpc != "" && !slices.ContainsFunc(s.ports, func(p port) bool { return p.isIn(vpc) }) {
			report.Unsupported(network.AnnotationField(key),
				"is not acted on: a Service is in the VPC of its pods, or else of its namespace; bind the namespace to Vpc %q", vpc)
		}
	}
}
