#include "proxy/listen/tls_server.h"

#include <openssl/err.h>
#include <sys/queue.h>

#include "common/log.h"
#include "common/table.h"
#include "proxy/codec/protocol.h"
#include "proxy/io/quota.h"

/* A leaf is renewed while it has this many seconds left. */
#define RENEWAL_MARGIN 3600

struct leaf {
    X509 *certificate;
    char *name;
    struct charge charge; /* to the session that asked for it */
    TAILQ_ENTRY(leaf) by_use;
};

static EVP_PKEY *key;
static SSL_CTX *context;
static struct table by_name;
static struct session_usage added;
static TAILQ_HEAD(, leaf) by_use = TAILQ_HEAD_INITIALIZER(by_use);

void tls_server_init(struct buf *public_key)
{
    unsigned char *der = NULL;
    key = EVP_EC_gen("P-256");
    int length = key ? i2d_PUBKEY(key, &der) : 0;
    if (length <= 0)
        log_fatal("cannot make a key for TLS");
    buf_add(public_key, span_make(der, (size_t)length));
    OPENSSL_free(der);
}

static void evict(struct leaf *leaf)
{
    table_remove(&by_name, span_of(leaf->name));
    TAILQ_REMOVE(&by_use, leaf, by_use);
    usage_set(&added, &leaf->charge, 0, 0);
    X509_free(leaf->certificate);
    mem_free(leaf->name);
    mem_free(leaf);
}

static bool is_fresh(const X509 *certificate)
{
    time_t soon = time(NULL) + RENEWAL_MARGIN;
    return X509_cmp_time(X509_get0_notBefore(certificate), NULL) < 0 &&
           X509_cmp_time(X509_get0_notAfter(certificate), &soon) > 0;
}

X509 *leaf_cache_find(const struct host *host)
{
    struct leaf *leaf = table_get(&by_name, span_of(host->name));
    if (!leaf || !is_fresh(leaf->certificate))
        return NULL;
    TAILQ_REMOVE(&by_use, leaf, by_use);
    TAILQ_INSERT_TAIL(&by_use, leaf, by_use);
    X509_up_ref(leaf->certificate);
    return leaf->certificate;
}

static struct leaf *choose_to_evict(uint64_t session)
{
    struct leaf *leaf = TAILQ_FIRST(&by_use);
    bool is_over_share = usage_of(&added, session) >= LEAF_CACHE_SESSION_MAX;
    while (is_over_share && leaf->charge.session != session)
        leaf = TAILQ_NEXT(leaf, by_use);
    return leaf;
}

X509 *leaf_cache_add(const struct host *host, struct span der, uint64_t session)
{
    const unsigned char *bytes = (const unsigned char *)der.ptr;
    X509 *certificate = d2i_X509(NULL, &bytes, (long)der.len);
    if (!certificate) {
        ERR_clear_error();
        return NULL;
    }
    struct leaf *leaf = table_get(&by_name, span_of(host->name));
    if (leaf || by_name.count == LEAF_CACHE_MAX)
        evict(leaf ? leaf : choose_to_evict(session));

    leaf = NEW(struct leaf);
    leaf->certificate = certificate;
    leaf->name = mem_strdup(host->name);
    usage_set(&added, &leaf->charge, session, 1);
    table_put(&by_name, span_of(leaf->name), leaf);
    TAILQ_INSERT_TAIL(&by_use, leaf, by_use);
    X509_up_ref(certificate);
    return certificate;
}

/* P2: SNI must be the tunnel's host. A client sends none for an address. */
static int check_name(SSL *tls, int *alert, void *unused)
{
    (void)unused;
    const struct host *wanted = SSL_get_app_data(tls);
    const char *name = SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);
    struct host named;
    struct error err;

    if (!name || (wanted && host_parse(&named, span_of(name), &err) &&
                  strcmp(named.name, wanted->name) == 0))
        return SSL_TLSEXT_ERR_OK;
    SSL_set_app_data(tls, NULL); /* for tls_server_saw_other_name */
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

bool tls_server_saw_other_name(const SSL *tls)
{
    return SSL_get_app_data(tls) == NULL;
}

static int choose_protocol(SSL *tls, const unsigned char **chosen, unsigned char *chosen_len,
                           const unsigned char *offered, unsigned offered_len, void *unused)
{
    (void)tls, (void)unused;
    struct span ours = protocol_alpn_list(PROTOCOL_ANY);
    int found =
        SSL_select_next_proto((unsigned char **)chosen, chosen_len, (const unsigned char *)ours.ptr,
                              (unsigned)ours.len, offered, offered_len);
    return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

static void make_context(void)
{
    context = mem_check(SSL_CTX_new(TLS_server_method()));
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* No session is resumed, so every connection's name is checked. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(context, 0);
    /* The key supports only these, and OpenSSL would consider all the others in every handshake. */
    SSL_CTX_set1_sigalgs_list(context, "ECDSA+SHA256:ECDSA+SHA384");
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_tlsext_servername_callback(context, check_name);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
}

SSL *tls_server_new(X509 *leaf, const struct host *host)
{
    if (!context)
        make_context();
    /* Setting a leaf is slow. The context keeps the last one, which is often for the same host. */
    if (SSL_CTX_get0_certificate(context) != leaf &&
        !SSL_CTX_use_cert_and_key(context, leaf, key, NULL, 1))
        log_fatal("the broker's leaf for %s is not for the proxy's key", host->name);
    SSL *tls = mem_check(SSL_new(context));
    SSL_set_app_data(tls, (void *)host);
    SSL_set_accept_state(tls);
    return tls;
}
