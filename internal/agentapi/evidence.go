package agentapi

import "encoding/json"

// What "weft bugreport" reads beside the reports: a list of Objects, the agent's recent log as a list of lines, and its goroutines as a string.
const (
	ObjectsPath    = "/v1/objects"
	LogPath        = "/v1/log"
	GoroutinesPath = "/v1/goroutines"
)

// Objects is all the objects of one resource, as the API server has them. They may hold secrets.
type Objects struct {
	// Resource is written like "vpcs.kubeovn.io".
	Resource string            `json:"resource"`
	Items    []json.RawMessage `json:"items"`
	// Error says why some or all are missing.
	Error string `json:"error,omitempty"`
}
