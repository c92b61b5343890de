package storeurl

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A parameter is an option of a URL.
type parameter struct {
	kinds []Kind
	set   func(u *URL, value string) error
}

var (
	replicated = []Kind{Redis, Sentinel, Cluster}
	anyRedis   = []Kind{Redis, Sentinel, Cluster, Redlock}
	anyServer  = []Kind{Redis, Sentinel, Cluster, Redlock, Etcd, ZooKeeper}
)

var parameters = map[string]parameter{
	"prefix":         {anyServer, (*URL).setPrefix},
	"acks":           {replicated, func(u *URL, v string) error { u.Acks = new(int); return count(u.Acks, v) }},
	"allow_eviction": {anyRedis, func(u *URL, v string) error { return boolean(&u.AllowEviction, v) }},
	"db":             {[]Kind{Redis, Sentinel, Redlock}, func(u *URL, v string) error { return count(&u.db, v) }},
	"protocol":       {anyRedis, (*URL).setProtocol},

	"primary":           {[]Kind{Sentinel}, func(u *URL, v string) error { u.primary = v; return nil }},
	"sentinel_username": {[]Kind{Sentinel}, func(u *URL, v string) error { u.sentinelLogin.user = v; return nil }},
	"sentinel_password": {[]Kind{Sentinel}, func(u *URL, v string) error { u.sentinelLogin.password = v; return nil }},

	"max_ttl":       {[]Kind{Redlock}, func(u *URL, v string) error { return duration(&u.maxTTL, v) }},
	"node_password": {[]Kind{Redlock}, func(u *URL, v string) error { u.nodePasswords = append(u.nodePasswords, v); return nil }},

	"tls":         {anyServer, (*URL).setTLS},
	"ca_file":     {anyServer, func(u *URL, v string) error { u.tls.ca = v; return nil }},
	"cert_file":   {anyServer, func(u *URL, v string) error { u.tls.cert = v; return nil }},
	"key_file":    {anyServer, func(u *URL, v string) error { u.tls.key = v; return nil }},
	"server_name": {anyServer, func(u *URL, v string) error { u.tls.serverName = v; return nil }},
}

// A setting is a parameter's name and value, from the query or the path.
type setting struct{ name, value string }

// pathSettings returns the parameters that path stands for.
func (u *URL) pathSettings(path string) ([]setting, error) {
	var segments []string
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		segment, err := url.PathUnescape(segment)
		if err != nil {
			return nil, errors.New("the path has a stray %: write it as %25")
		}
		segments = append(segments, segment)
	}
	names := []string{"db"}
	switch {
	case len(segments) == 0, u.Kind == Cluster && slices.Equal(segments, []string{"0"}):
		return nil, nil
	case u.Kind == Cluster:
		return nil, errors.New("a cluster has only database 0, so it takes no path")
	case u.Kind == Etcd, u.Kind == ZooKeeper:
		return []setting{{"prefix", strings.Join(segments, "/")}}, nil
	case u.Kind == Sentinel:
		names = []string{"primary", "db"}
	}
	if len(segments) > len(names) {
		return nil, fmt.Errorf("the path can only be /%s", strings.Join(names, "/"))
	}
	settings := make([]setting, len(segments))
	for i, segment := range segments {
		settings[i] = setting{names[i], segment}
	}
	return settings, nil
}

func (u *URL) appendQuery(settings []setting, query string) ([]setting, error) {
	afterPassword := false
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		spelt, escaped, hasValue := strings.Cut(pair, "=")
		name, known := u.parameterNamed(spelt)
		if !known {
			which := strconv.Quote(spelt)
			if afterPassword { // it may be the password's tail
				which = "after a password (write & in one as %26)"
			}
			return nil, fmt.Errorf("unknown parameter %s: %s:// takes %s", which, u.Kind, strings.Join(u.parameterNames(), ", "))
		}
		if !hasValue && (name == "tls" || name == "allow_eviction") {
			escaped = "true"
		}
		value, err := url.QueryUnescape(escaped)
		if err != nil {
			return nil, fmt.Errorf("%s has a stray %%: write it as %%25", name)
		}
		settings = append(settings, setting{name, value})
		afterPassword = afterPassword || strings.HasSuffix(name, "password")
	}
	return settings, nil
}

func (u *URL) parameterNames() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(parameters)), func(name string) bool {
		return !slices.Contains(parameters[name].kinds, u.Kind)
	})
}

var withoutSeparators = strings.NewReplacer("_", "", "-", "")

// parameterNamed takes max_ttl, max-ttl and MaxTTL for one name.
func (u *URL) parameterNamed(spelt string) (string, bool) {
	for _, name := range u.parameterNames() {
		if strings.EqualFold(withoutSeparators.Replace(name), withoutSeparators.Replace(spelt)) {
			return name, true
		}
	}
	return "", false
}

func (u *URL) apply(settings []setting) error {
	seen := make(map[string]bool)
	for _, s := range settings {
		if s.value == "" { // most likely a shell variable that was not set
			return fmt.Errorf("%s has no value", s.name)
		}
		before := *u
		if err := parameters[s.name].set(u, s.value); err != nil {
			return fmt.Errorf("%s %w", s.name, err)
		}
		if seen[s.name] && s.name != "node_password" && !reflect.DeepEqual(&before, u) {
			return fmt.Errorf("%s is given twice, with different values", s.name)
		}
		seen[s.name] = true
	}
	switch {
	case u.Kind == Sentinel && u.primary == "":
		return errors.New("it must name the primary, as in redis+sentinel://host/mymaster")
	case u.nodePasswords != nil && len(u.nodePasswords) != len(u.Addrs):
		return fmt.Errorf("node_password is given %d times for %d hosts", len(u.nodePasswords), len(u.Addrs))
	case (u.tls.cert == "") != (u.tls.key == ""):
		return errors.New("cert_file and key_file go together")
	case !u.tls.on && u.tls != (tlsFiles{}):
		return errors.New("ca_file, cert_file, key_file and server_name need TLS: add tls=true")
	}
	return nil
}

func (u *URL) setPrefix(value string) error {
	if u.Kind == Etcd || u.Kind == ZooKeeper { // theirs is a path
		value = "/" + strings.Trim(value, "/")
	}
	u.Prefix = value
	return nil
}

func (u *URL) setProtocol(value string) error {
	if value != "2" && value != "3" {
		return errors.New("must be 2 or 3")
	}
	return count(&u.protocol, value)
}

func (u *URL) setTLS(value string) error {
	required := u.tls.on
	if err := boolean(&u.tls.on, value); err != nil {
		return err
	}
	if required && !u.tls.on {
		return errors.New("is both asked for and turned off")
	}
	return nil
}

func count(dst *int, value string) error {
	n, err := strconv.Atoi(value)
	if err != nil || n < 0 {
		return errors.New("must be a whole number, 0 or more")
	}
	*dst = n
	return nil
}

func boolean(dst *bool, value string) error {
	switch strings.ToLower(value) {
	case "true", "1", "yes", "on":
		*dst = true
	case "false", "0", "no", "off":
		*dst = false
	default:
		return errors.New("must be true or false")
	}
	return nil
}

func duration(dst *time.Duration, value string) error {
	d, err := time.ParseDuration(value)
	if err != nil || d <= 0 {
		return errors.New("must be a positive duration with a unit, such as 30s")
	}
	*dst = d
	return nil
}
