package controlplane

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/k8s/apiserver"
)

// User calls the API server with one token, at any rate, from any goroutine.
type User struct {
	t          testing.TB
	Kubeconfig string
	Config     *rest.Config
	Client     *apiserver.Client
}

// User writes a kubeconfig for a token.
func (c *Cluster) User(name, token string) User {
	path := c.Write(name+".kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}], "users": [{"name": "test", "user": {"token": %q}}],
		"clusters": [{"name": "test", "cluster": {"server": "https://%s", "certificate-authority": "certs/apiserver.crt"}}]}`, token, c.Address))
	config, err := apiserver.LoadConfig(path)
	check(c.T, err)
	client, err := apiserver.New(config, "")
	check(c.T, err)
	return User{c.T, path, config, client}
}

// Call sends YAML or JSON to a path, which may have a query, and decodes the reply into
// result unless that is nil. A patch is a strategic one in the core group, else a merge.
func (u User) Call(method, path, body string, result any) error {
	contentType := "application/json"
	if method == http.MethodPatch {
		contentType = string(types.MergePatchType)
		if strings.HasPrefix(path, "api/") {
			contentType = string(types.StrategicMergePatchType)
		}
	}
	request := u.Client.Core.Verb(method).RequestURI("/"+path).SetHeader("Content-Type", contentType)
	if text := []byte(body); json.Valid(text) {
		request.Body(text)
	} else if body != "" {
		text, err := yaml.YAMLToJSON(text)
		if err != nil {
			return err
		}
		request.Body(text)
	}
	reply := apiserver.Do(u.t.Context(), request)
	if err := reply.Error(); err != nil || result == nil {
		return err
	}
	text, _ := reply.Raw() // Its error is the one above.
	return json.Unmarshal(text, result)
}

// Create must succeed.
func (u User) Create(path, body string) {
	u.t.Helper()
	check(u.t, u.Call(http.MethodPost, path, body, nil))
}

// Get must succeed.
func Get[T any](u User, path string) (object T) {
	u.t.Helper()
	check(u.t, u.Call(http.MethodGet, path, "", &object))
	return object
}

// JSON returns an object as the body of a call.
func JSON[T any](object T) string {
	text, err := json.Marshal(object)
	if err != nil {
		panic(err)
	}
	return string(text)
}
