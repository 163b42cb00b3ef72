// Package monitor serves the metrics and probes of a program that runs for good.
package monitor

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"

	"github.com/berth/berth/internal/text/textfile"
)

const maxTokenBytes = 1 << 14

// Endpoint says where and how HTTP is served. Its files are read at each use, so
// they can be rotated.
type Endpoint struct {
	// Address is host:port. An empty host is loopback; 0.0.0.0 and [::] are everywhere.
	Address           string
	CertFile, KeyFile string
	// TokenFile holds the bearer token that /metrics then needs.
	TokenFile string
}

// AddFlags adds those for all but the address.
func (e *Endpoint) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&e.CertFile, "tls-cert", "", "`file` with a certificate, to serve HTTPS")
	flags.StringVar(&e.KeyFile, "tls-key", "", "`file` with the certificate's key")
	flags.StringVar(&e.TokenFile, "token-file", "", "`file` with the bearer token that /metrics then needs")
}

// Server serves /metrics, /healthz and /readyz.
type Server struct {
	endpoint Endpoint
	listener net.Listener
	log      *slog.Logger
	// Mux takes further routes, until Serve is called.
	Mux *http.ServeMux
}

// Listen checks the endpoint's files and opens its port.
func Listen(e Endpoint, log *slog.Logger) (*Server, error) {
	host, port, err := net.SplitHostPort(e.Address)
	if err != nil {
		return nil, fmt.Errorf("the address to listen on must be host:port: %w", err)
	}
	if err := e.check(); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return nil, err
	}
	if e.CertFile != "" {
		listener = tls.NewListener(listener, &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: e.certificate})
	}
	return &Server{e, listener, log, http.NewServeMux()}, nil
}

func (e Endpoint) check() (err error) {
	if (e.CertFile == "") != (e.KeyFile == "") {
		return errors.New("TLS needs both a certificate and its key")
	}
	if e.CertFile != "" {
		_, err = e.certificate(nil)
	}
	if err == nil && e.TokenFile != "" {
		_, err = e.token()
	}
	return err
}

func (e Endpoint) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	certificate, err := tls.LoadX509KeyPair(e.CertFile, e.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("certificate %s with key %s: %w", e.CertFile, e.KeyFile, err)
	}
	return &certificate, nil
}

func (e Endpoint) token() ([]byte, error) {
	file, err := os.Open(e.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("token: %w", err)
	}
	defer file.Close()
	text, err := textfile.ReadAll(file, maxTokenBytes)
	if err != nil {
		return nil, fmt.Errorf("token file %s: %w", e.TokenFile, err)
	}
	if words := bytes.Fields(text); len(words) == 1 {
		return words[0], nil
	}
	return nil, fmt.Errorf("token file %s must hold one token and nothing else", e.TokenFile)
}

// Address returns where the server listens.
func (s *Server) Address() string { return s.listener.Addr().String() }

// isLocal reports whether only this machine, or this pod, can reach the server.
func (s *Server) isLocal() bool {
	address, ok := s.listener.Addr().(*net.TCPAddr)
	return ok && address.IP.IsLoopback()
}

// Close frees the port.
func (s *Server) Close() { _ = s.listener.Close() } // It fails only when already closed.

// Serve answers until ctx ends. The probes need no token, as a kubelet has none.
func (s *Server) Serve(ctx context.Context, metrics prometheus.Gatherer, alive, ready func() error) error {
	if !s.isLocal() && (s.endpoint.CertFile == "" || s.endpoint.TokenFile == "") {
		s.log.Warn("metrics are served beyond loopback without both TLS and a token", "address", s.Address())
	}
	mux := s.Mux
	mux.Handle("GET /metrics", s.guard(promhttp.HandlerFor(metrics, promhttp.HandlerOpts{
		MaxRequestsInFlight: 4, DisableCompression: true, ErrorHandling: promhttp.ContinueOnError,
	})))
	mux.Handle("GET /healthz", probe(alive))
	mux.Handle("GET /readyz", probe(ready))
	server := &http.Server{
		Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

func (s *Server) guard(next http.Handler) http.Handler {
	if s.endpoint.TokenFile == "" {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, err := s.endpoint.token()
		if err != nil {
			s.log.Warn("metrics are withheld", "error", err)
			http.Error(w, "the token cannot be read", http.StatusServiceUnavailable)
			return
		}
		// Digests have one length, so the comparison does not give away the token's.
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		want, got := sha256.Sum256(token), sha256.Sum256([]byte(given))
		if subtle.ConstantTimeCompare(want[:], got[:]) != 1 || !strings.EqualFold(scheme, "Bearer") {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "a bearer token is needed", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
