package check

import (
	"maps"
	"slices"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/problem"
)

// checkMetadata applies the API server's rules for names, labels and annotations.
func checkMetadata(object *manifest.Object, report problem.Reporter) {
	var meta metav1.ObjectMeta
	object.DecodeField("metadata", &meta) // Faults of type are reported with the whole object's.

	const spelling = `lower-case letters, digits and "-", with a letter or digit at each end`
	switch {
	case object.Name == "" && meta.GenerateName == "":
		report.Invalid("metadata.name", "InvalidName", "is missing; name the object")
	case object.Name != "" && len(validation.IsDNS1123Subdomain(object.Name)) > 0:
		report.Invalid("metadata.name", "InvalidName", "%q is not a valid name; use up to 253 %s", object.Name, spelling)
	}
	if object.Namespace != "" && len(validation.IsDNS1123Label(object.Namespace)) > 0 {
		report.Invalid("metadata.namespace", "InvalidName", "%q is not a valid namespace; use up to 63 %s", object.Namespace, spelling)
	}
	for _, key := range slices.Sorted(maps.Keys(meta.Labels)) {
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(meta.Labels[key])...); len(faults) > 0 {
			report.Invalid("metadata.labels["+key+"]", "InvalidLabel", "%s", faults[0])
		}
	}
	for _, fault := range apivalidation.ValidateAnnotations(meta.Annotations, field.NewPath("metadata", "annotations")) {
		report.Invalid(fault.Field, "InvalidAnnotation", "%s", fault.ErrorBody())
	}
}
