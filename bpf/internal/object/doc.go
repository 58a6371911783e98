// Package object holds the compiled programs and their generated bindings. Run "make bpf" after editing bpf/src.
//
// It touches the kernel only when a caller has it load the programs and maps.
package object
