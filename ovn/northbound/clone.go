package northbound

import (
	"maps"
	"reflect"
	"slices"

	"github.com/ovn-org/libovsdb/model"
)

// libovsdb copies a row several times for each update. Without these methods it does so through JSON.

func (r *Router) CloneModel() model.Model       { return clone(r) }
func (r *RouterPort) CloneModel() model.Model   { return clone(r) }
func (r *StaticRoute) CloneModel() model.Model  { return clone(r) }
func (r *Policy) CloneModel() model.Model       { return clone(r) }
func (r *Switch) CloneModel() model.Model       { return clone(r) }
func (r *SwitchPort) CloneModel() model.Model   { return clone(r) }
func (r *ACL) CloneModel() model.Model          { return clone(r) }
func (r *LoadBalancer) CloneModel() model.Model { return clone(r) }
func (r *AddressSet) CloneModel() model.Model   { return clone(r) }
func (r *PortGroup) CloneModel() model.Model    { return clone(r) }

func (r *Router) CloneModelInto(to model.Model)       { cloneInto(r, to) }
func (r *RouterPort) CloneModelInto(to model.Model)   { cloneInto(r, to) }
func (r *StaticRoute) CloneModelInto(to model.Model)  { cloneInto(r, to) }
func (r *Policy) CloneModelInto(to model.Model)       { cloneInto(r, to) }
func (r *Switch) CloneModelInto(to model.Model)       { cloneInto(r, to) }
func (r *SwitchPort) CloneModelInto(to model.Model)   { cloneInto(r, to) }
func (r *ACL) CloneModelInto(to model.Model)          { cloneInto(r, to) }
func (r *LoadBalancer) CloneModelInto(to model.Model) { cloneInto(r, to) }
func (r *AddressSet) CloneModelInto(to model.Model)   { cloneInto(r, to) }
func (r *PortGroup) CloneModelInto(to model.Model)    { cloneInto(r, to) }

func cloneInto[T any](row *T, to model.Model) {
	reflect.ValueOf(to).Elem().Set(reflect.ValueOf(*clone(row)))
}

func clone[T any](row *T) *T {
	copied := *row
	fields := reflect.ValueOf(&copied).Elem()
	for i := range fields.NumField() {
		switch column := fields.Field(i).Addr().Interface().(type) {
		case *[]string:
			*column = slices.Clone(*column)
		case *map[string]string:
			*column = maps.Clone(*column)
		case **string:
			*column = clonePointer(*column)
		case **bool:
			*column = clonePointer(*column)
		}
	}
	return &copied
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
