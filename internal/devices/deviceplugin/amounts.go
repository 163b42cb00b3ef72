package deviceplugin

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/berth/berth/placement"
)

const maxCount = 100_000

// ParseAmounts adds entries such as "example.com/gpu=2" to amounts.
func ParseAmounts(amounts placement.Amounts, entries []string) error {
	for _, entry := range entries {
		name, number, ok := strings.Cut(entry, "=")
		if name = strings.TrimSpace(name); !ok {
			return fmt.Errorf("%.80q has no count; write RESOURCE=N, as in example.com/gpu=1", entry)
		}
		if err := CheckResource(name); err != nil {
			return err
		}
		count, err := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
		if err != nil || count < 1 || count > maxCount {
			return fmt.Errorf("%s: %.40q is not a count from 1 to %d; berth chooses which devices", name, number, maxCount)
		}
		if amounts[placement.Resource(name)] != 0 {
			return fmt.Errorf("%s is given twice", name)
		}
		amounts[placement.Resource(name)] = count
	}
	return nil
}
