package controlplane

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// Fetch returns the body of a plain GET of HOST:PORT/PATH, which must answer 200.
func Fetch(address string) (string, error) {
	reply, err := http.Get("http://" + address)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", reply.Status, body)
	}
	return string(body), err
}

// Extender is a running berth-scheduler.
type Extender struct {
	*Process
	Address string
	// Config is what `berth-scheduler config` prints for it.
	Config string
}

// StartExtender runs berth-scheduler as a user, and waits until it is ready.
func (c *Cluster) StartExtender(as User, flags ...string) *Extender {
	program, address := Program(c.T, "berth-scheduler"), FreeAddress(c.T)
	where := []string{"--kubeconfig", as.Kubeconfig, "--listen", address}
	e := &Extender{c.Start(program, append(where, flags...)...), address, c.Run(program, append([]string{"config"}, where...)...)}
	e.AwaitReady()
	return e
}

// AwaitReady is for after a restart.
func (e *Extender) AwaitReady() {
	Eventually(e.shell.T, "the extender is ready", func() error {
		_, err := Fetch(e.Address + "/readyz")
		return err
	})
}

// Scheduler is how to run kube-scheduler.
type Scheduler struct {
	// Config is a KubeSchedulerConfiguration, such as Extender.Config. The default is a
	// stock scheduler by the name "berth". Without a kubeconfig it runs as the administrator.
	Config string
	// MostAllocated packs pods, which shows the races that spreading hides.
	MostAllocated bool
	// Elect leaves leader election as Config has it. Otherwise it is off.
	Elect bool
	// Program is another build of kube-scheduler than the stock one.
	Program string
	// Flags are more of its flags.
	Flags []string
}

// StartScheduler runs kube-scheduler with no port and no limit on its rate of calls.
// It does not wait.
func (c *Cluster) StartScheduler(s Scheduler) *Process {
	if s.Config == "" {
		s.Config = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{schedulerName: berth}]}"
	}
	var config, packing map[string]any
	check(c.T, yaml.Unmarshal([]byte(s.Config), &config))
	connection := map[string]any{"kubeconfig": c.Admin.Kubeconfig, "qps": 10000, "burst": 10000}
	if own, _, _ := unstructured.NestedString(config, "clientConnection", "kubeconfig"); own != "" {
		connection["kubeconfig"] = own
	}
	config["clientConnection"] = connection
	if !s.Elect {
		config["leaderElection"] = map[string]any{"leaderElect": false}
	}
	if s.MostAllocated {
		check(c.T, yaml.Unmarshal([]byte("{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}"), &packing))
		for _, profile := range config["profiles"].([]any) {
			plugins, _ := profile.(map[string]any)["pluginConfig"].([]any)
			profile.(map[string]any)["pluginConfig"] = append(plugins, packing)
		}
	}
	file, err := os.CreateTemp(c.Dir, "scheduler-*.json")
	check(c.T, err)
	defer file.Close()
	_, err = file.WriteString(JSON(config))
	check(c.T, err)
	return c.Start(cmp.Or(s.Program, Tool(c.T, "kube-scheduler")), append([]string{"--config=" + file.Name(), "--secure-port=0"}, s.Flags...)...)
}
