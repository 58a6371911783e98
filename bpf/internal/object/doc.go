// Package object holds the compiled programs and their generated bindings. Run "make bpf" after editing bpf/src.
package object
