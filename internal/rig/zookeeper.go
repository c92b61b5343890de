package rig

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const zooKeeperSettings = `tickTime=100
initLimit=100
syncLimit=20
minSessionTimeout=200
maxSessionTimeout=600000
maxClientCnxns=0
forceSync=no
preAllocSize=1024
admin.enableServer=false
4lw.commands.whitelist=*
`

// StartZooKeeper starts size ZooKeeper servers, normally 1 or 3, and waits until
// they serve. They do not flush to disk, grant sessions of 200 ms to 10 minutes,
// and look for empty container nodes five times a second.
// PAWL_ZOOKEEPER_CLASSPATH replaces Debian's jar.
func StartZooKeeper(tb TB, size int, opts ...EnsembleOption) *Ensemble {
	tb.Helper()
	java := Program(tb, "java")
	const debianJar = "/usr/share/java/zookeeper.jar"
	// The jar's manifest leaves out a logger, and a part of Netty that TLS needs.
	classpath := cmp.Or(os.Getenv("PAWL_ZOOKEEPER_CLASSPATH"),
		debianJar+":/usr/share/java/slf4j-simple.jar:/usr/share/java/netty-codec.jar")
	if _, err := os.Stat(debianJar); err != nil && strings.HasPrefix(classpath, debianJar) {
		missing(tb, "zookeeper")
	}
	e, extra := newEnsemble(tb, size, opts)
	plainAddrs := map[*Member]string{}
	e.leads = func(m *Member) (bool, error) { return zooKeeperLeads(plainAddrs[m]) }
	peers := zooKeeperPeers(e)
	for i, m := range e.Members {
		dir := tempDir(tb)
		settings := zooKeeperSettings + "dataDir=" + dir + "\n" + peers[i]
		plainAddrs[m] = m.Addr
		if e.Cert != nil {
			plainAddrs[m] = FreeAddr(tb)
			settings += zooKeeperTLS(tb, e.Cert, m.Addr, dir)
		}
		settings += "clientPortAddress=" + loopback + "\nclientPort=" + portOf(plainAddrs[m]) + "\n" + strings.Join(extra, "\n")
		file := filepath.Join(dir, "zoo.cfg")
		must(tb, os.WriteFile(file, []byte(settings), 0o600))
		must(tb, os.WriteFile(filepath.Join(dir, "myid"), []byte(strconv.Itoa(i+1)), 0o600))
		m.Process = newProcess(tb, dir, m.listening, java,
			"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
			"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dzookeeper.jmx.log4j.disable=true",
			"-Dznode.container.checkIntervalMs=200", "-Dzookeeper.fastleader.maxNotificationInterval=1000",
			"-cp", classpath, "org.apache.zookeeper.server.quorum.QuorumPeerMain", file)
	}
	e.start()
	return e
}

// zooKeeperPeers returns each member's list of servers, in which the others are
// behind proxies.
func zooKeeperPeers(e *Ensemble) []string {
	e.tb.Helper()
	size := len(e.Members)
	lists := make([]string, size)
	if size == 1 {
		return lists
	}
	type pair struct{ from, to int }
	electionLinks := map[pair]*Proxy{}
	electionAddrs := make([]string, size)
	for to, m := range e.Members {
		quorumAddr := FreeAddr(e.tb)
		electionAddrs[to] = FreeAddr(e.tb)
		for from, peer := range e.Members {
			quorum, election := quorumAddr, electionAddrs[to]
			if peer != m {
				quorumLink, electionLink := e.link(peer, m, quorum), e.link(peer, m, election)
				// A follower may dial before its new leader listens. It would retry a
				// refusal, but a proxy's accept and close spoils the election.
				quorumLink.tweak(tweaks{redialFor: 3 * time.Second})
				electionLinks[pair{from, to}] = electionLink
				quorum, election = quorumLink.Addr, electionLink.Addr
			}
			lists[from] += fmt.Sprintf("server.%d=%s:%s\n", to+1, quorum, portOf(election))
		}
	}
	// A member greets another with its own election address, and may be called
	// back there, past the proxy. Our ports are of one length, so the greeting's
	// framing survives the swap.
	for p, link := range electionLinks {
		own := []byte(":" + portOf(electionAddrs[p.from]))
		callBack := []byte(":" + portOf(electionLinks[pair{p.to, p.from}].Addr))
		link.tweak(tweaks{edit: func(data []byte) []byte { return bytes.ReplaceAll(data, own, callBack) }})
	}
	return lists
}

func zooKeeperTLS(tb TB, cert *Certificate, addr, dir string) string {
	tb.Helper()
	var keyStore []byte
	for _, file := range []string{cert.KeyFile, cert.CertFile} {
		pem, err := os.ReadFile(file)
		must(tb, err)
		keyStore = append(keyStore, pem...)
	}
	file := filepath.Join(dir, "keystore.pem")
	must(tb, os.WriteFile(file, keyStore, 0o600))
	return fmt.Sprintf("secureClientPortAddress=%s\nsecureClientPort=%s\nssl.keyStore.location=%s\nssl.trustStore.location=%s\n"+
		"ssl.clientAuth=want\nserverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n",
		loopback, portOf(addr), file, cert.CertFile)
}

func zooKeeperLeads(addr string) (bool, error) {
	conn, err := net.DialTimeout("tcp", addr, probeTimeout)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return false, err
	}
	status, _ := io.ReadAll(conn)
	_, mode, serving := strings.Cut(string(status), "Mode: ")
	if !serving {
		return false, fmt.Errorf("%s says %q", addr, status)
	}
	return !strings.HasPrefix(mode, "follower"), nil
}
