package bpf

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/weftnet/weft/bpf/internal/object"
)

const maglevChunk = len(object.CacheMaglevChunk{}.Backend)

// maglevSize returns a prime that gives each of up to 1,000 backends at least 63 places, or 0 if there is no choice to make.
func maglevSize(backends int) uint32 {
	switch {
	case backends < 2:
		return 0
	case backends <= 16:
		return 1021
	case backends <= 256:
		return 16381
	default:
		return 65521
	}
}

func maglevChunks(size uint32) int { return (int(size) + maglevChunk - 1) / maglevChunk }

// maglevTable lets the backends take turns to claim their most preferred free place. Preferences
// depend on a backend's address alone, so every node builds the same table, and a change moves few places.
func maglevTable(backends []object.CacheBackend, size uint32) []object.CacheMaglevChunk {
	if size == 0 {
		return nil
	}
	next, skip := make([]uint32, len(backends)), make([]uint32, len(backends))
	for i, b := range backends {
		sum := sha256.Sum256(binary.BigEndian.AppendUint16(decodeAddress(b.Address).AsSlice(), swapPort(b.Port)))
		next[i], skip[i] = binary.BigEndian.Uint32(sum[:])%size, binary.BigEndian.Uint32(sum[4:])%(size-1)+1
	}
	table, taken := make([]object.CacheMaglevChunk, maglevChunks(size)), make([]bool, size)
	for turn := range int(size) {
		i := turn % len(backends)
		for taken[next[i]] {
			next[i] = (next[i] + skip[i]) % size
		}
		place := int(next[i])
		taken[place], table[place/maglevChunk].Backend[place%maglevChunk] = true, uint16(i)
	}
	return table
}
