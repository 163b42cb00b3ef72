// Package apiserver is berth's side of the Kubernetes API server: it follows the
// pods of one Kubernetes node, and tells their owners how they were placed.
//
// It speaks JSON over client-go's transport. The typed clients would triple the
// time that every berth command takes to start.
package apiserver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Client reaches the API server on behalf of one Kubernetes node.
type Client struct {
	// Config is for making other clients. It must not be changed.
	Config *rest.Config
	// Node is the name of the Kubernetes node.
	Node string

	http *http.Client
	base *url.URL
}

// LoadConfig reads a kubeconfig file or, for "", the service account of the pod
// that this process runs in.
func LoadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		return rest.InClusterConfig()
	}
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

// New returns a client that connects when it is first used.
func New(config *rest.Config, node string) (*Client, error) {
	c := &Client{Config: rest.CopyConfig(config), Node: node}
	c.Config.UserAgent = "berth"
	var err error
	if c.base, _, err = rest.DefaultServerUrlFor(c.Config); err == nil {
		c.http, err = rest.HTTPClientFor(c.Config)
	}
	if err != nil {
		return nil, fmt.Errorf("API server %s: %w", config.Host, err)
	}
	return c, nil
}

// call sends one request of the core group, and returns the body of a success.
func (c *Client) call(ctx context.Context, method, path string, query url.Values, body []byte) (io.ReadCloser, error) {
	return c.Call(ctx, method, "api/v1/"+path, query, body)
}

// Call sends one request of any group, and returns the body of a success.
func (c *Client) Call(ctx context.Context, method, path string, query url.Values, body []byte) (io.ReadCloser, error) {
	address := c.base.JoinPath(path)
	address.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	status := metav1.Status{Code: int32(response.StatusCode), Message: response.Status}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&status) // A proxy's answer has only the code.
	return nil, &apierrors.StatusError{ErrStatus: status}
}
