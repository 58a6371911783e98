// Package ovn translates the network model into northbound rows, and keeps
// the database equal to them.
//
// Translation does no I/O. The Applier compares with what the database really
// holds, so it also repairs drift. It touches only rows that carry Weft's tag,
// and leaves them in place when it stops.
package ovn
