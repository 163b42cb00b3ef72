package idset

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Parse reads a list such as "0-3,8". Space around an item is ignored, and a
// blank list is the empty set.
func Parse(list string) (Set, error) {
	if strings.TrimSpace(list) == "" {
		return Set{}, nil
	}
	var words [Limit / wordBits]uint64
	for item := range strings.SplitSeq(list, ",") {
		first, last, err := parseRange(item)
		if err != nil {
			return Set{}, fmt.Errorf("bad id list %.60q: %w", list, err)
		}
		addRange(words[:], first, last)
	}
	return FromWords(words[:]), nil
}

func parseRange(item string) (first, last int, err error) {
	from, to, isRange := strings.Cut(item, "-")
	if first, err = parseID(from); err != nil || !isRange {
		return first, first, err
	}
	if last, err = parseID(to); err == nil && last < first {
		err = fmt.Errorf("the range %d-%d runs backwards", first, last)
	}
	return first, last, err
}

func parseID(text string) (int, error) {
	text = strings.TrimSpace(text)
	id, err := strconv.ParseUint(text, 10, 16)
	switch {
	case text == "":
		return 0, errors.New("an id is missing")
	case errors.Is(err, strconv.ErrSyntax):
		return 0, fmt.Errorf("%.20q is not a number", text)
	case err != nil || id >= Limit:
		return 0, fmt.Errorf("id %.20s is above the limit of %d", text, Limit-1)
	}
	return int(id), nil
}

// ParseMask reads comma-separated 32-bit hexadecimal groups, most significant
// first. As in hwloc's spelling, a group may start with "0x" and an inner one
// may be empty.
func ParseMask(mask string) (Set, error) {
	var words [Limit / wordBits]uint64
	mask = strings.TrimSpace(mask)
	position := strings.Count(mask, ",")
	for group := range strings.SplitSeq(mask, ",") {
		if group != "" || position == 0 {
			value, err := strconv.ParseUint(strings.TrimPrefix(group, "0x"), 16, 32)
			switch {
			case err != nil:
				return Set{}, fmt.Errorf("bad id mask %.60q: %.20q is not a 32-bit hexadecimal number", mask, group)
			case value != 0 && position/2 >= len(words):
				return Set{}, fmt.Errorf("bad id mask %.60q: it has ids above the limit of %d", mask, Limit-1)
			case value != 0:
				words[position/2] |= value << (32 * (position % 2))
			}
		}
		position--
	}
	return FromWords(words[:]), nil
}

// String returns the kernel's canonical list, which is "" for the empty set.
func (s Set) String() string { return string(s.appendList(nil)) }

func (s Set) appendList(text []byte) []byte {
	first, last := -1, -1
	for id := range s.All() {
		if first < 0 {
			first = id
		} else if id != last+1 {
			text = append(appendRange(text, first, last), ',')
			first = id
		}
		last = id
	}
	if first < 0 {
		return text
	}
	return appendRange(text, first, last)
}

func appendRange(text []byte, first, last int) []byte {
	text = strconv.AppendInt(text, int64(first), 10)
	if last > first {
		text = strconv.AppendInt(append(text, '-'), int64(last), 10)
	}
	return text
}

// Mask returns the set in the kernel's mask syntax.
func (s Set) Mask() string {
	if s.IsZero() {
		return "00000000"
	}
	var groups []string
	for position := s.Max() / 32; position >= 0; position-- {
		groups = append(groups, fmt.Sprintf("%08x", s.words[position/2]>>(32*(position%2))&0xffffffff))
	}
	return strings.Join(groups, ",")
}

// AppendText appends the canonical list.
func (s Set) AppendText(text []byte) ([]byte, error) { return s.appendList(text), nil }

// MarshalText returns the canonical list.
func (s Set) MarshalText() ([]byte, error) { return s.AppendText(nil) }

// UnmarshalText reads a list.
func (s *Set) UnmarshalText(text []byte) error {
	set, err := Parse(string(text))
	if err == nil {
		*s = set
	}
	return err
}
