package grpclock

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/pawl-go/pawl/core"
)

// tokenKey is the metadata that carries tokens, one "token:key" to a value. It
// is binary because a key may be any bytes.
const tokenKey = "pawl-token-bin" //nolint:gosec // a header's name

// UnaryClientInterceptor returns an interceptor that sends the [core.Tokens] of
// each call's context. They replace any tokens in the outgoing metadata, so
// that a service which copies its caller's metadata does not vouch for them.
func UnaryClientInterceptor() grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		return invoker(sendTokens(ctx), method, req, reply, cc, opts...)
	}
}

// StreamClientInterceptor is [UnaryClientInterceptor] for streams. The tokens
// are those held when the stream opens.
func StreamClientInterceptor() grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		return streamer(sendTokens(ctx), desc, cc, method, opts...)
	}
}

func sendTokens(ctx context.Context) context.Context {
	if md, _ := metadata.FromOutgoingContext(ctx); md[tokenKey] != nil {
		delete(md, tokenKey)
		ctx = metadata.NewOutgoingContext(ctx, md)
	}
	tokens := core.Tokens(ctx)
	if len(tokens) == 0 {
		return ctx
	}
	pairs := make([]string, 0, 2*len(tokens))
	for key, token := range tokens {
		pairs = append(pairs, tokenKey, strconv.FormatInt(token, 10)+":"+key)
	}
	return metadata.AppendToOutgoingContext(ctx, pairs...)
}

// A TrustFunc reports whether the peer of an incoming call may send tokens. It
// must rest on authentication: one huge token raises a fence past every real
// holder, for good.
type TrustFunc func(ctx context.Context) bool

// PeerNamed trusts a peer whose TLS client certificate was verified, and has
// one of names as a DNS name or as a URI, such as a SPIFFE ID.
func PeerNamed(names ...string) TrustFunc {
	names = slices.Clone(names)
	return func(ctx context.Context) bool {
		p, ok := peer.FromContext(ctx)
		if !ok {
			return false
		}
		info, ok := p.AuthInfo.(credentials.TLSInfo)
		if !ok || len(info.State.VerifiedChains) == 0 {
			return false
		}
		leaf := info.State.VerifiedChains[0][0]
		return slices.ContainsFunc(names, func(name string) bool {
			return slices.ContainsFunc(leaf.DNSNames, func(dns string) bool { return strings.EqualFold(dns, name) }) ||
				slices.ContainsFunc(leaf.URIs, func(uri *url.URL) bool { return uri.String() == name })
		})
	}
}

// UnaryTokenInterceptor returns a server interceptor that gives the handler the
// tokens of a trusted peer, for [core.Token] and a fence. They hold no lock.
// Tokens from any other peer are dropped, so that a fence refuses the write.
// Malformed tokens, or two for one key, are InvalidArgument.
func UnaryTokenInterceptor(trusted TrustFunc) grpc.UnaryServerInterceptor {
	trusted.mustExist()
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		ctx, err := trusted.accept(ctx)
		if err != nil {
			return nil, err
		}
		return handler(ctx, req)
	}
}

// StreamTokenInterceptor is [UnaryTokenInterceptor] for streams.
func StreamTokenInterceptor(trusted TrustFunc) grpc.StreamServerInterceptor {
	trusted.mustExist()
	return func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx, err := trusted.accept(ss.Context())
		if err != nil {
			return err
		}
		return handler(srv, tokenStream{ServerStream: ss, ctx: ctx})
	}
}

type tokenStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s tokenStream) Context() context.Context { return s.ctx }

func (trusted TrustFunc) mustExist() {
	if trusted == nil {
		panic("grpclock: a token interceptor needs a TrustFunc")
	}
}

func (trusted TrustFunc) accept(ctx context.Context) (context.Context, error) {
	values := metadata.ValueFromIncomingContext(ctx, tokenKey)
	if len(values) == 0 {
		return ctx, nil
	}
	if !trusted(ctx) {
		md, _ := metadata.FromIncomingContext(ctx)
		delete(md, tokenKey)
		return metadata.NewIncomingContext(ctx, md), nil
	}
	tokens, err := parseTokens(values)
	if err != nil {
		return nil, newStatusError(err, codes.InvalidArgument, ReasonInvalid, err.Error())
	}
	return core.WithTokens(ctx, tokens), nil
}

func parseTokens(values []string) (map[string]int64, error) {
	tokens := make(map[string]int64, len(values))
	for _, value := range values {
		digits, key, _ := strings.Cut(value, ":")
		token, err := strconv.ParseInt(digits, 10, 64)
		if err != nil || token < 1 || key == "" || len(key) > core.MaxKeyLen {
			return nil, fmt.Errorf("%s is %.80q, and must be a positive token, a colon and a key of 1 to %d bytes", tokenKey, value, core.MaxKeyLen)
		}
		if _, repeated := tokens[key]; repeated {
			return nil, fmt.Errorf("%s has two tokens for %q", tokenKey, key)
		}
		tokens[key] = token
	}
	return tokens, nil
}
