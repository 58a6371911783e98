package http2

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2/hpack"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// randomFields recur, and are often about as large as a prefix or a table can hold.
func randomFields(random *rand.Rand) (fields []hpack.HeaderField) {
	names := []string{"accept", "authorization", "cookie", "etag", "via", "x", "x_y", "x-" + strings.Repeat("n", 130)}
	lengths := []int{0, 0, 1, 1, 5, 5, 20, 20, 20, 126, 127, 128, 700, 3030, 4058, 4063, 4064, 5000}
	longest := 1 + random.IntN(len(lengths))
	for range random.IntN(1 << random.IntN(8)) {
		name := fmt.Sprint("x-", random.IntN(150))
		if random.IntN(2) == 0 {
			name = names[random.IntN(len(names))]
		}
		value := strings.Repeat([]string{"a", "A", "0", "~", "\xfe"}[random.IntN(5)], lengths[random.IntN(longest)])
		fields = append(fields, hpack.HeaderField{Name: name, Value: value, Sensitive: random.IntN(10) == 0})
	}
	return fields
}

// randomLimits are the sizes that a table is given between two blocks.
func randomLimits(random *rand.Rand) (limits []int) {
	for len(limits) < 2 && random.IntN(8-6*len(limits)) == 0 {
		limits = append(limits, []int{0, 33, 100, 1000, tableSize, tableSize, tableSize}[random.IntN(7)])
	}
	return limits
}

func sameFields(t *testing.T, got, want []hpack.HeaderField) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b hpack.HeaderField) bool { return a.Name == b.Name && a.Value == b.Value }) {
		t.Fatalf("got %.60v, want %.60v", got, want)
	}
}

func decodeOwn(d *decoder, block []byte) (fields []hpack.HeaderField, s section, err error) {
	s = section{header: new(message.Header), room: math.MaxInt32, length: -1}
	err = d.decode(block, &s, math.MaxInt32)
	for _, f := range s.header.Fields() {
		fields = append(fields, hpack.HeaderField{Name: string(f.Name), Value: string(f.Value)})
	}
	return fields, s, err
}

// decodeTheirs gives x/net each size update as a block, since it takes a second one only while its table is empty.
func decodeTheirs(d *hpack.Decoder, block []byte) ([]hpack.HeaderField, error) {
	for len(block) > 0 && block[0]&0xe0 == sizeUpdate {
		end := 1
		for more := block[0] == 0x3f; more && end < len(block); end++ {
			more = block[end] >= 0x80
		}
		if _, err := d.DecodeFull(block[:end]); err != nil {
			return nil, err
		}
		block = block[end:]
	}
	return d.DecodeFull(block)
}

func addSeeds(f *testing.F) {
	for seed := range uint64(40) {
		f.Add(seed)
	}
}

func FuzzXNetDecodesWhatIsEncoded(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, seed uint64) {
		random, own, theirs := rand.New(rand.NewPCG(seed, 0)), encoder{table: table{limit: tableSize}}, hpack.NewDecoder(tableSize, nil)
		for range 60 {
			for _, limit := range randomLimits(random) {
				own.resize(limit)
			}
			fields, block := randomFields(random), own.begin(nil)
			for _, f := range fields {
				if random.IntN(2) == 0 {
					f.Name = strings.ToUpper(f.Name)
				}
				block = own.field(block, []byte(f.Name), []byte(f.Value))
			}
			length := random.Int64() >> random.IntN(64)
			got, err := decodeTheirs(theirs, own.length(block, length))
			check(t, err)
			sameFields(t, got, append(fields, hpack.HeaderField{Name: "content-length", Value: fmt.Sprint(length)}))
			for _, f := range got {
				if f.Sensitive != (f.Name == "authorization" || f.Name == "cookie") {
					t.Fatalf("%s: never indexed is %v", f.Name, f.Sensitive)
				}
			}
		}
	})
}

func FuzzWhatXNetEncodesIsDecoded(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, seed uint64) {
		var block bytes.Buffer
		random, own, theirs := rand.New(rand.NewPCG(seed, 0)), decoder{table: table{limit: tableSize}}, hpack.NewEncoder(&block)
		for range 60 {
			for _, limit := range randomLimits(random) {
				theirs.SetMaxDynamicTableSize(uint32(limit))
			}
			block.Reset()
			fields := randomFields(random)
			for _, f := range fields {
				check(t, theirs.WriteField(f))
			}
			got, s, err := decodeOwn(&own, block.Bytes())
			check(t, err)
			check(t, s.fault)
			sameFields(t, got, fields)
		}
	})
}

// Whatever is accepted, x/net accepts too, with as many fields and the same table afterwards.
func FuzzDamagedBlocksAgainstXNet(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		var block bytes.Buffer
		theirs := hpack.NewEncoder(&block)
		for i := range 6 {
			_ = theirs.WriteField(hpack.HeaderField{Name: fmt.Sprint("x-", i%3), Value: strings.Repeat("v", random.IntN(4))}) // it cannot fail
		}
		block.Bytes()[random.IntN(block.Len())] = byte(random.Uint32())
		f.Add(block.Bytes()[:block.Len()-random.IntN(2)])
	}
	f.Fuzz(func(t *testing.T, block []byte) {
		own, theirs := decoder{table: table{limit: tableSize}}, hpack.NewDecoder(tableSize, nil)
		var s section
		refused := own.decode(block, &s, math.MaxInt32) != nil
		if refused {
			return
		}
		want, err := decodeTheirs(theirs, block)
		if err != nil && bytes.Contains(block, []byte{0x80, 0x80}) {
			return // an integer padded to ten bytes is too long for x/net alone
		}
		check(t, err)
		if s.count != len(want) {
			t.Fatalf("got %d fields, want %d", s.count, len(want))
		}
		for age := range own.count + 1 {
			want, err := theirs.DecodeFull(appendInteger(nil, indexed, 0x7f, staticEntries+1+int(age)))
			if (err == nil) != (age < own.count) {
				t.Fatalf("entry %d of %d: x/net says %v", age, own.count, err)
			}
			if err == nil {
				var f field
				own.get(age, &f)
				sameFields(t, []hpack.HeaderField{{Name: string(f.name()), Value: string(f.value())}}, want)
			}
		}
	})
}

func FuzzHuffmanAgainstXNet(f *testing.F) {
	for symbol := range 256 {
		coded := hpack.AppendHuffmanString(nil, "/path?a=b; "[:symbol%12]+string([]byte{byte(symbol)})+"0123456789abcdef"[:symbol%17])
		f.Add(coded)
		f.Add(coded[:len(coded)-1])
		f.Add(append(coded, 0xff))
	}
	f.Fuzz(func(t *testing.T, coded []byte) {
		got := bytes.NewBufferString("name: ")
		err := decodeHuffman(got, coded)
		want, wantErr := hpack.HuffmanDecodeToString(coded)
		if (err == nil) != (wantErr == nil) || err == nil && got.String() != "name: "+want {
			t.Fatalf("got %q, %v; want %q, %v", got, err, want, wantErr)
		}
	})
}
