package grpclock_test

import (
	"google.golang.org/grpc"

	"github.com/pawl-go/pawl/grpclock"
)

func ExampleUnaryTokenInterceptor() {
	bank := grpclock.PeerNamed("spiffe://example.org/bank")
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(grpclock.UnaryTokenInterceptor(bank)),
		grpc.ChainStreamInterceptor(grpclock.StreamTokenInterceptor(bank)),
		// and grpc.Creds, with TLS that verifies client certificates
	)
	defer server.Stop()
}
