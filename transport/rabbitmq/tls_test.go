package rabbitmq_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/transport/rabbitmq"
)

func TestTLS(t *testing.T) {
	t.Parallel()
	certFile, keyFile, roots := selfSign(t)
	server := testenv.StartRabbit(t, "ssl_options.certfile = "+certFile, "ssl_options.keyfile = "+keyFile, "ssl_options.verify = verify_none")
	url := "amqps://guest:guest@" + server.TLSAddr + "/"

	trusting := &tls.Config{RootCAs: roots}
	for _, config := range []rabbitmq.Config{{URL: url, TLS: trusting}, {URL: url + "?cacertfile=" + certFile}} {
		broker := open(t, config)
		queue := declare(t, broker)
		must(t, send(t, broker, to(queue, numbered(100)...)))
		expect(t, consume(t, broker, queue, 100), numbered(100)...)
	}
	if trusting.ServerName != "" {
		t.Error("the caller's TLS configuration was changed")
	}
	wantRefused(t, open(t, rabbitmq.Config{URL: url}).Declare(patiently(t), "queue", nil), "certificate")
}

func selfSign(t *testing.T) (certFile, keyFile string, roots *x509.CertPool) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "test broker"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)

	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	certFile, keyFile = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	must(t, os.WriteFile(certFile, certPEM, 0o600))
	must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	roots = x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	return certFile, keyFile, roots
}
