package berth

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestARequestWithClaimsIsNotStored(t *testing.T) {
	m, r := started(t, onDisk(t, testOptions(Joint))), pod("db", app("c", 2, 0))
	r.Claims = json.RawMessage(`["gpu"]`)
	if _, err := m.Admit(t.Context(), r); !strings.Contains(fmt.Sprint(err), "Claims cannot be stored") || len(must(m.Snapshot()).Grants()) > 0 {
		t.Errorf("got %v, want an error and no grant", err)
	}
}
