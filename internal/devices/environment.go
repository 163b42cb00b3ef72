package devices

import (
	"strings"

	"github.com/berth/berth/internal/text/phrase"
	"github.com/berth/berth/placement"
)

// VariablePrefix begins the name of the variable that lists a resource's ids.
const VariablePrefix = "BERTH_DEVICES_"

// Environment returns the variables that tell a job or a container its devices,
// such as BERTH_DEVICES_EXAMPLE_COM_GPU=0,1.
func Environment(held map[placement.Resource][]placement.DeviceID) map[string]string {
	env := map[string]string{}
	for resource, ids := range held {
		env[VariablePrefix+strings.Map(variableRune, strings.ToUpper(string(resource)))] = phrase.Join(ids, ",")
	}
	return env
}

func variableRune(r rune) rune {
	if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
		return r
	}
	return '_'
}
