package grpclock

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/pawl-go/pawl/core"
)

// A ClaimFunc says what a call locks, or [core.None] to exempt it. The method
// is in full, as in "/bank.Bank/Transfer". An error refuses the call: with its
// own gRPC status if it has one, and else as InvalidArgument with its text.
//
// For a stream, req is nil at first. If the answer is None, the function is
// asked once more, with the first message.
type ClaimFunc func(ctx context.Context, method string, req any) (core.Claim, error)

// Method claims the key prefix + method, so that each method serves one call at
// a time across all replicas.
func Method(prefix string) ClaimFunc {
	return func(_ context.Context, method string, _ any) (core.Claim, error) {
		return core.Key(prefix + method), nil
	}
}

// Metadata claims the key prefix + the value of the named metadata. A call in
// which that is missing, empty or repeated is refused.
func Metadata(prefix, name string) ClaimFunc {
	name = strings.ToLower(name)
	return func(ctx context.Context, _ string, _ any) (core.Claim, error) {
		switch values := metadata.ValueFromIncomingContext(ctx, name); {
		case len(values) != 1:
			return core.Claim{}, fmt.Errorf("metadata %q has %d values, and must have 1", name, len(values))
		case values[0] == "":
			return core.Claim{}, fmt.Errorf("metadata %q is empty", name)
		default:
			return core.Key(prefix + values[0]), nil
		}
	}
}

// Request derives the claim from the request, or from a stream's first message.
// A message that is not a T fails the call as Internal, rather than let it run
// unlocked; use [PerMethod] when the server has other methods.
func Request[T any](claim func(T) (core.Claim, error)) ClaimFunc {
	return func(_ context.Context, method string, req any) (core.Claim, error) {
		if req == nil {
			return core.None(), nil
		}
		typed, ok := req.(T)
		if !ok {
			return core.Claim{}, status.Errorf(codes.Internal, "grpclock: %s takes a %T, and its claim needs a %T", method, req, typed)
		}
		return claim(typed)
	}
}

// PerMethod picks a ClaimFunc by the full name of the method, and exempts the
// methods that are not listed. It panics on a name that is not of the form
// "/service/method", which no call would ever match.
func PerMethod(claims map[string]ClaimFunc) ClaimFunc {
	for method, claim := range claims {
		if !strings.HasPrefix(method, "/") || strings.LastIndex(method, "/") < 2 || strings.HasSuffix(method, "/") {
			panic(fmt.Sprintf(`grpclock: method %q must be of the form "/service/method"`, method))
		}
		if claim == nil {
			panic(fmt.Sprintf("grpclock: the ClaimFunc of %q is nil", method))
		}
	}
	claims = maps.Clone(claims)
	return func(ctx context.Context, method string, req any) (core.Claim, error) {
		if claim, ok := claims[method]; ok {
			return claim(ctx, method, req)
		}
		return core.None(), nil
	}
}
