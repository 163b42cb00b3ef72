package topology

import (
	"bytes"
	"errors"
	"io"

	"github.com/berth/berth/internal/textfile"
)

const maxTextBytes = 64 << 20

func (o Options) parseStream(r io.Reader) (*draft, error) {
	text, err := textfile.ReadAll(r, maxTextBytes)
	if err != nil {
		return nil, err
	}
	switch start := bytes.TrimSpace(text); {
	case len(start) == 0:
		return nil, errors.New("it is empty")
	case start[0] == '{':
		return parseJSON(text)
	}
	return parseDescription(string(text))
}
