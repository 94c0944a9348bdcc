#include "proxy/upstream/tls_client.h"

#include <openssl/x509v3.h>

#include "certs/anchors.h"
#include "common/log.h"

static SSL_CTX *context;
static struct buf own_text, roots_text;

static void make_context(void)
{
    context = mem_check(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    /* P2: OpenSSL checks the chain and the name again if a server of TLS 1.2 renegotiates. */
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);

    SSL_CTX_set_cert_store(context, anchors_new(buf_span(&own_text), buf_span(&roots_text)));
    buf_free(&roots_text);
}

void trust_configure(struct span own, struct span system_roots)
{
    SSL_CTX_free(TAKE(context));
    buf_clear(&own_text);
    buf_add(&own_text, own);
    buf_clear(&roots_text);
    buf_add(&roots_text, system_roots);
}

SSL *trust_new_client(const struct host *host, struct span alpn)
{
    if (!context)
        make_context();

    SSL *tls = mem_check(SSL_new(context));
    X509_VERIFY_PARAM *wanted = SSL_get0_param(tls);
    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    bool is_named = host->is_address ? X509_VERIFY_PARAM_set1_ip_asc(wanted, host->name)
                                     : X509_VERIFY_PARAM_set1_host(wanted, host->name, 0) &&
                                           SSL_set_tlsext_host_name(tls, host->name);
    if (!is_named ||
        SSL_set_alpn_protos(tls, (const unsigned char *)alpn.ptr, (unsigned)alpn.len) != 0)
        log_fatal("cannot set up TLS for %s", host->name);
    SSL_set_connect_state(tls);
    return tls;
}
