package main

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/pawl-go/pawl/core"
	"github.com/pawl-go/pawl/examples/transfer/bankpb"
	"github.com/pawl-go/pawl/grpclock"
)

// accounts is the claim that the bank locks and the ledger fences.
func accounts(names ...string) core.Claim {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = "account/" + name
	}
	return core.Key(keys...)
}

func newBankServer(locks *core.Locker, ledger bankpb.LedgerClient) *grpc.Server {
	claim := grpclock.PerMethod(map[string]grpclock.ClaimFunc{
		bankpb.Bank_Transfer_FullMethodName: grpclock.Request(func(req *bankpb.TransferRequest) (core.Claim, error) {
			if req.GetFrom() == req.GetTo() || req.GetCents() <= 0 {
				return core.Claim{}, errors.New("a transfer needs two accounts and a positive amount")
			}
			return accounts(req.GetFrom(), req.GetTo()), nil
		}),
	})
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(grpclock.UnaryServerInterceptor(locks, claim)),
		grpc.ChainStreamInterceptor(grpclock.StreamServerInterceptor(locks, claim)),
	)
	bankpb.RegisterBankServer(server, bank{ledger: ledger})
	return server
}

type bank struct {
	bankpb.UnimplementedBankServer
	ledger bankpb.LedgerClient
}

// Transfer reads and then writes, which is safe only under the lock.
func (b bank) Transfer(ctx context.Context, req *bankpb.TransferRequest) (*bankpb.Balances, error) {
	balances, err := b.ledger.Read(ctx, &bankpb.Accounts{Names: []string{req.GetFrom(), req.GetTo()}})
	if err != nil {
		return nil, err
	}
	cents := balances.GetCents()
	if cents[req.GetFrom()] < req.GetCents() {
		return nil, status.Error(codes.FailedPrecondition, "not enough money")
	}
	cents[req.GetFrom()] -= req.GetCents()
	cents[req.GetTo()] += req.GetCents()
	return b.ledger.Write(ctx, balances)
}
