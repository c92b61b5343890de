//go:build unix

package faultrun

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/pawl-go/pawl/internal/rig"
)

func TestCheckerCatches(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"noFence": func(t *testing.T) {
			startRun(t, startRedis, 1, weakening{unfenced: true}).mustBreak(NoLostUpdate, stopFault)
		},
		"noAcknowledgement": func(t *testing.T) {
			startRun(t, startSentinel, 1, weakening{params: "?acks=0"}).mustBreak(Exclusion, splitFault)
		},
		"noWriteBack": func(t *testing.T) {
			program := buildWithout(t, "../../core/redlock/attempt.go", "s.panel.RaiseFloor(e.Grant)")
			startRun(t, startRedlock, 1, weakening{program: program}).mustBreak(TokensRise, skewFault)
		},
	})
}

// mustBreak repeats a fault until the checker finds the promise broken. A
// weakened lock may get through one by luck.
func (r *run) mustBreak(promise Promise, faultName string) {
	all := slices.Concat(r.faults, clientFaults)
	f := all[slices.IndexFunc(all, func(f fault) bool { return f.name == faultName })]
	for range 10 {
		b := r.draw()
		b.linger, b.span = true, 2*r.lease
		r.strike(f, b)
		caught := false
		for _, v := range r.check() {
			if v.Promise == NoLostUpdate && !r.unfenced {
				r.Errorf("the fence lost an update: %s", v.Detail)
			}
			if v.Promise == promise && !v.Allowed && !caught {
				caught = true
				r.Log("caught: ", v.Detail)
			}
		}
		if caught {
			return
		}
	}
	r.Errorf("the checker still finds that %s", promise)
}

// buildWithout builds this test binary again, less one statement of the product.
func buildWithout(t *testing.T, file, statement string) (program string) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	file, err := filepath.Abs(file)
	must(err)
	source, err := os.ReadFile(file)
	must(err)
	if n := strings.Count(string(source), statement); n != 1 {
		t.Fatalf("%s has %q %d times, not once", file, statement, n)
	}
	dir := t.TempDir()
	edited, overlay, program := filepath.Join(dir, "edited.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "client")
	must(os.WriteFile(edited, []byte(strings.Replace(string(source), statement, "", 1)), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {file: edited}})
	must(err)
	must(os.WriteFile(overlay, replacements, 0o600))

	args := []string{"test", "-c", "-vet=off", "-ldflags=-s", "-overlay", overlay, "-o", program}
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race") // or every dependency would be compiled again
	}
	if output, err := exec.Command(rig.Program(t, "go"), args...).CombinedOutput(); err != nil {
		t.Fatalf("go %v: %v\n%s", args, err, output)
	}
	return program
}
