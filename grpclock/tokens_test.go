package grpclock_test

import (
	"context"
	"crypto/tls"
	"maps"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/grpclock"
	"github.com/pawl-go/pawl/internal/rig"
)

const tokenKey = "pawl-token-bin"

var forwarding = []grpc.DialOption{
	grpc.WithChainUnaryInterceptor(grpclock.UnaryClientInterceptor()),
	grpc.WithChainStreamInterceptor(grpclock.StreamClientInterceptor()),
}

func accepting(trusted grpclock.TrustFunc) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ChainUnaryInterceptor(grpclock.UnaryTokenInterceptor(trusted)),
		grpc.ChainStreamInterceptor(grpclock.StreamTokenInterceptor(trusted)),
	}
}

func everyone(context.Context) bool { return true }

// wantTokens calls a new server in both ways, and checks what its handlers get.
func wantTokens(ctx context.Context, t *testing.T, want map[string]int64, opts []grpc.ServerOption, dial ...grpc.DialOption) {
	t.Helper()
	check := func(ctx context.Context) error {
		if got := core.Tokens(ctx); !maps.Equal(got, want) {
			t.Errorf("the handler has tokens %v, want %v", got, want)
		}
		return nil
	}
	client := serve(t, service{unary: check, output: func(s outputServer) error { return check(s.Context()) }}, opts, dial...)
	_, err := client.UnaryCall(ctx, request(""))
	must(t, err)
	must(t, watch(ctx, client, ""))
}

func TestExclusiveTokensReachATrustedServerExactly(t *testing.T) {
	t.Parallel()
	keys := []string{t.Name() + ":1,2", t.Name() + " é\xff\x00\n"}
	held, unlock, err := newLocker(t).Lock(t.Context(), core.Key(keys...).And(core.Key(t.Name()).Shared()))
	must(t, err)
	want := make(map[string]int64)
	for _, key := range keys {
		want[key], _ = core.Token(held, key)
	}
	wantTokens(held, t, want, accepting(everyone), forwarding...)
	must(t, unlock())
}

func TestForwardingKeepsOtherMetadataAndReplacesCopiedTokens(t *testing.T) {
	t.Parallel()
	ctx := metadata.AppendToOutgoingContext(t.Context(), "user", "ann", tokenKey, "999:a", tokenKey, "999:b")
	isAnn := func(ctx context.Context) bool { return len(metadata.ValueFromIncomingContext(ctx, "user")) == 1 }
	wantTokens(ctx, t, nil, accepting(isAnn), forwarding...)
	own := map[string]int64{"a": 1<<63 - 1}
	wantTokens(core.WithTokens(ctx, own), t, own, accepting(isAnn), forwarding...)
}

func TestTokensOfAnUntrustedPeerAreDropped(t *testing.T) {
	t.Parallel()
	ctx := core.WithTokens(t.Context(), map[string]int64{"a": 7})
	nobody := accepting(func(context.Context) bool { return false })
	wantTokens(ctx, t, nil, nobody, forwarding...)
	wantTokens(ctx, t, nil, locking(newLocker(t), grpclock.PerMethod(nil)), forwarding...)
	// Nor do they stay in the metadata, for a handler to pass on.
	wantTokens(ctx, t, nil, append(nobody, accepting(everyone)...), forwarding...)
}

func TestAReceivedTokenHoldsNoLock(t *testing.T) {
	t.Parallel()
	held, unlock, err := newLocker(t).Lock(t.Context(), core.Key(t.Name()))
	must(t, err)
	opts := append(accepting(everyone), locking(newLocker(t), byPayload, impatient)...)
	_, err = serve(t, service{unary: neverRuns(t)}, opts, forwarding...).UnaryCall(held, request(t.Name()))
	wantStatus(t, err, codes.Aborted, grpclock.ReasonBusy)
	must(t, unlock())
}

func TestMalformedTokensAreRefused(t *testing.T) {
	t.Parallel()
	client := serve(t, service{unary: neverRuns(t)}, accepting(everyone))
	for _, values := range [][]string{
		{""}, {"7"}, {"7:"}, {":a"}, {"0:a"}, {"-1:a"}, {"1e3:a"}, {"\xff:a"}, {"9223372036854775808:a"},
		{"7:" + strings.Repeat("a", 256)}, {"7:a", "8:a"},
	} {
		ctx := metadata.NewOutgoingContext(t.Context(), metadata.MD{tokenKey: values})
		_, err := client.UnaryCall(ctx, request(""))
		wantStatus(t, err, codes.InvalidArgument, grpclock.ReasonInvalid)
		wantStatus(t, watch(ctx, client, ""), codes.InvalidArgument, grpclock.ReasonInvalid)
	}
}

func TestPeerNamedNeedsAVerifiedCertificateWithThatName(t *testing.T) {
	t.Parallel()
	tokens := map[string]int64{"a": 7}
	ctx, client := core.WithTokens(t.Context(), tokens), rig.NewCertificate(t).ClientConfig()
	for name, c := range map[string]struct {
		auth tls.ClientAuthType
		peer string
		want map[string]int64
	}{
		"named":          {tls.RequireAndVerifyClientCert, "LocalHost", tokens},
		"another name":   {tls.RequireAndVerifyClientCert, "bank.internal", nil},
		"unverified":     {tls.RequireAnyClientCert, "localhost", nil},
		"no certificate": {tls.NoClientCert, "localhost", nil},
	} {
		t.Run(name, func(t *testing.T) {
			creds := credentials.NewTLS(&tls.Config{Certificates: client.Certificates, ClientCAs: client.RootCAs, ClientAuth: c.auth})
			wantTokens(ctx, t, c.want, append(accepting(grpclock.PeerNamed(c.peer)), grpc.Creds(creds)),
				forwarding[0], forwarding[1], grpc.WithTransportCredentials(credentials.NewTLS(client)))
		})
	}
	wantTokens(ctx, t, nil, accepting(grpclock.PeerNamed("localhost")), forwarding...)
}
