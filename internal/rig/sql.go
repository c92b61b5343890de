package rig

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
)

// Postgres is a PostgreSQL server that trusts every local client, and does not
// flush to disk.
type Postgres struct {
	*Process
	// Addr is where clients connect.
	Addr string

	bin string
}

// StartPostgres starts a PostgreSQL server, with args added to its command line.
func StartPostgres(tb TB, args ...string) *Postgres {
	tb.Helper()
	// Debian keeps the server's programs out of PATH.
	versions, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	slices.Reverse(versions)
	program, err := filepath.EvalSymlinks(Program(tb, append([]string{"postgres"}, versions...)...))
	must(tb, err)

	pg := &Postgres{Addr: FreeAddr(tb), bin: filepath.Dir(program)}
	dir := tempDir(tb)
	ready := func() error { return pg.client("pg_isready") }
	pg.Process = newProcess(tb, dir, ready, program, append([]string{
		"-D", "data", "-F", "-h", loopback, "-p", portOf(pg.Addr), "-k", "", "-N", "300",
	}, args...)...)
	// After SIGKILL, its children and its shared memory would stay behind.
	pg.killSig = syscall.SIGQUIT
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		pg.account = nobody(tb)
		must(tb, os.Chown(dir, int(pg.account.uid), int(pg.account.gid)))
	}
	pg.prepare(filepath.Join(pg.bin, "initdb"), "-D", "data", "-U", "pawl", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale")
	pg.Restart()
	return pg
}

func nobody(tb TB) *account {
	tb.Helper()
	u, err := user.Lookup("nobody")
	must(tb, err)
	var a account
	_, err = fmt.Sscan(u.Uid+" "+u.Gid, &a.uid, &a.gid)
	must(tb, err)
	return &a
}

func (pg *Postgres) client(program string, args ...string) error {
	return run(filepath.Join(pg.bin, program), append([]string{"-h", loopback, "-p", portOf(pg.Addr), "-U", "pawl"}, args...)...)
}

// NewDatabase creates an empty database, and returns its postgres:// URL.
func (pg *Postgres) NewDatabase(tb TB) string {
	tb.Helper()
	name := databaseName()
	must(tb, pg.client("createdb", name))
	return "postgres://pawl@" + pg.Addr + "/" + name + "?sslmode=disable"
}

// MySQL is a MariaDB or MySQL server that trusts every local client, and does not
// flush commits to disk.
type MySQL struct {
	*Process
	// Addr is where clients connect.
	Addr string
	// MariaDB is set unless PAWL_MYSQL_SERVER names Oracle's mysqld.
	MariaDB bool

	clientProgram string
}

// StartMySQL starts a server of the MySQL family.
func StartMySQL(tb TB) *MySQL {
	tb.Helper()
	program, dir := os.Getenv("PAWL_MYSQL_SERVER"), tempDir(tb)
	m := &MySQL{Addr: FreeAddr(tb), MariaDB: program == "", clientProgram: Program(tb, "mariadb")}
	// A server that starts deletes the temporary tables of others in its tmpdir.
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir, "--innodb-flush-log-at-trx-commit=0"}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	var install []string
	if m.MariaDB {
		program = Program(tb, "mariadbd", "/usr/sbin/mariadbd")
		common = append(common, "--skip-name-resolve", "--innodb-log-file-size=4M")
		install = slices.Concat([]string{Program(tb, "mariadb-install-db")}, common, []string{"--auth-root-authentication-method=normal", "--skip-test-db"})
	} else {
		program = Program(tb, program)
		common = append(common, "--mysqlx=OFF", "--skip-log-bin", "--innodb-redo-log-capacity=16M")
		install = slices.Concat([]string{program}, common, []string{"--initialize-insecure"})
	}
	ready := func() error { return m.execute("SELECT 1") }
	m.Process = newProcess(tb, dir, ready, program, append(common,
		"--bind-address="+loopback, "--port="+portOf(m.Addr), "--socket="+filepath.Join(dir, "socket"),
		"--character-set-server=utf8mb4", "--max-connections=300")...)
	m.prepare(install...)
	m.Restart()
	return m
}

func (m *MySQL) execute(statement string) error {
	return run(m.clientProgram, "--no-defaults", "--skip-ssl-verify-server-cert", "-h", loopback, "-P", portOf(m.Addr), "-u", "root", "-e", statement)
}

// NewDatabase creates an empty database, and returns its DSN in the form of
// go-sql-driver/mysql, without parameters.
func (m *MySQL) NewDatabase(tb TB) string {
	tb.Helper()
	name := databaseName()
	must(tb, m.execute("CREATE DATABASE "+name))
	return "root@tcp(" + m.Addr + ")/" + name
}

var databases atomic.Int64

func databaseName() string { return "test" + strconv.FormatInt(databases.Add(1), 10) }

func run(program string, args ...string) error {
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}
