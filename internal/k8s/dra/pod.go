package dra

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"
)

// Claim is one of a pod's claims, and the containers that use it.
type Claim struct {
	// Alias is what the pod's spec calls it. It is empty for the claim that
	// Kubernetes makes for the pod's extended resources.
	Alias string
	// Name is the ResourceClaim's, in the pod's namespace. It is empty until one has been made from Template.
	Name, Template string
	Uses           []Use
}

// Use says that a container gets the devices of one request of a claim, or of all if Request is empty.
type Use struct{ Container, Request string }

// Claims returns a pod's claims. It reads spec.resourceClaims, each container's name and
// resources.claims, status.resourceClaimStatuses and status.extendedResourceClaimStatus.
func Claims(pod *corev1.Pod) []Claim {
	var claims []Claim
	for _, entry := range pod.Spec.ResourceClaims {
		claim := Claim{Alias: entry.Name, Name: ptr.Deref(entry.ResourceClaimName, ""), Template: ptr.Deref(entry.ResourceClaimTemplateName, "")}
		statuses := pod.Status.ResourceClaimStatuses
		if i := slices.IndexFunc(statuses, func(s corev1.PodResourceClaimStatus) bool { return s.Name == entry.Name }); i >= 0 && claim.Name == "" {
			// Kubernetes says so of a claim that turned out not to be needed.
			if statuses[i].ResourceClaimName == nil {
				continue
			}
			claim.Name = *statuses[i].ResourceClaimName
		}
		for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range containers {
				for _, use := range containers[i].Resources.Claims {
					if use.Name == entry.Name {
						claim.Uses = append(claim.Uses, Use{containers[i].Name, use.Request})
					}
				}
			}
		}
		claims = append(claims, claim)
	}
	if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
		claim := Claim{Name: status.ResourceClaimName}
		for _, mapping := range status.RequestMappings {
			claim.Uses = append(claim.Uses, Use{mapping.ContainerName, mapping.RequestName})
		}
		claims = append(claims, claim)
	}
	return claims
}

// Users returns the containers that get the devices of a request, which may be "REQUEST/SUBREQUEST".
func (c *Claim) Users(request string) []string {
	parent, _, _ := strings.Cut(request, "/")
	var users []string
	for _, use := range c.Uses {
		if (use.Request == "" || use.Request == parent) && !slices.Contains(users, use.Container) {
			users = append(users, use.Container)
		}
	}
	return users
}

// Used returns, by container, the devices that a pod's work runs on. Those with admin access
// are left out: they are watched, and are others' to use. allocation returns nil for a claim that has none.
func Used(claims []Claim, allocation func(*Claim) *resourceapi.AllocationResult) map[string][]Ref {
	used := map[string][]Ref{}
	for i := range claims {
		allocated := allocation(&claims[i])
		if allocated == nil {
			continue
		}
		for _, result := range allocated.Devices.Results {
			for _, container := range claims[i].Users(result.Request) {
				if ref := RefOf(&result); !ptr.Deref(result.AdminAccess, false) && !slices.Contains(used[container], ref) {
					used[container] = append(used[container], ref)
				}
			}
		}
	}
	return used
}
