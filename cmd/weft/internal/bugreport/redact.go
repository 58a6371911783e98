package bugreport

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	mask = "REDACTED"
	// minEcho is the length from which a masked value is also looked for in other text. Shorter ones would mask ordinary words.
	minEcho = 8
)

// freeText names the fields in which users write what may be a credential: header and query values,
// bodies, probes' payloads and rate limits' conditions. Everything below such a field is masked.
var freeText = []string{
	"value", "values", "inline", "text", "binary", "predicate", "expression", "config", "options", "attributes", "customtags", "tags",
}

// addresses names the fields whose own "value" says where traffic goes, and is no credential.
var addresses = []string{"path", "addresses", "sourcecidr", "methods", "statuscodes", "matchexpressions"}

var (
	credentialName = regexp.MustCompile(`(?i)password|passwd|token|credential|secret$|(api|auth|private|session)_?key`)
	ownAnnotation  = regexp.MustCompile(`^(ovn\.kubernetes\.io|weftnet\.io)/`)

	// Credentials that can be told by their form, each with the text to put in its place.
	forms = []struct {
		pattern     *regexp.Regexp
		replacement string
	}{
		{regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*-----|$)`), mask},
		{regexp.MustCompile(`eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`), mask},
		{regexp.MustCompile(`(://)[^/\s"]*@`), "${1}" + mask + "@"},
		{regexp.MustCompile(`(?i)\b(bearer|basic) [\w.~+/=-]{8,}`), "${1} " + mask},
		{regexp.MustCompile(`(?i)((?:password|passwd|token|secret|key)=)("(?:[^"\\]|\\.)*"|[^\s&"\\]+)`), "${1}" + mask},
		{regexp.MustCompile(`(/[^\s"?]*\?)[^\s"=]+=[^\s"\\]*`), "${1}" + mask},
	}
)

// redactor masks fields of objects by name, and then masks their values wherever else they turn up.
type redactor struct {
	masked map[string]bool
	echoes *strings.Replacer
}

// object returns a decoded object with its sensitive fields masked.
func (r *redactor) object(raw json.RawMessage) any {
	var decoded any
	_ = json.Unmarshal(raw, &decoded) // It was JSON already.
	return r.field("", "", decoded, false)
}

func (r *redactor) field(parent, name string, value any, sensitive bool) any {
	lower := strings.ToLower(name)
	switch {
	case parent == "annotations" && !ownAnnotation.MatchString(name):
		// These values are not searched for elsewhere: Weft never quotes them, and Helm's would mask a namespace's name everywhere.
		return mask
	case slices.Contains(freeText, lower) && !slices.Contains(addresses, parent):
		sensitive = true
	}
	sensitive = sensitive || credentialName.MatchString(name)
	switch value := value.(type) {
	case map[string]any:
		delete(value, "managedFields")
		for key, member := range value {
			value[key] = r.field(lower, key, member, sensitive)
		}
	case []any:
		for i, item := range value {
			value[i] = r.field(parent, name, item, sensitive)
		}
	case string:
		if sensitive && value != "" {
			r.remember(value, credentialName.MatchString(name))
			return mask
		}
	}
	return value
}

func (r *redactor) remember(value string, isCredential bool) {
	if len(value) < minEcho && (!isCredential || len(value) < minEcho/2) {
		return
	}
	if r.masked == nil {
		r.masked = map[string]bool{}
	}
	// Messages quote values, and the log quotes messages.
	for range 3 {
		r.masked[value] = true
		quoted := strconv.Quote(value)
		value = quoted[1 : len(quoted)-1]
	}
}

// text masks what has been masked in objects, and what looks like a credential. Every object must have been seen.
func (r *redactor) text(text string) string {
	if r.echoes == nil {
		var pairs []string
		// Longest first, so that a value that holds another is masked whole.
		for _, value := range slices.SortedFunc(maps.Keys(r.masked), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
			pairs = append(pairs, value, mask)
		}
		r.echoes = strings.NewReplacer(pairs...)
	}
	text = r.echoes.Replace(text)
	for _, form := range forms {
		text = form.pattern.ReplaceAllString(text, form.replacement)
	}
	return text
}

// strings applies text to each string in a decoded value, which keeps JSON valid.
func (r *redactor) strings(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			value[key] = r.strings(member)
		}
	case []any:
		for i, item := range value {
			value[i] = r.strings(item)
		}
	case string:
		return r.text(value)
	}
	return value
}
