package machinestate

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/berth/berth/placement"
)

func format1(tb testing.TB) string {
	text, err := os.ReadFile("testdata/format1.json")
	if err != nil {
		tb.Fatal(err)
	}
	return string(text)
}

// readAndWrite returns the object that says what was read from another.
func readAndWrite(text string) (*MachineState, *placement.State, error) {
	var object MachineState
	if err := json.Unmarshal([]byte(text), &object); err != nil {
		return nil, nil, err
	}
	rules, idle, err := object.ReadSpec()
	if err != nil {
		return nil, nil, err
	}
	status, held, err := object.ReadStatus(idle)
	if err != nil {
		return nil, nil, err
	}
	again, err := New(object.Name, SpecOf(idle, rules), status)
	return again, held, err
}

func TestFormat1OpensWhole(t *testing.T) {
	again, held, err := readAndWrite(format1(t))
	if err != nil {
		t.Fatal(err)
	}
	text, _ := json.Marshal(again)
	var got, want any
	if json.Unmarshal(text, &got) != nil || json.Unmarshal([]byte(format1(t)), &want) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it is written as %s", text)
	}
	if free := held.FreeCPUs().String(); free != "3" {
		t.Errorf("CPUs %s are free", free)
	}
}

func TestAFaultyObjectIsNamed(t *testing.T) {
	for _, test := range []struct{ from, to, want string }{
		{`"format": 1, "placement": "joint"`, `"format": 2, "placement": 7`, "upgrade"},
		{`"joint"`, `"noop"`, "spec: "},
		{`"machine"`, `"other"`, "no machine"},
		{`"spec"`, `"other"`, ErrWithdrawn.Error()},
		{`{"cpus": "1"}`, `{"cpus": "2"}`, "another pod holds CPUs 2"},
		{`"others": [`, `"others": [null, `, "status: "},
		{`"others": [`, `"inUse": [{"resource": "memory", "node": 0, "bytes": -1}], "others": [`, "status: inUse: -1 bytes"},
	} {
		if _, _, err := readAndWrite(strings.Replace(format1(t), test.from, test.to, 1)); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(format1(f))
	f.Fuzz(func(t *testing.T, text string) {
		again, _, err := readAndWrite(text)
		if err != nil {
			return
		}
		written, _ := json.Marshal(again)
		if _, _, err := readAndWrite(string(written)); err != nil {
			t.Errorf("what was written cannot be read: %v", err)
		}
	})
}
