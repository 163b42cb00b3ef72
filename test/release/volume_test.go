//go:build release && linux

package release

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth/berth/test/controlplane"
)

func (s *site) addStorageClass(provisioner string) {
	s.Admin.Create("apis/storage.k8s.io/v1/storageclasses", fmt.Sprintf("{metadata: {name: %s}, provisioner: %s, volumeBindingMode: WaitForFirstConsumer}", s.name, provisioner))
}

// addVolume makes a local one, with more fields of its spec.
func (s *site) addVolume(name, machine, more string) {
	s.Admin.Create("api/v1/persistentvolumes", fmt.Sprintf(`{metadata: {name: %s-%s}, spec: {storageClassName: %[1]s, capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /data},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[3]s]}]}]}}, %[4]s}}`, s.name, name, machine, more))
}

func (s *site) claimsPath() string { return "api/v1/namespaces/" + s.name + "/persistentvolumeclaims" }

// submitWithClaim gives a pod a claim of its own name.
func (s *site) submitWithClaim(name, cpus string, options ...option) {
	s.Admin.Create(s.claimsPath(), "{metadata: {name: "+name+"}, spec: {storageClassName: "+s.name+", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
	s.submit(name, cpus, append(options, func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
	})...)
}

func (s *site) claim(name string) corev1.PersistentVolumeClaim {
	return controlplane.Get[corev1.PersistentVolumeClaim](s.Admin, s.claimsPath()+"/"+name)
}

// testLocalVolume has volumes on each machine. One that was bound on the wrong one would strand its pod.
func testLocalVolume(s *site) {
	split, roomy := s.addMachine(2, strict), s.addMachine(2, strict)
	s.fragment(split)
	s.run("small", "3", on(roomy))
	s.run("large", "6", on(roomy))
	s.addStorageClass("kubernetes.io/no-provisioner")
	for i, machine := range []string{split, split, roomy, roomy} {
		s.addVolume(fmt.Sprint(i), machine, "")
	}
	s.submitWithClaim("first", "5", prefers(split))
	if got := s.awaitRunning("first"); got != roomy {
		s.T.Errorf("the first pod is on %s", got)
	}
	s.submitWithClaim("second", "5")
	s.awaitHeldBack("second")
	if volume := s.claim("second").Spec.VolumeName; volume != "" {
		s.T.Errorf("the waiting pod has the volume %s", volume)
	}
	s.remove(split + "-a")
	if got := s.awaitRunning("second"); got != split {
		s.T.Errorf("the second pod is on %s", got)
	}
	s.wantNoRefusal()
}

// testProvisionedVolume is a slow provisioner, so that pods hold room and are not bound.
func testProvisionedVolume(s *site, r *replica) {
	machine := s.addMachine(2, strict)
	s.addStorageClass("example.com/slow")
	for _, name := range []string{"patient", "impatient"} {
		s.submitWithClaim(name, "5")
		eventually(s.T, name+" has its machine", func() error {
			if s.claim(name).Annotations["volume.kubernetes.io/selected-node"] != machine {
				return errors.New("its claim does not say so")
			}
			return nil
		})
	}
	s.submit("waiting", "5")
	s.awaitHeldBack("waiting")
	s.remove("impatient")
	s.awaitRunning("waiting")

	r.extender.Restart()
	s.submit("rival", "5")
	s.awaitHeldBack("rival")
	s.addVolume("made", machine, fmt.Sprintf("claimRef: {namespace: %s, name: patient, uid: %s}", s.name, s.claim("patient").UID))
	s.awaitRunning("patient")
	s.wantNoRefusal()
}
