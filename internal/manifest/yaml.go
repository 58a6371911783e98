package manifest

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlParser turns the documents of one file into values.
type yamlParser struct {
	linesBefore int // how many lines precede the current document
	aliasDepth  int
	aliasSize   int
}

func parseYAML(text string) (documents []*value, errs []*Error) {
	errs = scanYAML(text, func(document *value) { documents = append(documents, document) })
	return documents, errs
}

// scanYAML hands over each document before it parses the next.
func scanYAML(text string, take func(*value)) (errs []*Error) {
	var p yamlParser
	// YAML lets every document start with a byte-order mark, and the library allows only the first to.
	text = strings.ReplaceAll(text, "\n\ufeff", "\n")
	for _, chunk := range splitDocuments(text) {
		parsed, err := p.parse(chunk)
		for _, document := range parsed {
			take(document)
		}
		if err != nil {
			errs = append(errs, err)
		}
		p.linesBefore += strings.Count(chunk, "\n")
	}
	return errs
}

// splitDocuments cuts before each "---" line, so that each document is parsed
// alone. A "%YAML" directive stays with the document that follows it.
func splitDocuments(text string) []string {
	var chunks []string
	start, end, afterDirective := 0, 0, false
	for line := range strings.Lines(text) {
		rest, isMarker := strings.CutPrefix(line, "---")
		isMarker = isMarker && (rest == "" || strings.ContainsAny(rest[:1], " \t\n"))
		isDirective := strings.HasPrefix(line, "%YAML") || strings.HasPrefix(line, "%TAG")
		if (isMarker || isDirective) && !afterDirective {
			chunks = append(chunks, text[start:end])
			start = end
		}
		afterDirective = isDirective || afterDirective && !isMarker
		end += len(line)
	}
	return append(chunks, text[start:])
}

func (p *yamlParser) parse(chunk string) ([]*value, *Error) {
	var documents []*value
	// The library knows only YAML 1.1, of which manifests use nothing that 1.2 changed.
	chunk = strings.Replace(chunk, "%YAML 1.2\n", "%YAML 1.1\n", 1)
	decoder := yaml.NewDecoder(strings.NewReader(chunk))
	for {
		var node yaml.Node
		switch err := decoder.Decode(&node); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return documents, p.syntaxError(chunk, err)
		}
		document, err := p.convert(node.Content[0], 0)
		if err != nil {
			return documents, err
		}
		if document.kind != nullKind {
			documents = append(documents, document)
		}
	}
}

var yamlErrorPattern = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// likelyCauses explain a syntax error better than the parser, which names the
// place where it gave up. They are tried only on a document that has one.
var likelyCauses = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile(`\x00`), "the line has a zero byte; save the file as UTF-8"},
	{regexp.MustCompile(`\{\{-? *[.$a-z]`), templateRemedy},
	{regexp.MustCompile("(?m)^```"), "this is a Markdown fence; remove the line"},
	{regexp.MustCompile(`(?m)^[ \t]*//`), `this is no comment in YAML or JSON; remove it, or in YAML start it with "#"`},
	{
		regexp.MustCompile(`(?m)^[ -]*([\w./-]+:)?\x{a0}`),
		"the line has a no-break space, as text copied from a web page does; retype its spaces",
	},
	{regexp.MustCompile(`(?m)^ *\t[ \t]*[^\s#]`), "the line is indented with a tab; use spaces"},
}

const templateRemedy = `this looks like a template; render it first, as in "helm template CHART | weft check -f -"`

func (p *yamlParser) syntaxError(chunk string, err error) *Error {
	lineOf := func(offset int) int { return p.linesBefore + 1 + strings.Count(chunk[:offset], "\n") }
	message, line := err.Error(), lineOf(0)
	if found := yamlErrorPattern.FindStringSubmatch(message); found != nil {
		message = message[len(found[0]):]
		if n, err := strconv.Atoi(found[1]); err == nil {
			line = p.linesBefore + n
		}
	}
	for _, cause := range likelyCauses {
		if at := cause.pattern.FindStringIndex(chunk); at != nil {
			return errorAt(lineOf(at[0]), "bad YAML: %s (at line %d: %s)", cause.message, line, message)
		}
	}
	return errorAt(line, "bad YAML: %s; check the indentation and quotes from this line on", message)
}

func (p *yamlParser) convert(node *yaml.Node, depth int) (*value, *Error) {
	const bytesPerValue = 16
	line := p.linesBefore + node.Line
	if depth > MaxDepth {
		return nil, tooDeep(line)
	}
	if p.aliasDepth > 0 {
		p.aliasSize += bytesPerValue + len(node.Value)
		if p.aliasSize > MaxAliasSize {
			return nil, errorAt(line, "the file's aliases stand for more than %d MiB; use fewer", MaxAliasSize>>20)
		}
	}
	switch node.Kind {
	case yaml.AliasNode:
		p.aliasDepth++
		defer func() { p.aliasDepth-- }()
		return p.convert(node.Alias, depth)
	case yaml.MappingNode:
		return p.mapping(node, line, depth+1)
	case yaml.SequenceNode:
		list := &value{kind: listKind, line: line}
		for _, child := range node.Content {
			item, err := p.convert(child, depth+1)
			if err != nil {
				return nil, err
			}
			list.items = append(list.items, item)
		}
		return list, nil
	default:
		return scalar(node, line)
	}
}

func (p *yamlParser) mapping(node *yaml.Node, line, depth int) (*value, *Error) {
	var fields []field
	for pair := range slices.Chunk(node.Content, 2) {
		key, err := p.convert(pair[0], depth)
		if err != nil {
			return nil, err
		}
		content, err := p.convert(pair[1], depth)
		switch {
		case err != nil:
			return nil, err
		case key.kind == mappingKind:
			return nil, errorAt(key.line, "a key is a mapping; %s", templateRemedy)
		case key.kind == listKind || key.kind == nullKind:
			return nil, errorAt(key.line, "a key is %v; make it a string", key.kind)
		case pair[0].ShortTag() == "!!merge":
			fields, err = appendMerged(fields, content)
			if err != nil {
				return nil, err
			}
		default:
			fields = append(fields, field{key: key.text, line: key.line, value: content})
		}
	}
	return newMapping(line, fields), nil
}

// appendMerged adds the fields of "<<: source". Of several sources the first wins.
func appendMerged(fields []field, source *value) ([]field, *Error) {
	sources := []*value{source}
	if source.kind == listKind {
		sources = source.items
	}
	for _, mapping := range slices.Backward(sources) {
		if mapping.kind != mappingKind {
			return nil, errorAt(mapping.line, `"<<" is given %v; merge only mappings`, mapping.kind)
		}
		for _, f := range mapping.fields {
			f.merged = true
			fields = append(fields, f)
		}
	}
	return fields, nil
}

// oldBooleans are YAML 1.1's, which kubectl still honours when they are unquoted.
var oldBooleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
}

func scalar(node *yaml.Node, line int) (*value, *Error) {
	if truth, isBool := oldBooleans[node.Value]; isBool && node.Style == 0 {
		return &value{kind: boolKind, line: line, text: strconv.FormatBool(truth)}, nil
	}
	kind := numberKind
	switch tag := node.ShortTag(); tag {
	case "!!null":
		return &value{kind: nullKind, line: line}, nil
	case "!!bool":
		kind = boolKind
	case "!!int", "!!float":
	case "!!binary":
		kind = stringKind
	default:
		// "match: !ct.est && tcp" would lose its first word, and with it its meaning.
		if !strings.HasPrefix(tag, "!!") {
			return nil, errorAt(line, "YAML takes %q for a tag and drops it; put the whole value in quotes", tag)
		}
		return &value{kind: stringKind, line: line, text: node.Value}, nil
	}
	var decoded any
	if err := node.Decode(&decoded); err != nil {
		return nil, errorAt(line, "%q is not %v; remove its tag", node.Value, kind)
	}
	if text, isString := decoded.(string); isString {
		return &value{kind: stringKind, line: line, text: text}, nil
	}
	encoded, err := json.Marshal(decoded)
	if err != nil {
		return nil, errorAt(line, "%q is not a finite number; put it in quotes if it is text", node.Value)
	}
	return &value{kind: kind, line: line, text: string(encoded)}, nil
}
