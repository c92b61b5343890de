package main

import (
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const loopback = "127.0.0.1:0"

// A scope stops what was started in it, in reverse order.
type scope struct {
	mu       sync.Mutex
	cleanups []func() error
}

func (s *scope) onClose(cleanup func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

func (s *scope) close() (err error) {
	for _, cleanup := range slices.Backward(s.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

// serve serves h on addr until the scope closes, and returns its URL.
func (s *scope) serve(addr string, h http.Handler) (string, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: h, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // clients see the failure
	s.onClose(server.Close)
	return "http://" + listener.Addr().String(), nil
}
