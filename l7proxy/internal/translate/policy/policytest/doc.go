// Package policytest holds only tests. Each gives YAML to the standalone proxy,
// and has real clients and backends on loopback observe what a policy does.
package policytest
