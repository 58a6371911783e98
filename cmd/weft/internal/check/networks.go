package check

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

func (r *run) checkNetworks() {
	input := network.Input{
		Vpcs:    decodeAll[kubeovnv1.Vpc](r, kubeovnv1.SchemeGroupVersion),
		Subnets: decodeAll[kubeovnv1.Subnet](r, kubeovnv1.SchemeGroupVersion),
		IPPools: decodeAll[kubeovnv1.IPPool](r, kubeovnv1.SchemeGroupVersion),
	}
	model, problems := network.Resolve(r.config, input)
	r.network = model

	// The agent looks no further into a Subnet whose Vpc is absent. Here that Vpc
	// is probably in the cluster, so a second pass supposes that it exists.
	if supposed := absentVpcs(input, model); len(supposed) > 0 {
		input.Vpcs = append(input.Vpcs, supposed...)
		var further problem.List
		model, further = network.Resolve(r.config, input)
		problems = slices.DeleteFunc(problems, func(p problem.Problem) bool { return p.Object.Kind == "IPPool" })
		problems = append(problems, slices.DeleteFunc(further, func(p problem.Problem) bool { return p.Object.Kind == "Vpc" })...)
	}
	r.problems = append(r.problems, problems...)
	r.checkWorkloads(model)
}

func absentVpcs(input network.Input, model *network.Model) []*kubeovnv1.Vpc {
	var absent []*kubeovnv1.Vpc
	seen := make(map[string]bool)
	for _, subnet := range input.Subnets {
		if name := subnet.Spec.Vpc; name != "" && model.Vpcs[name] == nil && !seen[name] {
			seen[name] = true
			absent = append(absent, &kubeovnv1.Vpc{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	}
	return absent
}
