//go:build lab

package cluster

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/test/lab"
)

const (
	keyFile         = configDir + "/key.pem"
	certificateFile = configDir + "/certificate.pem"
	tokenFile       = configDir + "/token"
	usersFile       = configDir + "/users.csv"
)

// writeCredentials makes this boot's key and token. The API server could make
// its own key, but that would be RSA, which is slow under emulation.
func (c *Cluster) writeCredentials() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	c.check(err)
	encodedKey, err := x509.MarshalECPrivateKey(key)
	c.check(err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	c.check(err)
	c.replace(keyFile, string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encodedKey})))
	c.replace(certificateFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))

	token := rand.Text()
	c.replace(tokenFile, token)
	c.replace(usersFile, token+",admin,admin,system:masters\n")
	c.replace(Kubeconfig, fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
clusters: [{name: lab, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: admin, user: {token: %q}}]
`, apiServerURL, certificateFile, token))
}

// newClient knows only the core group, which keeps the tests quick to build and start.
func (c *Cluster) newClient() *rest.RESTClient {
	scheme := runtime.NewScheme()
	c.check(corev1.AddToScheme(scheme))
	client, err := rest.RESTClientFor(&rest.Config{
		Host: apiServerURL, APIPath: "/api", Timeout: time.Minute, QPS: -1,
		BearerToken:     lab.Read(c.t, tokenFile),
		TLSClientConfig: rest.TLSClientConfig{CAFile: certificateFile},
		ContentConfig: rest.ContentConfig{
			GroupVersion:         &corev1.SchemeGroupVersion,
			NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion(),
		},
	})
	c.check(err)
	return client
}

// GiveServiceAccount makes the pod's account, and mounts its token as the admission plugin would.
func (c *Cluster) GiveServiceAccount(pod *corev1.Pod) {
	c.t.Helper()
	name := pod.Spec.ServiceAccountName
	authority := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name + "-ca"}, Data: map[string]string{"ca.crt": lab.Read(c.t, certificateFile)}}
	c.check(c.API.Post().Namespace(Namespace).Resource("configmaps").Body(authority).Do(context.Background()).Error())
	c.check(c.API.Post().Namespace(Namespace).Resource("serviceaccounts").Body(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}).
		Do(context.Background()).Error())
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "account", VolumeSource: corev1.VolumeSource{
		Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: authority.Name}}},
		}},
	}})
	container := &pod.Spec.Containers[0]
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "account", MountPath: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true})
}
