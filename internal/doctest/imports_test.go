package doctest

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/pawl-go/pawl"

// modulesBehind returns the modules whose code is compiled for the packages.
func modulesBehind(t *testing.T, packages ...string) []string {
	t.Helper()
	args := append([]string{"list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}"}, packages...)
	list := exec.CommandContext(t.Context(), "go", args...)
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
}

func TestCoreNeedsOnlyTheStandardLibrary(t *testing.T) {
	t.Parallel()
	if got := modulesBehind(t, module+"/core", module+"/core/memstore", module+"/sqlfence"); !slices.Equal(got, []string{module}) {
		t.Errorf("core, memstore and sqlfence compile %v", got)
	}
}

func TestAProgramOnRedisCompilesNoOtherClientOrFramework(t *testing.T) {
	t.Parallel()
	allowed := append(modulesBehind(t, "github.com/redis/go-redis/v9"), module, "golang.org/x/sync")
	for _, path := range modulesBehind(t, module+"/core", module+"/core/redisstore") {
		if !slices.Contains(allowed, path) {
			t.Errorf("core and redisstore compile %s", path)
		}
	}
}
