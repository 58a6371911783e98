package agentapi

import "encoding/json"

// What "weft bugreport" reads beside the reports.
const (
	ObjectsPath    = "/v1/objects"    // a list of Objects
	LogPath        = "/v1/log"        // the agent's recent log, as a list of lines
	GoroutinesPath = "/v1/goroutines" // a string
)

// Objects is all the objects of one resource, as the API server has them. They may hold secrets.
type Objects struct {
	// Resource is written like "vpcs.kubeovn.io".
	Resource string            `json:"resource"`
	Items    []json.RawMessage `json:"items"`
	// Error says why some or all are missing.
	Error string `json:"error,omitempty"`
}
