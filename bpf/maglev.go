package bpf

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/internal/maglev"
)

const maglevChunk = len(object.CacheMaglevChunk{}.Backend)

// maglevSize returns a prime that gives each of up to 1,000 backends at least 63 slots, or 0 if there is no choice to make.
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

// maglevTable returns the table as the map stores it. Each slot holds an index into backends.
// Only a backend's address and port are hashed, so every node builds the same table.
func maglevTable(backends []object.CacheBackend, size uint32) []object.CacheMaglevChunk {
	if size == 0 {
		return nil
	}
	hashed := make([]maglev.Backend[uint16], len(backends))
	for i, b := range backends {
		sum := sha256.Sum256(binary.BigEndian.AppendUint16(decodeAddress(b.Address).AsSlice(), swapPort(b.Port)))
		hashed[i] = maglev.Backend[uint16]{
			ID:         uint16(i),
			OffsetHash: uint64(binary.BigEndian.Uint32(sum[:])),
			SkipHash:   uint64(binary.BigEndian.Uint32(sum[4:])),
		}
	}
	slots := maglev.Table(int(size), hashed)
	chunks := make([]object.CacheMaglevChunk, maglevChunks(size))
	for i := range chunks {
		copy(chunks[i].Backend[:], slots[i*maglevChunk:])
	}
	return chunks
}
