package cli

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/text/document"
	"github.com/berth/berth/placement"
	"github.com/berth/berth/topology"
)

// amountFlags are --cpus, --memory and --hugepages.
type amountFlags struct {
	cpus, memory string
	hugePages    []string
}

func addAmountFlags(cmd *cobra.Command) *amountFlags {
	f, flags := &amountFlags{}, cmd.Flags()
	flags.StringVar(&f.cpus, "cpus", "", "`number` of CPUs")
	flags.StringVar(&f.memory, "memory", "", "`quantity` of memory to book, bind and limit, such as 8Gi")
	flags.StringSliceVar(&f.hugePages, "hugepages", nil, "hugepages as `[SIZE=]AMOUNT`, such as 1Gi=4Gi; a bare number counts pages")
	return f
}

// amounts returns those that were given.
func (f *amountFlags) amounts(cmd *cobra.Command) (placement.Amounts, error) {
	amounts := placement.Amounts{}
	var err error
	if cmd.Flags().Changed("cpus") {
		if amounts[placement.CPU], err = parseCPUs(f.cpus); err != nil {
			return nil, fmt.Errorf("--cpus: %w", err)
		}
	}
	if cmd.Flags().Changed("memory") {
		if amounts[placement.Memory], err = parseBytes(f.memory); err != nil {
			return nil, fmt.Errorf("--memory: %w", err)
		}
		if bytes := amounts[placement.Memory]; bytes < 1<<20 {
			return nil, fmt.Errorf("--memory: %d bytes are too few to start a command in; give a unit, as in 512Mi", bytes)
		}
	}
	for _, text := range f.hugePages {
		kind, bytes, err := parseHugePages(text)
		if err != nil {
			return nil, fmt.Errorf("--hugepages: %w", err)
		}
		if amounts[kind] != 0 {
			return nil, fmt.Errorf("--hugepages: %s is given twice", kind)
		}
		amounts[kind] = bytes
	}
	return amounts, nil
}

// parseCPUs returns thousandths.
func parseCPUs(text string) (int64, error) {
	quantity, err := document.ParseQuantity(strings.TrimSpace(text))
	if err != nil || !isAmount(text, `m?`) || quantity.IsZero() || quantity.CmpInt64(topology.MaxCPUs) > 0 {
		return 0, fmt.Errorf("%.40q is not a count of CPUs above 0 and up to %d", text, topology.MaxCPUs)
	}
	return quantity.MilliValue(), nil
}

// parseBytes leaves out Kubernetes' "m", as whoever writes 512m does not mean half a byte.
func parseBytes(text string) (int64, error) {
	quantity, err := document.ParseQuantity(strings.TrimSpace(text))
	if !isAmount(text, `([kMGTP]|[KMGTP]i|[eE]\d\d?)?`) || err == nil && quantity.IsZero() {
		return 0, fmt.Errorf("%.40q is not a quantity above 0, such as 512Mi, 8Gi or 2G", text)
	}
	// The parser refuses an amount only for its size.
	if err != nil || quantity.CmpInt64(placement.MaxAmount) > 0 {
		return 0, fmt.Errorf("%.40s is above the limit of %s", text, placement.Memory.Format(placement.MaxAmount))
	}
	return quantity.Value(), nil
}

// isAmount takes only a number without a sign, and the units of the pattern.
func isAmount(text, unitPattern string) bool {
	return regexp.MustCompile(`^\d*\.?\d+` + unitPattern + `$`).MatchString(strings.TrimSpace(text))
}

func parseHugePages(text string) (placement.Resource, int64, error) {
	size, amount, sized := strings.Cut(text, "=")
	if !sized {
		size, amount = defaultPageSize(), text
	}
	pageBytes, err := parseBytes(size)
	kind := placement.HugePages(pageBytes)
	if err != nil || pageBytes < 1024 || pageBytes&(pageBytes-1) != 0 || kind.PageBytes() != pageBytes {
		return "", 0, fmt.Errorf("%.40q is not a page size; write SIZE=AMOUNT, as in 2Mi=512Mi", size)
	}
	bytes, err := parseBytes(amount)
	if err != nil {
		return "", 0, err
	}
	if _, err := strconv.Atoi(strings.TrimSpace(amount)); err == nil {
		if bytes > placement.MaxAmount/pageBytes {
			return "", 0, fmt.Errorf("%s pages are above the limit of %s", amount, kind.Format(placement.MaxAmount))
		}
		bytes *= pageBytes
	}
	if bytes%pageBytes != 0 {
		return "", 0, fmt.Errorf("%s is not a whole number of %s pages", amount, size)
	}
	return kind, bytes, nil
}

// defaultPageSize returns that of a mapping which names none.
func defaultPageSize() string {
	meminfo, _ := os.ReadFile("/proc/meminfo") // Without it, the usual size will do.
	_, rest, _ := strings.Cut(string(meminfo), "Hugepagesize:")
	var kibibytes int64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		return "2Mi"
	}
	return placement.Memory.Format(kibibytes << 10)
}
