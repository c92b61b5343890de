//go:build !linux

package rig

import "time"

type sleeper struct{}

func (*sleeper) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*sleeper) close() {}
