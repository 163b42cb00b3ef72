package document

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Kubernetes' parser takes time and memory in proportion to ten to the power of
// the exponent, so both are checked first.
const maxQuantityBytes, maxExponent = 64, 40

// Quantity returns a Kubernetes quantity such as 500m or 2Gi.
func (v *Value) Quantity() (resource.Quantity, error) {
	text, err := v.Numeral()
	if err != nil || v == nil {
		return resource.Quantity{}, err
	}
	// kubectl create reads this as zero and kubectl apply as absent.
	if v.kind == Null {
		return resource.Quantity{}, v.Errorf("the amount is missing; give one or remove the field")
	}
	quantity, err := ParseQuantity(strings.TrimSpace(text))
	return quantity, v.Wrap(err)
}

// ParseQuantity is Kubernetes' parser, made safe for any text.
func ParseQuantity(text string) (resource.Quantity, error) {
	if len(text) > maxQuantityBytes {
		return resource.Quantity{}, fmt.Errorf("a quantity is longer than the limit of %d characters", maxQuantityBytes)
	}
	if i := strings.IndexAny(text, "eE"); i >= 0 {
		// Atoi gives 0 for a suffix such as "Ei", and its bound on overflow.
		if exponent, _ := strconv.Atoi(text[i+1:]); exponent < -maxExponent || exponent > maxExponent {
			return resource.Quantity{}, fmt.Errorf("the exponent of %q is beyond the limit of ±%d", text, maxExponent)
		}
	}
	quantity, err := resource.ParseQuantity(text)
	// The parser reads a bare suffix, sign or point as zero.
	if err != nil || !strings.ContainsAny(text, "0123456789") {
		return resource.Quantity{}, fmt.Errorf("%q is not a quantity; write it as in 4, 500m, 1.5, 512Mi or 2Gi", text)
	}
	return quantity, nil
}
