package main

import "os/exec"

// Windows has no SIGSTOP, so its replicas stay in one process on any store.
const canFreeze = false

func freezer(*exec.Cmd) (freeze, thaw func() error) { return nil, nil }
