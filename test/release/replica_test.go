//go:build release && linux

package release

import (
	"net"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/test/controlplane"
)

// replica is a pod of the chart's scheduler, as processes on loopback.
type replica struct {
	extender, scheduler *controlplane.Process
	account             controlplane.User
	// monitor is the address of the extender's probes and metrics.
	monitor string
}

// schedulerPod does the controller's job.
func (c controlPlane) schedulerPod(deployment string) (pod corev1.Pod) {
	template := controlplane.Get[appsv1.Deployment](c.Admin, "apis/apps/v1/namespaces/"+namespace+"/deployments/"+deployment).Spec.Template
	pod.ObjectMeta, pod.Spec = template.ObjectMeta, template.Spec
	pod.GenerateName, pod.Spec.NodeName = deployment+"-", "control-plane"
	return pod
}

// startReplica does the kubelet's job, with the pod's own commands, volumes and account.
func (c controlPlane) startReplica(deployment string) *replica {
	pod := c.submitChartPod(c.schedulerPod(deployment))
	r := &replica{account: c.accountOf(pod), monitor: controlplane.FreeAddress(c.T)}
	kubeconfig, volumes := "--kubeconfig="+r.account.Kubeconfig, c.volumes(pod)
	// Replicas share this machine's loopback.
	ports := []string{"127.0.0.1:9478", controlplane.FreeAddress(c.T), "[$(POD_IP)]:9479", r.monitor}
	_, secure, _ := net.SplitHostPort(controlplane.FreeAddress(c.T))

	config, extender, scheduler := pod.Spec.InitContainers[0], pod.Spec.Containers[0], pod.Spec.Containers[1]
	c.Run(controlplane.Program(c.T, config.Command[0]), append(argsHere(config, volumes, ports...), kubeconfig)...)
	r.extender = c.Start(controlplane.Program(c.T, extender.Command[0]), append(argsHere(extender, volumes, ports...), kubeconfig)...)
	r.scheduler = c.Start(controlplane.Tool(c.T, scheduler.Command[0]), append(argsHere(scheduler, volumes), "--bind-address=127.0.0.1", "--secure-port="+secure)...)
	for _, probe := range []*corev1.Probe{extender.LivenessProbe, extender.ReadinessProbe, scheduler.LivenessProbe} {
		if probe.HTTPGet.Port.IntVal != extender.Ports[0].ContainerPort {
			c.T.Errorf("a probe is not of the extender's port: %v", probe)
		}
		c.awaitProbe(r.monitor, probe)
	}
	c.awaitProbe("127.0.0.1:"+secure, scheduler.ReadinessProbe)
	c.T.Cleanup(func() {
		for line := range strings.Lines(r.extender.Log() + r.scheduler.Log()) {
			if strings.Contains(line, "is forbidden") {
				c.T.Errorf("the account lacks something: %s", line)
			}
		}
	})
	return r
}

func (r *replica) kill() {
	r.scheduler.Kill()
	r.extender.Kill()
}

// volumes returns a folder for each of a pod's, with the files of a ConfigMap.
func (c controlPlane) volumes(pod corev1.Pod) map[string]string {
	folders := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		if volume.HostPath != nil {
			folders[volume.Name] = volume.HostPath.Path
			continue
		}
		folder := shell{T: c.T, Dir: c.T.TempDir()}
		folders[volume.Name] = folder.Dir
		if from := volume.ConfigMap; from != nil {
			for name, text := range controlplane.Get[corev1.ConfigMap](c.Admin, "api/v1/namespaces/"+namespace+"/configmaps/"+from.Name).Data {
				folder.Write(name, text)
			}
		}
	}
	return folders
}

// argsHere returns a container's arguments with its mounts, and more pairs of words, replaced.
func argsHere(container corev1.Container, volumes map[string]string, pairs ...string) (args []string) {
	for _, mount := range container.VolumeMounts {
		pairs = append(pairs, mount.MountPath+"/", volumes[mount.Name]+"/")
	}
	here := strings.NewReplacer(pairs...)
	for _, arg := range container.Args {
		args = append(args, here.Replace(arg))
	}
	return args
}
