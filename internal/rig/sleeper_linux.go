package rig

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// sleeper sleeps on a timerfd. An idle Go runtime rounds time.Sleep up to a
// millisecond, which is more than the delays that benchmarks ask for.
type sleeper struct {
	fd   int
	file *os.File
}

func (s *sleeper) sleep(d time.Duration) error {
	if s.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		s.fd, s.file = fd, os.NewFile(uintptr(fd), "timerfd")
	}
	if err := unix.TimerfdSettime(s.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := s.file.Read(expirations[:])
	return err
}

func (s *sleeper) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
