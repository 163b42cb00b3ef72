//go:build release && linux

package release

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

const platforms = "deploy/helm/platforms"

// checkPlatforms has the API server judge what the chart makes for each. None of them is here.
func (c *cluster) checkPlatforms() {
	for _, file := range must(os.ReadDir(filepath.Join(source, platforms))) {
		platform := strings.TrimSuffix(file.Name(), ".yaml")
		c.helm("upgrade", "berth", chart, "--reset-values", "--values", filepath.Join(platforms, file.Name()), "--set=priorityClassName="+limitedClass)
		if platform == "gke" {
			c.checkQuotaAdmits()
		} else {
			c.checkRefusedWithoutQuota()
		}
		c.awaitSCC(platform == "openshift")
	}

	// Helm sees these for itself.
	plain := c.helm("template", chart, "--set", withScheduler)
	for want, flag := range map[string]string{
		"kind: ResourceQuota":                                "--kube-version=v1.34.1-gke.1000",
		`["system-node-critical","system-cluster-critical"]`: "--kube-version=v1.34.1-gke.1000",
		`"kube-scheduler:v1.31.4"`:                           "--kube-version=v1.31.4-eks-2d5f260",
		"securitycontextconstraints":                         "--api-versions=security.openshift.io/v1",
	} {
		if !strings.Contains(c.helm("template", chart, "--set", withScheduler, flag), want) || strings.Contains(plain, want) {
			c.T.Errorf("want %q with %s, and only then", want, flag)
		}
	}
}

func (c *cluster) checkQuotaAdmits() {
	// No controller is here to count the pods.
	check(c.T, c.Admin.Call(http.MethodPatch, "api/v1/namespaces/"+namespace+"/resourcequotas/berth/status", "status: {hard: {pods: 1G}, used: {pods: 0}}", nil))
	eventually(c.T, "the quota admits the pod", func() error { return c.Admin.Call(http.MethodPost, chartPods, toJSON(c.daemonPod("critical")), nil) })
}

// checkRefusedWithoutQuota also shows that the pod is valid, as quotas are the last to judge it.
func (c *cluster) checkRefusedWithoutQuota() {
	pod := c.daemonPod("")
	pod.GenerateName = "critical-"
	eventually(c.T, "no quota admits the pod", func() error {
		err := c.Admin.Call(http.MethodPost, chartPods, toJSON(pod), nil)
		if err == nil || !strings.Contains(err.Error(), "insufficient quota to match these scopes") {
			return errors.Join(errors.New("it is not refused for that"), err)
		}
		return nil
	})
}

// awaitSCC asks what OpenShift's admission would ask.
func (c *cluster) awaitSCC(want bool) {
	review := fmt.Sprintf(`spec: {user: "system:serviceaccount:%s:berth",
  resourceAttributes: {namespace: %[1]s, verb: use, group: security.openshift.io, resource: securitycontextconstraints, name: privileged}}`, namespace)
	eventually(c.T, fmt.Sprint("the use of the SCC is allowed: ", want), func() error {
		var reply struct{ Status struct{ Allowed bool } }
		if err := c.Admin.Call(http.MethodPost, "apis/authorization.k8s.io/v1/subjectaccessreviews", review, &reply); err != nil || reply.Status.Allowed == want {
			return err
		}
		return errors.New("it is the opposite")
	})
}

// checkReleasedValues renders as `helm upgrade --reuse-values` does, which brings in no new default.
func (c *cluster) checkReleasedValues() {
	old := filepath.Join(c.T.TempDir(), "berth")
	check(c.T, os.CopyFS(old, os.DirFS(filepath.Join(source, chart))))
	shell{T: c.T, Dir: old}.Write("values.yaml", string(must(os.ReadFile("testdata/released-values.yaml"))))
	for _, values := range []string{"--values=" + c.values, "--set=watchKubelet=true,metrics.alerts.enabled=true,metrics.podMonitor.enabled=true," + withScheduler} {
		if was, is := c.helm("template", old, values), c.helm("template", chart, values); was != is {
			c.T.Errorf("the released defaults give:\n%s\nand today's:\n%s", was, is)
		}
	}
}
