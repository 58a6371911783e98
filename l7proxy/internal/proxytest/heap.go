package proxytest

import "runtime"

// LiveHeap returns the bytes that the whole process keeps, so a test that calls it must not be parallel.
func LiveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what pools held
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
