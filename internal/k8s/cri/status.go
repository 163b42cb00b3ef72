package cri

import (
	"context"
	"encoding/json"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// HidesHugePages reports whether the runtime says that it leaves hugepage limits
// out of its containers, as containerd does by default.
func (c *Client) HidesHugePages(ctx context.Context) bool {
	reply, err := c.runtime.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	var config struct{ DisableHugetlbController bool }
	return err == nil && json.Unmarshal([]byte(reply.Info["config"]), &config) == nil && config.DisableHugetlbController
}
