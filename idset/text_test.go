package idset_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/idset"
)

var parsers = map[string]func(string) (idset.Set, error){"list": idset.Parse, "mask": idset.ParseMask}

func TestParsers(t *testing.T) {
	for _, test := range []struct{ parser, text, want string }{
		{"list", "", ""},
		{"list", " \r\n", ""},
		{"list", "0-3,8\n", "0-3,8"},
		{"list", " 8 , 2 - 3 ,3, 0,1", "0-3,8"},
		{"list", "63-64,5-5", "5,63-64"},
		{"list", "0-8191", "0-8191"},
		{"mask", "0", ""},
		{"mask", "00000001,000000Ff\n", "0-7,32"},
		{"mask", "0x00000001,,0x0", "64"},
		{"mask", strings.Repeat("0,", 300) + "1", "0"},
		{"mask", "80000000" + strings.Repeat(",0", 255), "8191"},
	} {
		if got, err := parsers[test.parser](test.text); err != nil || got.String() != test.want {
			t.Errorf("%s %.40q = %q, %v; want %q", test.parser, test.text, got, err, test.want)
		}
	}
}

func TestParsersNameTheFault(t *testing.T) {
	for _, test := range []struct{ parser, text, cause string }{
		{"list", "3-1", "runs backwards"},
		{"list", "1,,2", "missing"},
		{"list", "-1", "missing"},
		{"list", "1-", "missing"},
		{"list", "1-2-3", "not a number"},
		{"list", "+1", "not a number"},
		{"list", "1 2", "not a number"},
		{"list", "8192", "limit of 8191"},
		{"list", "0-" + strings.Repeat("9", 1000), "limit of 8191"},
		{"mask", "", "hexadecimal"},
		{"mask", "1,", "hexadecimal"},
		{"mask", "fg", "hexadecimal"},
		{"mask", "100000000", "32-bit"},
		{"mask", "1" + strings.Repeat(",0", 256), "limit of 8191"},
	} {
		_, err := parsers[test.parser](test.text)
		if err == nil || !strings.Contains(err.Error(), test.cause) || len(err.Error()) > 200 {
			t.Errorf("%s %.40q: got %v, want a short error with %q", test.parser, test.text, err, test.cause)
		}
	}
}

func TestMask(t *testing.T) {
	for want, set := range map[string]idset.Set{"00000000": {}, "80000001": idset.Of(0, 31), "00000001,00000000,00000002": idset.Of(1, 64)} {
		if got := set.Mask(); got != want {
			t.Errorf("the mask of %q is %s, want %s", set, got, want)
		}
	}
}

func TestJSON(t *testing.T) {
	type record struct {
		CPUs idset.Set `json:"cpus,omitzero"`
		None idset.Set `json:"none,omitzero"`
	}
	const text = `{"cpus":"1-2,9"}`
	var r record
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		t.Fatal(err)
	}
	if json.Unmarshal([]byte(`{"cpus":"x"}`), &r) == nil {
		t.Error("a bad list was accepted")
	}
	if got, err := json.Marshal(r); err != nil || string(got) != text {
		t.Errorf("got %s, %v", got, err)
	}
}

func survivesText(set idset.Set) bool {
	fromList, listErr := idset.Parse(set.String())
	fromMask, maskErr := idset.ParseMask(set.Mask())
	return listErr == nil && maskErr == nil && reflect.DeepEqual(fromList, set) && reflect.DeepEqual(fromMask, set)
}

func TestSetsSurviveText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		if set := idset.Of(ids.Draw(t, "ids")...); !survivesText(set) {
			t.Fatalf("%q, or %s, reads back as another set", set, set.Mask())
		}
	})
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"0-3,8", "8191", " 1 - 2 ", "0x1,,ffffffff", "00000001,000000ff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for name, parse := range parsers {
			set, err := parse(text)
			if err != nil && !set.IsZero() || set.Max() >= idset.Limit || !survivesText(set) {
				t.Errorf("%s %q = %q, %v", name, text, set, err)
			}
		}
	})
}
