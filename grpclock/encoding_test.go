package grpclock

import (
	"context"
	"maps"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/pawl-go/pawl/core"
)

// receiveTokens returns the tokens that a trusted peer's metadata gives a handler.
func receiveTokens(md metadata.MD) (map[string]int64, error) {
	trusted := TrustFunc(func(context.Context) bool { return true })
	ctx, err := trusted.accept(metadata.NewIncomingContext(context.Background(), md))
	if err != nil {
		return nil, err
	}
	return core.Tokens(ctx), nil
}

func wantRoundTrip(t *testing.T, tokens map[string]int64) {
	t.Helper()
	md, _ := metadata.FromOutgoingContext(sendTokens(core.WithTokens(t.Context(), tokens)))
	if got, err := receiveTokens(md); err != nil || !maps.Equal(got, tokens) {
		t.Fatalf("%#v arrived as %#v, %v", tokens, got, err)
	}
}

func FuzzTokensSurviveMetadata(f *testing.F) {
	for _, seed := range []string{"a", ":", "1:a", "a,b", " \x00\xff\n", strings.Repeat("k", core.MaxKeyLen-1)} {
		f.Add(seed, int64(1), seed+":", int64(1<<63-1))
	}
	f.Fuzz(func(t *testing.T, a string, tokenA int64, b string, tokenB int64) {
		tokens := map[string]int64{a: tokenA, b: tokenB}
		maps.DeleteFunc(tokens, func(key string, token int64) bool { return token < 1 || core.Key(key).Err() != nil })
		wantRoundTrip(t, tokens)
	})
}

func FuzzTokenMetadataIsUsableOrRefused(f *testing.F) {
	for _, seed := range []string{"", "1:a", "2:b", "0:a", "-1:a", "1:", "9223372036854775808:a", "\xff\x1b:a"} {
		f.Add(seed, "1:b")
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		tokens, err := receiveTokens(metadata.Pairs(tokenKey, a, tokenKey, b))
		if err != nil {
			if text := err.Error(); status.Code(err) != codes.InvalidArgument || !utf8.ValidString(text) || strings.ContainsAny(text, "\x1b\n\r") {
				t.Fatalf("%q and %q gave %v: %q", a, b, status.Code(err), text)
			}
			return
		}
		if len(tokens) != 2 {
			t.Fatalf("%q and %q gave %#v, want two tokens", a, b, tokens)
		}
		for key, token := range tokens {
			if token < 1 || core.Key(key).Err() != nil {
				t.Fatalf("the token %d for %q was accepted", token, key)
			}
		}
		wantRoundTrip(t, tokens)
	})
}
