package grpclock

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/pawl-go/pawl/core"
)

const domain = "pawl"

// The reasons for which a call fails, as [Reason] returns them. Each travels in
// an ErrorInfo whose domain is "pawl". Only with ReasonLost has the handler done
// any work under the lock.
const (
	// ReasonBusy comes with Aborted, a RetryInfo, and the same delay as pushback.
	ReasonBusy = "LOCK_BUSY"
	// ReasonUnavailable comes with Unavailable: the store could not be asked.
	ReasonUnavailable = "LOCK_UNAVAILABLE"
	// ReasonInvalid comes with InvalidArgument: the call has no usable key or
	// token.
	ReasonInvalid = "LOCK_INVALID"
	// ReasonLost comes with Internal, and a pushback that forbids a retry: the
	// lock was lost while the handler ran, and its effects may stand. The code
	// is not Aborted because proxies retry by code alone.
	ReasonLost = "LOCK_LOST"
)

const pushbackKey = "grpc-retry-pushback-ms"

// Reason returns the reason that this package gave in a call's error, or "".
func Reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == domain {
			return info.GetReason()
		}
	}
	return ""
}

// A statusError shows the whole cause to the server's outer interceptors, and
// only the status to the client, who has no business with a store's address.
type statusError struct {
	error
	status *status.Status
}

func (e *statusError) GRPCStatus() *status.Status { return e.status }
func (e *statusError) Unwrap() error              { return e.error }

func newStatusError(cause error, code codes.Code, reason, message string, details ...protoadapt.MessageV1) error {
	info := &errdetails.ErrorInfo{Domain: domain, Reason: reason}
	if lockErr, ok := errors.AsType[*core.Error](cause); ok && lockErr.Key != "" {
		info.Metadata = map[string]string{"key": validText(lockErr.Key[:min(len(lockErr.Key), core.MaxKeyLen)])}
	}
	st := status.New(code, validText(message))
	if detailed, err := st.WithDetails(append(details, info)...); err == nil {
		st = detailed
	}
	return &statusError{error: cause, status: st}
}

// validText makes s fit for a protobuf string. A key may be any bytes.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// describe names the key of err and its kind, without the details.
func describe(err, kind error) string {
	brief := &core.Error{Err: kind}
	if lockErr, ok := errors.AsType[*core.Error](err); ok {
		brief.Key = lockErr.Key
	}
	return brief.Error()
}

func isContextError(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// badClaim translates the error of a ClaimFunc, or of its claim.
func badClaim(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	if isContextError(err) {
		return &statusError{error: err, status: status.FromContextError(err)}
	}
	return newStatusError(err, codes.InvalidArgument, ReasonInvalid, err.Error())
}

// notLocked translates the failure to lock a well-formed claim. It sets no
// header: gRPC retries only a response that is all trailers.
func notLocked(ctx context.Context, err error, retryAfter time.Duration) error {
	switch {
	case errors.Is(err, core.ErrLost): // an outer hold of the same call
		return lost(err)
	case errors.Is(err, core.ErrUnavailable):
		return newStatusError(err, codes.Unavailable, ReasonUnavailable, describe(err, core.ErrUnavailable))
	case isContextError(err):
		return &statusError{error: err, status: status.FromContextError(err)}
	case errors.Is(err, core.ErrBusy):
		delay := (retryAfter + rand.N(retryAfter/2+1)).Round(time.Millisecond)
		pushBack(ctx, delay.Milliseconds())
		return newStatusError(err, codes.Aborted, ReasonBusy, describe(err, core.ErrBusy),
			&errdetails.RetryInfo{RetryDelay: durationpb.New(delay)})
	}
	// A bad option, an upgrade or a kind that the store lacks: the server's fault.
	return &statusError{error: err, status: status.New(codes.Internal, validText(err.Error()))}
}

// lossOf returns the error that ends a call if a lock was lost under its
// handler, and else nil. The handler's own error may tell of a loss too, from a
// lock that it took or a service that it called.
func lossOf(ctx context.Context, unlockErr, handlerErr error) error {
	cause := handlerErr
	switch {
	case unlockErr == nil:
		if handlerErr == nil || !errors.Is(handlerErr, core.ErrLost) && Reason(handlerErr) != ReasonLost {
			return nil
		}
	case !errors.Is(handlerErr, unlockErr):
		cause = errors.Join(unlockErr, handlerErr)
	}
	pushBack(ctx, -1)
	return lost(cause)
}

func lost(cause error) error {
	return newStatusError(cause, codes.Internal, ReasonLost, describe(cause, core.ErrLost)+"; the call may have taken effect")
}

// pushBack tells a client with a retry policy how long to wait or, with -1, to
// stop. A second value stops it too.
func pushBack(ctx context.Context, millis int64) {
	// This fails only when the call is over, and there is no one to tell.
	_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackKey, strconv.FormatInt(millis, 10)))
}
