package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/pawl-go/pawl/internal/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEveryAlertAndDashboardQueryReturnsData(t *testing.T) {
	t.Parallel()
	program, target := rig.Program(t, "prometheus"), rig.FreeAddr(t)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- run(ctx, "memory://", target) }()
	defer func() {
		stop()
		must(t, <-ended)
	}()
	prom := startPrometheus(t, program, target)

	var rules struct {
		Groups []struct {
			Rules []struct{ Name, Query string }
		}
	}
	must(t, prom.get("rules", &rules))
	threshold := regexp.MustCompile(` > [0-9.]+$`)
	queries := dashboardQueries(t)
	for _, rule := range rules.Groups[0].Rules {
		// A healthy system is below the threshold, so ask for the figure itself.
		if !threshold.MatchString(rule.Query) {
			t.Errorf("%s does not end in a threshold: %s", rule.Name, rule.Query)
		}
		queries = append(queries, threshold.ReplaceAllString(rule.Query, ""))
	}
	for _, counter := range []string{"lock_losses", "fence_refusals", "job_runs", "job_skips"} {
		queries = append(queries, "pawl_"+counter+"_total > 0")
	}
	queries = append(queries, `ALERTS{alertname="PawlLockLost", alertstate="firing"}`, `ALERTS{alertname="PawlStaleWriteRefused"}`)
	for _, query := range queries {
		rig.Await(t, "data for "+query, func() error { return prom.hasData(query) })
	}
}

func TestAlertsFireOnTroubleAlone(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), rig.Program(t, "promtool"), "test", "rules", "../../otel/testdata/alerts_test.yml")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// dashboardQueries returns the dashboard's queries as Grafana would send them.
func dashboardQueries(t *testing.T) []string {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	content, err := os.ReadFile("../../otel/dashboard.json")
	must(t, errors.Join(err, json.Unmarshal(content, &dashboard)))
	fill := strings.NewReplacer("$__rate_interval", "1m", "$job", ".*", "$name", ".*").Replace
	var queries []string
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, fill(target.Expr))
		}
	}
	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(fill(variable.Query), `count by ($2) ($1) unless count($1)`))
		}
	}
	return queries
}

type prometheusAPI string

// startPrometheus runs the example's own configuration, sped up.
func startPrometheus(t *testing.T, program, target string) prometheusAPI {
	config, err := os.ReadFile("prometheus.yml")
	must(t, err)
	rules, err := filepath.Abs("../../otel/alerts.yml")
	must(t, err)
	file := filepath.Join(t.TempDir(), "prometheus.yml")
	adapted := strings.NewReplacer("5s", "500ms", "127.0.0.1:9464", target, "../../otel/alerts.yml", fmt.Sprintf("%q", rules))
	must(t, os.WriteFile(file, []byte(adapted.Replace(string(config))), 0o600))
	addr := rig.FreeAddr(t)
	prom := prometheusAPI("http://" + addr + "/api/v1/")
	rig.StartProcess(t, func() error { return prom.hasData("vector(1)") }, program,
		"--config.file", file, "--web.listen-address", addr, "--storage.tsdb.path", "data")
	return prom
}

func (p prometheusAPI) get(path string, data any) error {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(string(p) + path) //nolint:noctx // the test's timeout bounds it
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Error == "" {
		return err
	}
	return errors.New(reply.Error)
}

func (p prometheusAPI) hasData(query string) error {
	var data struct{ Result []struct{ Value [2]any } }
	if err := p.get("query?query="+url.QueryEscape(query), &data); err != nil {
		return err
	}
	for _, sample := range data.Result {
		if sample.Value[1] != "NaN" {
			return nil
		}
	}
	return errors.New("no data")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
