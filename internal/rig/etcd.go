package rig

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
)

// StartEtcd starts size etcd servers, normally 1 or 3, and waits until they
// serve. They do not flush to disk. Their election timeout is half a second, so
// the shortest lease is one second.
func StartEtcd(tb TB, size int, opts ...EnsembleOption) *Ensemble {
	tb.Helper()
	program := Program(tb, "etcd")
	e, extra := newEnsemble(tb, size, opts)
	scheme := "http://"
	if e.Cert != nil {
		scheme = "https://"
		extra = append(extra, "--cert-file="+e.Cert.CertFile, "--key-file="+e.Cert.KeyFile)
	}
	client := &http.Client{
		Timeout:   probeTimeout,
		Transport: &http.Transport{TLSClientConfig: e.Cert.ClientConfig(), DisableKeepAlives: true},
	}
	e.leads = func(m *Member) (bool, error) {
		if _, err := fetch(client, scheme+m.Addr+"/health"); err != nil {
			return false, err
		}
		metrics, err := fetch(client, scheme+m.Addr+"/metrics")
		return strings.Contains(metrics, "\netcd_server_is_leader 1\n"), err
	}

	advertised := make([]string, size)
	cluster := make([]string, size)
	for i := range size {
		advertised[i] = FreeAddr(tb)
		cluster[i] = fmt.Sprintf("m%d=http://%s", i, advertised[i])
	}
	for i, m := range e.Members {
		peerAddr := FreeAddr(tb)
		routes := map[string]string{"": e.link(nil, m, peerAddr).Addr}
		for j, from := range e.Members {
			if from != m {
				routes["http://"+advertised[j]] = e.link(from, m, peerAddr).Addr
			}
		}
		routePeers(tb, advertised[i], routes)
		m.Process = newProcess(tb, tempDir(tb), m.listening, program, append([]string{
			fmt.Sprintf("--name=m%d", i), "--data-dir=data", "--unsafe-no-fsync", "--pre-vote",
			"--heartbeat-interval=50", "--election-timeout=500",
			"--listen-client-urls=" + scheme + m.Addr, "--advertise-client-urls=" + scheme + m.Addr,
			"--listen-peer-urls=http://" + peerAddr, "--initial-advertise-peer-urls=http://" + advertised[i],
			"--initial-cluster=" + strings.Join(cluster, ","),
		}, extra...)...)
	}
	e.start()
	return e
}

// routePeers serves a member's advertised address. All peers dial that one
// address, so only a request's header tells whose link it must take. Raft's
// messages have the header; probes and forwarded lease renewals do not, so a
// partitioned follower forwards renewals until it misses its leader.
func routePeers(tb TB, addr string, routes map[string]string) {
	tb.Helper()
	listener, err := net.Listen("tcp", addr)
	must(tb, err)
	transport := &http.Transport{}
	server := &http.Server{Handler: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", routes[r.In.Header.Get("X-PeerURLs")]
		},
		Transport:     transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}}
	go func() { _ = server.Serve(listener) }()
	tb.Cleanup(func() {
		_ = server.Close()
		transport.CloseIdleConnections()
	})
}

func fetch(client *http.Client, url string) (string, error) {
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}
