// Package faultrun tests Pawl's promises under faults, in the manner of Jepsen.
//
// Client processes move money between accounts in PostgreSQL, under locks and
// through sqlfence, while a seeded schedule harms them, their links and the
// store. They record what they see in a [History], which [History.Check] judges.
// The run itself is this package's tests:
//
//	go test ./internal/faultrun                   # a short run on each topology
//	go test ./internal/faultrun -run TestPromisesHold -v -timeout 0 -faults 200
//
// docs/guarantees.md describes the method.
package faultrun
