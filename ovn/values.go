package ovn

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ovn-org/libovsdb/ovsdb"

	"github.com/weftnet/weft/ovn/northbound"
)

// This file is the edge between typed rows and libovsdb's untyped notation.

func stringMap(column reflect.Value) map[string]string {
	m, _ := reflect.TypeAssert[map[string]string](column)
	return m
}

func stringSet(column reflect.Value) []string {
	s, _ := reflect.TypeAssert[[]string](column)
	return s
}

// sameValue compares two columns. A set has no order.
func sameValue(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Map:
		return maps.Equal(stringMap(a), stringMap(b))
	case reflect.Slice:
		return slices.Equal(slices.Sorted(slices.Values(stringSet(a))), slices.Sorted(slices.Values(stringSet(b))))
	default:
		return reflect.DeepEqual(a.Interface(), b.Interface())
	}
}

// isEmpty reports whether a column is an empty set or map, which is what an insert that leaves it out stores.
func isEmpty(column reflect.Value) bool {
	switch column.Kind() {
	case reflect.Map, reflect.Slice:
		return column.Len() == 0
	default:
		return column.Kind() == reflect.Pointer && column.IsNil()
	}
}

func hasNUL(column reflect.Value) bool {
	column = reflect.Indirect(column)
	switch column.Kind() {
	case reflect.String:
		return strings.ContainsRune(column.String(), 0)
	case reflect.Map, reflect.Slice:
		for key, member := range column.Seq2() {
			if hasNUL(key) || hasNUL(member) {
				return true
			}
		}
	}
	return false
}

func byUUID(uuid string) []ovsdb.Condition {
	return []ovsdb.Condition{ovsdb.NewCondition(northbound.ColumnUUID, ovsdb.ConditionEqual, ovsdb.UUID{GoUUID: uuid})}
}

func ovsSet[T any](members []T) ovsdb.OvsSet {
	set := ovsdb.OvsSet{GoSet: make([]any, len(members))}
	for i, member := range members {
		set.GoSet[i] = member
	}
	return set
}

func uuidSet(uuids []string) ovsdb.OvsSet {
	typed := make([]ovsdb.UUID, len(uuids))
	for i, uuid := range uuids {
		typed[i] = ovsdb.UUID{GoUUID: uuid}
	}
	return ovsSet(typed)
}

func ovsMap(pairs map[string]string) ovsdb.OvsMap {
	m := ovsdb.OvsMap{GoMap: make(map[any]any, len(pairs))}
	for key, value := range pairs {
		m.GoMap[key] = value
	}
	return m
}

func appendMutation(mutations []ovsdb.Mutation, column string, mutator ovsdb.Mutator, uuids []string) []ovsdb.Mutation {
	if len(uuids) == 0 {
		return mutations
	}
	return append(mutations, ovsdb.Mutation{Column: column, Mutator: mutator, Value: uuidSet(uuids)})
}

// mapMutations turns have into want. An insert never overwrites a key, so changed keys are deleted first.
func mapMutations(column string, want, have map[string]string) []ovsdb.Mutation {
	var stale []string
	for key, value := range have {
		if wanted, ok := want[key]; !ok || wanted != value {
			stale = append(stale, key)
		}
	}
	fresh := map[string]string{}
	for key, value := range want {
		if had, ok := have[key]; !ok || had != value {
			fresh[key] = value
		}
	}
	var mutations []ovsdb.Mutation
	if len(stale) > 0 {
		mutations = append(mutations, ovsdb.Mutation{Column: column, Mutator: ovsdb.MutateOperationDelete, Value: ovsSet(stale)})
	}
	if len(fresh) > 0 {
		mutations = append(mutations, ovsdb.Mutation{Column: column, Mutator: ovsdb.MutateOperationInsert, Value: ovsMap(fresh)})
	}
	return mutations
}
