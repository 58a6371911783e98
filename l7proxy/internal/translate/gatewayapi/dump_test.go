package gatewayapi

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// dump writes all of a Result as text. Statuses show reasons, and leave the messages to the problems.
func dump(r *Result) string {
	var out strings.Builder
	for _, l := range r.Table.Listeners {
		routes, streams := l.Routes, l.Streams
		l.Routes, l.Streams = nil, nil
		fmt.Fprintln(&out, "listener", brief(reflect.ValueOf(l)))
		for _, route := range routes {
			for _, rule := range route.Rules {
				shown := *rule
				shown.Name, shown.Route = "", ""
				fmt.Fprintln(&out, " ", rule.Name, route.Hostnames, brief(reflect.ValueOf(shown)))
			}
		}
		for _, stream := range streams {
			fmt.Fprintln(&out, " ", brief(reflect.ValueOf(stream)))
		}
	}
	for verdict := range r.Verdicts(nil) {
		status := verdict.Status()
		fmt.Fprintln(&out, strings.TrimSpace(fmt.Sprint("status ", verdict.Ref, " ", reasons(status.Conditions))))
		for _, address := range status.Addresses {
			fmt.Fprintln(&out, "  address", address.Value)
		}
		for _, l := range status.Listeners {
			fmt.Fprintf(&out, "  listener %s routes=%d %s\n", l.Name, l.AttachedRoutes, reasons(l.Conditions))
		}
		for _, p := range status.Parents {
			fmt.Fprintln(&out, "  parent", p.ParentRef.Name, p.ControllerName, reasons(p.Conditions))
		}
		for _, a := range status.Ancestors {
			fmt.Fprintln(&out, "  ancestor", a.AncestorRef.Name, a.ControllerName, reasons(a.Conditions))
		}
	}
	for _, p := range r.Problems() {
		fmt.Fprintln(&out, p.Class, p.Error())
	}
	return out.String()
}

func reasons(conditions []metav1.Condition) string {
	return strings.Join(convert(conditions, func(c metav1.Condition) string {
		text := c.Type
		if c.Status != metav1.ConditionTrue {
			text = "!" + text
		}
		if c.Reason != c.Type {
			text += "(" + c.Reason + ")"
		}
		return text
	}), " ")
}

// brief prints the parts of a value that are not zero.
func brief(v reflect.Value) string {
	switch value := v.Interface().(type) {
	case x509.CertPool, tls.Certificate, table.Stage, table.HealthCheck:
		return fmt.Sprintf("%T", value)
	case fmt.Stringer:
		return value.String()
	}
	var parts []string
	switch v.Kind() {
	case reflect.Pointer:
		return brief(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			parts = append(parts, brief(v.Index(i)))
		}
		return "[" + strings.Join(parts, " ") + "]"
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && !value.IsZero() {
				parts = append(parts, field.Name+":"+brief(value))
			}
		}
		return "{" + strings.Join(parts, " ") + "}"
	}
	return fmt.Sprint(v.Interface())
}
