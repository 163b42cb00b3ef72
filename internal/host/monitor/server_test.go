package monitor_test

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/daemon/metrics"
	"github.com/berth/berth/internal/host/monitor"
)

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// certificate borrows httptest's, and returns a client that trusts it.
func certificate(t *testing.T) (certFile, keyFile string, client *http.Client) {
	lender := httptest.NewTLSServer(nil)
	t.Cleanup(lender.Close)
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	return write(t, filepath.Join(dir, "cert"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})),
		write(t, filepath.Join(dir, "key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})), lender.Client()
}

func TestTLSAndToken(t *testing.T) {
	certFile, keyFile, client := certificate(t)
	tokenFile := write(t, filepath.Join(t.TempDir(), "token"), []byte("\xef\xbb\xbffirst\r\n"))
	server, err := monitor.Listen(monitor.Endpoint{Address: ":0", CertFile: certFile, KeyFile: keyFile, TokenFile: tokenFile}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	if !strings.HasPrefix(server.Address(), "127.0.0.1:") {
		t.Fatalf("without a host it listens on %s", server.Address())
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	unready := errors.New("not yet")
	m := metrics.New(func() (metrics.Reading, error) { return metrics.Reading{}, unready })
	go func() {
		ended <- server.Serve(ctx, m.Registry, func() error { return nil }, func() error { return unready })
	}()

	want := func(url, authorization string, status int, text string) {
		t.Helper()
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, strings.Replace(url, "HOST", server.Address(), 1), nil)
		request.Header.Set("Authorization", authorization)
		response, err := client.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), text) {
			t.Errorf("%s with %q: %s %.80q, want %d with %q", url, authorization, response.Status, body, status, text)
		}
	}
	want("https://HOST/metrics", "Bearer first", http.StatusOK, "berth_admissions_total 0")
	for _, wrong := range []string{"", "Bearer", "Bearer firs", "Bearer first1", "Basic first", "first"} {
		want("https://HOST/metrics", wrong, http.StatusUnauthorized, "token")
	}
	want("https://HOST/healthz", "", http.StatusOK, "ok")
	want("https://HOST/readyz", "", http.StatusServiceUnavailable, "not yet")
	want("http://HOST/metrics", "", http.StatusBadRequest, "HTTPS")

	write(t, tokenFile, []byte("second"))
	want("https://HOST/metrics", "Bearer first", http.StatusUnauthorized, "token")
	want("https://HOST/metrics", "bearer second", http.StatusOK, "berth_")
	write(t, tokenFile, nil)
	want("https://HOST/metrics", "Bearer ", http.StatusServiceUnavailable, "token")

	cancel()
	if err := <-ended; err != nil {
		t.Errorf("the server ended with %v", err)
	}
}

func TestBadEndpoints(t *testing.T) {
	certFile, _, _ := certificate(t)
	twoWords := write(t, filepath.Join(t.TempDir(), "token"), []byte("Bearer x"))
	for want, endpoint := range map[string]monitor.Endpoint{
		"host:port":                    {Address: "9477"},
		"both a certificate and its":   {Address: ":0", CertFile: certFile},
		"certificate " + certFile:      {Address: ":0", CertFile: certFile, KeyFile: certFile},
		"one token and nothing else":   {Address: ":0", TokenFile: twoWords},
		"open " + twoWords + ".absent": {Address: ":0", TokenFile: twoWords + ".absent"},
	} {
		if _, err := monitor.Listen(endpoint, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", endpoint, err, want)
		}
	}
}
