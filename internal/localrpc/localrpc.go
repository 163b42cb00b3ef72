// Package localrpc opens gRPC connections to sockets on this machine.
package localrpc

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
)

// maxReplyBytes is what the kubelet allows a runtime's replies.
const maxReplyBytes = 16 << 20

// Dial returns a client that connects when it is first used, and again within a
// second of a restarted server's return.
func Dial(socket string) (*grpc.ClientConn, error) {
	// The path stays out of the target, where characters such as % and ? have a meaning.
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second},
			MinConnectTimeout: 20 * time.Second,
		}))
}
