package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// replicaEnv is set for a process that is to be one replica.
const replicaEnv = "FLASHSALE_REPLICA"

// started is a replica's word to its parent.
type started struct{ URL, Error string }

// startProcess runs this program again, as a replica. The settings go through a
// pipe, as they may hold passwords, and the replica ends when the pipe closes.
func (sc *scope) startProcess(ctx context.Context, s settings) (replica, error) {
	self, err := os.Executable()
	if err != nil {
		return replica{}, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), replicaEnv+"=1"), os.Stderr
	freeze, thaw := freezer(cmd)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return replica{}, err
	}
	sc.onClose(func() error {
		_, _ = thaw(), in.Close() // it may have ended
		if err := cmd.Wait(); err != nil && ctx.Err() == nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
		return nil
	})
	var word started
	if err := errors.Join(json.NewEncoder(in).Encode(s), json.NewDecoder(out).Decode(&word)); err != nil {
		return replica{}, fmt.Errorf("starting %s: %w", s.Name, err)
	}
	if word.Error != "" {
		return replica{}, errors.New(word.Error)
	}
	return replica{word.URL, freeze, thaw}, nil
}

// serveParent is the other end of startProcess.
func serveParent(ctx context.Context, in io.Reader, out io.Writer) (err error) {
	var (
		sc scope
		s  settings
	)
	defer func() { err = errors.Join(err, sc.close()) }()
	if err := json.NewDecoder(in).Decode(&s); err != nil {
		return err
	}
	r, err := sc.startShop(ctx, s)
	word := started{URL: r.url}
	if err != nil {
		word.Error = err.Error()
	}
	if err := json.NewEncoder(out).Encode(word); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, in)
	return err
}
