package storeurl

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/pawl-go/pawl/core"
)

type tlsFiles struct {
	on            bool
	ca, cert, key string
	serverName    string
}

// config returns nil if TLS is off. Without a server name, each connection is
// checked against the host that it dials.
func (f tlsFiles) config() (*tls.Config, error) {
	if !f.on {
		return nil, nil
	}
	config := &tls.Config{ServerName: f.serverName}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, fmt.Errorf("%w: ca_file: %w", core.ErrInvalid, err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%w: ca_file holds no PEM certificate", core.ErrInvalid)
		}
	}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("%w: cert_file and key_file: %w", core.ErrInvalid, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
