package release

import (
	"crypto/sha256"
	"fmt"
	"os"
	"testing"
)

// Users edit /etc/default/berth, so any change to the packaged one, even to a comment,
// makes dpkg stop an upgrade to ask which to keep.
func TestPackagedDefaultsStayAsReleased(t *testing.T) {
	const released = "0f7973482236fecc009ebefbb8a3fb0ef3fb2add6be9a1053162203982f8b445"
	text, err := os.ReadFile("../../deploy/berth.default")
	if sum := fmt.Sprintf("%x", sha256.Sum256(text)); err != nil || sum != released {
		t.Errorf("its SHA-256 is %s, and not %s (%v)", sum, released, err)
	}
}
